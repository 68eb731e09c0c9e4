//! A data folder that version 1 wrote. Every later release must open it, so it is never made again.
//!
//! It got this body twice on the event clock: with the key `first`, then a checkpoint, then with the key
//! `second`, and then a kill.

use std::io::Read;

use super::*;

const BODY: &str = include_str!("version-1/body.jsonl");
const LOG: (&str, &[u8]) = ("00000000000000000000-1798241193.log", include_bytes!("version-1/log"));
const HISTORY: &[u8] = include_bytes!("version-1/history.sqlite.gz");
const WRITTEN: i64 = 1_798_241_193 * SECOND;

fn check(disk: &FakeDisk) {
    let mut store = Store::open(disk, &Settings { clock: Clock::Event, ..settings() }, WRITTEN).unwrap();
    for _ in 0..2 {
        let counts = |scope, window| Vec::from_iter(store.counts(ask(scope, window)));
        assert_eq!(counts("*", MINUTE), [("7".into(), 2), ("tea".into(), 6)]);
        assert_eq!(counts("region=US", HOUR), [("tea".into(), 6)]);
        assert_eq!(counts("category=drinks", 7 * DAY), [("tea".into(), 6), ("thé".into(), 2)]);
        for key in ["first", "second"] {
            let mut repeat = submission(&[event("x", START)], None, WRITTEN);
            repeat.ending.key = Some(Key::new("events", key.as_bytes(), BODY.as_bytes()));
            let Written { reply, is_repeat } = store.submit(repeat).unwrap();
            assert_eq!((is_repeat, reply.accepted, reply.errors[0].index), (true, 3, 2));
        }
        store.checkpoint();
    }
}

#[test]
fn version_1_opens_from_its_history_and_from_its_log_alone() {
    let disk = FakeDisk::default();
    disk.edit(LOG.0, |bytes| bytes.extend(LOG.1));
    check(&disk.copy());
    disk.edit("history.sqlite", |bytes| {
        flate2::read::GzDecoder::new(HISTORY).read_to_end(bytes).map(drop).unwrap()
    });
    check(&disk);
}

#[test]
fn version_1_of_the_log_has_every_field_of_an_event() {
    let Some(Found::Frame(_, payload)) = scan(LOG.1, 0).next() else { panic!("no frame") };
    let events = Record::read_all(payload).unwrap()[0].batch().unwrap().events.clone();
    assert_eq!(
        (events.users.get(0), events.ids.get(0), events.users.get(1)),
        (&b"u1"[..], &b"e1"[..], &b""[..])
    );
    assert_eq!((events.bot_scores[0], events.times[0], events.weights[0]), (0.25, START, 3));
}
