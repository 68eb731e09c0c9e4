use crate::{file, lists, run, top};

#[track_caller]
fn refused(flags: &str, input: &str, cause: &str) {
    let ran = run(&format!("top {flags}"), input);
    assert!(!ran.succeeded && ran.stdout.is_empty() && ran.stderr.contains(cause), "{flags}: {}", ran.stderr);
}

#[test]
fn flags_that_cannot_work() {
    for (flags, cause) in [
        ("-k 0", "-k"),
        ("--key 1 --stop-words tea", "cannot be used with"),
        ("--memory 1MB", "at least 16MB"),
        ("--window 1h", "--time"),
        ("--window 60", "with its unit"),
        ("--window 0s", "with its unit"),
        ("--window 999999d", "1,000 years"),
        ("--window 30d --every 1s", "the limit is 100,000"),
        ("--window 1mo", "--every 1mo"),
        ("--window 7d --every 1mo", "both --window and --every in months"),
        ("--every 1001y", "1,000 years"),
        ("--encoding klingon", "windows-1252"),
        ("--since someday", "--since someday"),
        ("--since 1h --until 2h", "before --until"),
        ("--where status", "FIELD=VALUE"),
        ("--where a~(", "regex"),
        ("--timezone Mars/Olympus", "Mars/Olympus"),
        ("--algorithm count-min --scope 1", "cannot be used with"),
        ("--follow --exact", "cannot be used with"),
        ("no-such-file", "no-such-file"),
        (".", "this is a folder"),
    ] {
        refused(flags, "a\n", cause);
    }
}

#[test]
fn scopes_have_a_limit() {
    let rows = |scopes: u32| String::from_iter((0..scopes).map(|n| format!("a {n}\n")));
    assert_eq!(top("--key 1 --scope 2", rows(100_000)).stdout.lines().count(), 100_000);
    refused("--key 1 --scope 2", &rows(100_001), "more than 100,000 scopes");
}

#[test]
fn a_list_too_long_for_memory() {
    refused(
        "-k 1000000 --memory 16MB",
        &String::from_iter((0..90_000).map(|n| format!("{n}\n"))),
        "lower -k or raise --memory",
    );
    assert_eq!(top(&format!("-k {} --exact", usize::MAX), "a\n").stdout, "1\ta\n");
}

#[test]
fn counts_pass_32_bits_and_never_wrap() {
    assert_eq!(
        top("--key 1 --weight 2", format!("a {}\na 1\n", u64::MAX - 1)).stdout,
        format!("{}\ta\n", u64::MAX)
    );
    for flags in ["", "--time 3 --window 2m --every 1m"] {
        refused(
            &format!("--key 1 --weight 2 {flags}"),
            &format!("a {} 0\nb 1 60\n", u64::MAX),
            "add up to more than",
        );
    }
}

#[test]
fn skipped_rows_are_counted_and_the_first_few_named() {
    let rows =
        String::from_iter((1..=200_000).map(|line| if line % 25_000 == 0 { "a x\n" } else { "a 1\n" }));
    let ran = top("--key 1 --weight 2", &rows);
    assert_eq!(ran.stdout, "199992\ta\n");
    assert!(
        ran.stderr.contains("skipped 8 rows") && ran.stderr.contains("line 125000: `2` (\"x\")"),
        "{}",
        ran.stderr
    );
    refused("--key 1 --weight 2 --strict", &rows, "line 25000: ");
}

#[test]
fn each_cause_of_skipping_has_its_count_and_most_rows_must_be_good() {
    let rows = "a 1\n".repeat(60_000) + &"a x\n".repeat(50_000) + "a\n";
    let told = top("--key 1 --weight 2", &rows).stderr;
    for cause in
        ["50,000: `2` is not a number", "1: `2` is missing or empty (first in standard input, line 110001)"]
    {
        assert!(told.contains(cause), "{told}");
    }
    refused("--key 1 --weight 2", &(rows + &"a x\n".repeat(20_000)), "70000 of 130001 rows are bad");
    let ran = run("rising --key 1 --time 2", "a 1\na soon\na later\n");
    assert!(!ran.succeeded && ran.stderr.contains("--where '2!=VALUE'"), "{}", ran.stderr);
}

#[test]
fn input_without_a_usable_row() {
    refused("", "\n", "no rows");
    refused("--key a", "a,b\n", "no rows");
    let (empty, useless) = (file(".log", ""), file(".log", "short\n"));
    assert_eq!(top(&format!("- {}", empty.path().display()), "a\n").stdout, "1\ta\n");
    refused(&format!("--key 2 - {}", useless.path().display()), "a b\n", "no usable row; line 1");
    assert_eq!(lists("--where 1=b", "a\n")[0]["total"], 0);
}

#[test]
fn exact_needs_no_more_room_for_its_list() {
    let input = file("", String::from_iter((0..300).map(|n| format!("{n:040000}\n"))));
    assert_eq!(lists(&format!("--exact --memory 16MB {}", input.path().display()), "")[0]["exact"], true);
}

#[test]
fn what_memory_cannot_hold_names_the_flag() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(24).unwrap();
    std::io::Write::write_all(&mut encoder, b"a\n").unwrap();
    let input = file(".zst", encoder.finish().unwrap());
    let path = format!(" {}", input.path().display());
    refused(&path, "", "raise --memory");
    assert_eq!(top(&format!("--memory 200MB {path}"), "").stdout, "1\ta\n");
    refused(&format!("--follow --memory 16MB {}", path.repeat(100)), "", "too many files to follow");
}
