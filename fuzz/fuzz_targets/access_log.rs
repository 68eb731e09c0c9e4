#![no_main]

use heyday_input::{Format, Spec};

const FIELDS: [&str; 13] = [
    "ip",
    "ip/24",
    "user",
    "time",
    "method",
    "url",
    "path",
    "status",
    "bytes",
    "referer",
    "agent",
    "forwarded_for",
    "7",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[key, scope], text)) = data.split_first_chunk() else { return };
    let field = |choice: u8| FIELDS[usize::from(choice) % FIELDS.len()].parse().unwrap();
    let spec = Spec {
        format: Some(Format::AccessLog),
        keys: vec![field(key)],
        scope: (scope < 128).then(|| field(scope)),
        weight: (key >= 128).then(|| "bytes".parse().unwrap()),
        needs_time: scope % 2 == 0,
        ..Spec::default()
    };
    // No line is ever lost: each is used or reported. Without a line feed, carriage returns end lines.
    if let Ok(rows) = heyday_fuzz::read(text, spec)
        && text.trim_ascii_start().contains(&b'\n')
    {
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        assert_eq!(rows, lines.count() as u64);
    }
});
