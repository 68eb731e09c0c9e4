#![no_main]

use heyday_input::{Format, Spec};

const FORMATS: [Option<Format>; 6] = [
    None,
    Some(Format::Lines),
    Some(Format::Csv),
    Some(Format::Tsv),
    Some(Format::JsonLines),
    Some(Format::Json),
];
const FIELDS: [&str; 8] = ["a", "b", "a.b", "a.0", "1", "2", "3", "b/64"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[format, key, second_key, weight, scope, time, filter], text)) = data.split_first_chunk()
    else {
        return;
    };
    let name = |choice: u8| FIELDS.get(usize::from(choice % 16));
    let field = |choice: u8| name(choice).map(|name| name.parse().unwrap());
    let spec = Spec {
        format: FORMATS[usize::from(format) % FORMATS.len()],
        keys: field(key).into_iter().chain(field(second_key)).collect(),
        weight: field(weight),
        scope: field(scope),
        time: field(time),
        filters: name(filter).map(|name| format!("{name}>=1").parse().unwrap()).into_iter().collect(),
        ..Spec::default()
    };
    // A refusal is fine. A panic is not.
    let _ = heyday_fuzz::read(text, spec);
});
