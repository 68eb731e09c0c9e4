#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use heyday_db::{LoggedBatch, Record};
use heyday_input::{Kind, Limits, Schema};

const ARRIVAL: i64 = 1_772_373_600_000_000;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let limits = Limits { key_bytes: 32, json_depth: 4, piece_bytes: 4_000, term_bytes: 1 << 20 };
    let paths = BTreeMap::from([("shop".into(), "at.shop".into())]);
    Schema::new(&["shop".into()], &paths, Default::default(), limits).unwrap()
});

// An event that was acknowledged and cannot be read back from the log would stop the next start.
fn check(kind: Kind, body: &[u8]) {
    let parsed = SCHEMA.parse(kind, body, ARRIVAL, 100);
    assert_eq!(parsed.errors.len(), parsed.rejected.min(100) as usize);
    for events in parsed.pieces {
        let mut bytes = Vec::new();
        Record::Batch(LoggedBatch { arrival: ARRIVAL, events: events.clone(), ..LoggedBatch::default() })
            .write(&mut bytes);
        let read = Record::read_all(&bytes).expect("it can be read back")[0].batch().unwrap().events.clone();
        assert!(read.items.iter().eq(events.items.iter()) && read.users.iter().eq(events.users.iter()));
        assert!((0..events.rows()).all(|row| read.items.row(row) == events.items.row(row)));
        assert_eq!((read.times, read.scope_columns), (events.times, events.scope_columns));
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(Kind::Events, body);
    check(Kind::Posts, body);
});
