#![no_main]

use heyday_core::{Admitted, Horizon, Memtable};
use heyday_db::{Found, Record, scan};

/// Whatever can be read must write the same again, and be fit to count.
fn check_records(payload: &[u8]) {
    for record in Record::read_all(payload).into_iter().flatten() {
        let mut bytes = Vec::new();
        record.write(&mut bytes);
        assert_eq!(Record::read_all(&bytes).as_deref(), Some(std::slice::from_ref(&record)));
        let Record::Batch(batch) = record else { continue };
        let admitted = Admitted::new(batch.events, batch.arrival, Horizon::NONE);
        Memtable::default().add([&admitted], 1 << 20).unwrap();
    }
}

fn check_frames(wal_file: &[u8]) {
    let mut reached = 0;
    for found in scan(wal_file, 0) {
        let (start, end) = match found {
            Found::Frame(header, payload) => {
                check_records(payload);
                (header.position, header.position + header.len)
            }
            Found::Bad(start, resumes) => (start, resumes.unwrap_or(u64::MAX)),
            Found::Newer(_) => return,
        };
        assert!(start == reached && end > start, "a byte is passed over, or read twice");
        reached = end;
    }
    assert!(reached >= wal_file.len() as u64);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_frames(data);
    // Past the checksums too, which the fuzzer would never get right.
    if let Some((fields, payload)) = data.split_at_checked(44) {
        check_frames(&[fields, &crc32fast::hash(fields).to_le_bytes(), payload].concat());
        check_records(payload.get(4..).unwrap_or_default());
    }
});
