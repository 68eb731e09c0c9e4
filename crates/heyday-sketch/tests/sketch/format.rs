use heyday_sketch::{Entry, Error, Summary};

/// Version 1, spelled out. Every later release must read it.
const VERSION_1: &[u8] = b"HDS\x01\xac\x02\x02\x02\x01a\x05\x00\x02b\xff\x80\x01\x02\xe1\x58\x2f\x86";

fn framed(body: &[u8]) -> Vec<u8> {
    let bytes = [b"HDS\x01", body].concat();
    [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat()
}

#[test]
fn version_1_opens_and_is_what_is_written() {
    let entries = [Entry { key: b"b\xff", lower: 128, upper: 130 }, Entry { key: b"a", lower: 5, upper: 5 }];
    let summary = Summary::from_entries(300, 2, entries).unwrap();
    assert_eq!(summary.to_bytes(), VERSION_1);
    assert_eq!(Summary::from_bytes(VERSION_1), Ok(summary));
}

#[test]
fn any_flipped_bit_or_missing_end_is_refused() {
    for bit in 0..VERSION_1.len() * 8 {
        let mut bytes = VERSION_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Summary::from_bytes(&bytes).is_err() && Summary::from_bytes(&VERSION_1[..bit / 8]).is_err());
    }
}

#[test]
fn a_later_version_is_named() {
    assert_eq!(Summary::from_bytes(b"HDS\x02anything"), Err(Error::UnknownVersion(2)));
}

/// Allocating what these claim would abort the test.
#[test]
fn huge_sizes_repeated_keys_and_contradictions_are_refused() {
    for (body, cause) in [
        (&b"\x09\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"[..], "it is cut short"),
        (b"\x09\x00\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7fa\x01\x00", "it is cut short"),
        (b"\x09\x00\x02\x01a\x01\x00\x01a\x01\x00", "a key is repeated or out of order"),
        (b"\x09\x00\x02\x01b\x01\x00\x01a\x01\x00", "a key is repeated or out of order"),
        (b"\x09\x00\x02\x01a\x05\x00\x01b\x05\x00", "its counts exceed its total"),
        (b"\x09\x00\x01\x01a\x05\x05", "its counts exceed its total"),
        (b"\x09\x0a\x00", "its counts exceed its total"),
        (b"\x09\x00\x00\x00", "bytes follow its last entry"),
        (b"\x89\x00\x00\x00", "a number is too large or not in its shortest form"),
        (
            b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02\x00\x00",
            "a number is too large or not in its shortest form",
        ),
    ] {
        assert_eq!(Summary::from_bytes(&framed(body)), Err(Error::Malformed(cause)), "{body:?}");
    }
}

#[test]
fn entries_that_contradict_each_other_are_refused() {
    let entry = |lower, upper| Entry { key: b"a", lower, upper };
    for entries in [vec![entry(2, 1)], vec![entry(1, 1), entry(1, 1)], vec![entry(1, 10)]] {
        assert!(Summary::from_entries(9, 0, entries).is_err());
    }
}
