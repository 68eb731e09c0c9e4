use super::*;

#[test]
fn a_flag_overrides_its_variable_and_that_overrides_the_file() {
    let file = r"printf '\357\273\277memory = \042150MB\042\r\nlog-size = 2000000\r\n' >heyday.toml; export HEYDAY_CONFIG=heyday.toml";
    for (variable, flag, bytes) in [
        ("", "", 150e6),
        ("HEYDAY_MEMORY=200MB", "", 200e6),
        ("HEYDAY_MEMORY=200MB", "--memory 300MB", 300e6),
    ] {
        let server = Server::start_after(&format!("{file} {variable} HEYDAY_SERVICE_HOST=x"), flag);
        assert_eq!(
            (server.metric("memory_limit_bytes"), server.metric(r#"disk_limit_bytes{part="log"}"#)),
            (bytes, 2e6)
        );
    }
}

#[test]
fn anything_unknown_or_out_of_range_is_an_error_that_names_it() {
    for (toml, cause) in [
        ("memroy = '1GB'", "no setting `memroy`; the settings are: demo, from, "),
        ("memory = 'lots'", "`memory`"),
        ("memory = '1MB'", "at least 128MB"),
        ("clock = 'sun'", "`clock`: give one of wall, event"),
        ("history = 90", "`history`: write a whole number of seconds or more with its unit"),
        ("max_key = 0", "`max_key`"),
        ("max_body = '1GB'", "sixteenth of --memory"),
        ("max_streams = 1", "--max-streams"),
        ("cors_origins = ['example.com']", "not an origin"),
        ("places = 'nowhere.json'", "nowhere.json"),
        ("\nwrite_token = hunter2", "line 2"),
        ("[streams.a]\nscope = ['shop']", "unknown field `scope`"),
        ("[streams.a.fields]\nitem = 'x'", "the stream `a`: `fields.item`"),
        ("[streams.'a b']", "a stream's name"),
    ] {
        let file = crate::file(".toml", toml);
        let message = refusal(&format!("--config {}", file.path().display()));
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_heyday"));
    let output = command.args(["serve", "--memory", "1"]).env("HEYDAY_WRITE_TOKN", "x").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("no setting HEYDAY_WRITE_TOKN"));
}

#[test]
fn every_setting_has_its_variable_and_is_in_the_manual() {
    let (help, manual) = (
        run("serve --help", "").stdout + &run("worker --help", "").stdout,
        include_str!("../../../../../docs/configuration.md"),
    );
    let flags =
        Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next()));
    assert!(flags.len() > 20);
    for flag in flags {
        let key = flag.replace('-', "_");
        assert!(
            help.contains(&format!("HEYDAY_{}", key.to_uppercase()))
                && manual.contains(&format!("`--{flag}`")),
            "{flag}"
        );
    }
}

#[test]
#[cfg(not(feature = "connect"))]
fn a_plain_build_says_how_to_get_what_it_lacks() {
    let kafka = "--kafka-brokers 127.0.0.1:1 --kafka-topic t";
    for command in ["api".into(), format!("worker {kafka}"), format!("send {kafka}")] {
        assert!(run(&command, "").stderr.contains("--features full"), "{command}");
    }
    for flags in [kafka, "--redis redis://127.0.0.1:1", "--postgres x", "--cassandra x"] {
        assert!(refusal(flags).contains("--features full"), "{flags}");
    }
}
