#![no_main]

use heyday_sketch::Summary;

fn check(bytes: &[u8]) {
    let Ok(summary) = Summary::from_bytes(bytes) else { return };
    assert_eq!(summary.to_bytes(), bytes);
    for entry in summary.iter() {
        assert_eq!(summary.get(entry.key).upper, entry.upper);
    }
    assert!(summary.top(2).others_at_most <= summary.total());
    if let Ok(sum) = summary.add(&summary.cut(1)) {
        assert_eq!(Summary::from_bytes(&sum.to_bytes()), Ok(sum));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check(data);
    // With a right header and checksum too, or the fuzzer would never get past them.
    let mut framed = [b"HDS\x01", data].concat();
    framed.extend(crc32fast::hash(&framed).to_le_bytes());
    check(&framed);
});
