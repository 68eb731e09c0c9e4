use crate::{check, check_refused};

const COMBINED: &str = r#"192.0.2.7 - ann lee [01/Mar/2026:10:05:03 +0530] "GET /a b?q=\"x\" HTTP/1.1" 200 512 "https://example.org/" "Agent (\"1\")" "198.51.100.9, 10.0.0.1" 0.003"#;
const COMMON: &str = r#"2001:db8::1 - - [01/Mar/2026:10:05:04 +0000] "POST /b" 304 -"#;

#[test]
fn every_field() {
    for (field, expected) in [
        ("IP", "192.0.2.7"),
        ("ip/24", "192.0.2.0/24"),
        ("user", "ann lee"),
        ("time", "01/Mar/2026:10:05:03 +0530"),
        ("method", "GET"),
        ("url", r#"/a b?q=\"x\""#),
        ("path", "/a b"),
        ("status", "200"),
        ("bytes", "512"),
        ("referer", "https://example.org/"),
        ("agent", r#"Agent (\"1\")"#),
        ("forwarded_for", "198.51.100.9, 10.0.0.1"),
        ("forwarded_for/16", "198.51.0.0/16"),
        ("3", "ann"),
    ] {
        check("-", &format!("--key {field}"), COMBINED, &[expected]);
    }
    check("-", "--key ip --time time", COMBINED, &["192.0.2.7 @2026-03-01T04:35:03Z"]);
    check("-", "--key ip/32 --key path --weight bytes", COMMON, &["2001:db8::/32\t/b *0"]);
    check_refused("-", "--key host", COMMON, "the fields are: ip, user, time, method");
}

#[test]
fn damage_skips_only_the_rows_that_need_the_field() {
    let cut = &COMBINED[..COMBINED.find("(\\").unwrap()];
    let text = format!(
        "{cut}\n{}\nnot a log line\n{COMBINED}\n",
        COMMON.replace("POST /b", "-").replace("Mar", "Mmm")
    );
    let stranger = "!3: this is not an access-log line";
    check("-", "--key status", &text, &["200", "304", "200", stranger]);
    check("-", "--key path", &text, &["/a b", "/a b", "!2: `path` is missing or empty", stranger]);
    let expected = [
        r#"Agent (\"1\")"#,
        "!1: `agent` is cut off or damaged",
        "!2: `agent` is missing or empty",
        stranger,
    ];
    check("-", "--key agent", &text, &expected);
}

#[test]
fn a_virtual_host_or_proxies_are_not_the_client() {
    let forwarded = COMBINED.replacen(' ', ", 10.0.0.1, 10.0.0.2 ", 1);
    for line in [format!("example.org:443 {COMBINED}"), format!("example.org {forwarded}"), forwarded] {
        check("-", "--key ip --key user", line, &["192.0.2.7\tann lee"]);
    }
}
