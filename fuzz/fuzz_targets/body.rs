#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use heyday_input::{Limits, Schema};
use heyday_store::Record;

const ARRIVAL: i64 = 1_772_373_600_000_000;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let limits = Limits { key_bytes: 32, json_depth: 4, piece_bytes: 4_000 };
    let paths = BTreeMap::from([("shop".into(), "at.shop".into())]);
    Schema::new(&["shop".into()], &paths, Default::default(), limits).unwrap()
});

// An event that was acknowledged and cannot be read back from the log would stop the next start.
libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let parsed = SCHEMA.parse(body, ARRIVAL, 100);
    assert_eq!(parsed.errors.len(), parsed.rejected.min(100) as usize);
    for events in parsed.pieces {
        let record = Record { stream: "events".into(), arrival: ARRIVAL, events, ending: None };
        let mut bytes = Vec::new();
        record.write(&mut bytes);
        let read = Record::read_all(&bytes).expect("it can be read back").remove(0).events;
        assert!(
            read.items.iter().eq(record.events.items.iter())
                && read.users.iter().eq(record.events.users.iter())
        );
        assert_eq!((read.times, read.scope_columns), (record.events.times, record.events.scope_columns));
    }
});
