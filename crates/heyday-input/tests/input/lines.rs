use std::io::Write;

use heyday_input::{MAX_ROW_BYTES, Pace};
use proptest::prelude::*;

use crate::{check, check_refused, read, read_paced, seeded};

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn lines_match_the_standard_library(text in "x\n([ab]{0,70}[ \r\n\t]{0,3}\n?){0,60}", repeats in prop_oneof![9 => Just(1), 1 => Just(200)]) {
        let text = text.repeat(repeats);
        let lines = text.split('\n').filter(|line| !line.trim().is_empty());
        let expected: Vec<&str> = lines.map(|line| line.strip_suffix('\r').unwrap_or(line)).collect();
        assert_eq!(read("-", "", &text).unwrap(), expected);
        assert_eq!(read_paced("-", "", text.as_bytes(), Pace::Prompt, 61).unwrap(), expected);
    }
}

#[test]
fn fields_are_numbered_as_in_awk() {
    let text = "  a   1 x\nb\t2\nshort\n";
    check("-", "--key 1 --weight 2", text, &["a *1", "b *2", "!3: `2` is missing or empty"]);
    check("-", "--key 2 --key 1 --key 1", "a b\n", &["b\ta\ta"]);
    check(
        "-",
        "--key 3",
        "2026-03-01 10:00:00,123 INFO up\n2026-03-01 10:00:01,456 WARN down\n",
        &["INFO", "WARN"],
    );
    check("-", "--key 2", "[main] started\n[main] stopped\n", &["started", "stopped"]);
}

#[test]
fn a_line_past_the_limit_loses_nothing_else() {
    let longest = "x".repeat(MAX_ROW_BYTES);
    let text = format!("a\n{longest}\n{longest}y\nb\n{longest}{longest}{longest}");
    let refusals = [3, 5].map(|line| format!("!{line}: the row is longer than the limit of 1 MiB"));
    assert!(read("-", "", text).unwrap() == ["a", &longest, "b", &refusals[0], &refusals[1]]);
}

#[test]
fn joined_compressed_parts_are_read_whole() {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 3).unwrap();
    for parts in [["\u{feff}a\n", "b\n"].map(gzip), ["\u{feff}a\n", "b\n"].map(zstd)] {
        let bytes = parts.concat();
        check("-", "", &bytes, &["a", "b"]);
        check_refused("cut", "", &bytes[..bytes.len() - 3], "cut: ");
    }
}

#[test]
fn other_packings_are_named() {
    check_refused("-", "", b"\xfd7zXZ\0\0\x04", "xzcat");
    check_refused("-", "", b"PK\x03\x04\x14", "save it as CSV");
    check("-", "", "PK\nB", &["PK", "B"]);
}
