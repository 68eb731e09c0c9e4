#![no_main]

use heyday_db::{Checkpoint, IdempotencyCache, SampleStore};
use heyday_trend::Cap;

fn check(bytes: &[u8]) {
    if let Some(checkpoint) = Checkpoint::from_bytes(bytes) {
        assert_eq!(Checkpoint::from_bytes(&checkpoint.to_bytes()), Some(checkpoint));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check(data);
    // With a right checksum too, or the fuzzer would never get past it.
    check(&[data, &crc32fast::hash(data).to_le_bytes()].concat());
    // The cached replies that a checkpoint saves, under limits that they soon pass.
    IdempotencyCache::new(4, 100).load(data);
    for version in [2, 3] {
        SampleStore::new(2_000).read(version, data, &mut Cap::new(200));
    }
});
