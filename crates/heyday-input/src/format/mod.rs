//! Each format finds the wanted fields of one record, and says where its records end.

pub(crate) mod access_log;
pub(crate) mod header;
pub(crate) mod json;
pub(crate) mod json_document;
pub(crate) mod lines;
pub(crate) mod table;

/// Bit 7 is set in each byte of `word` that equals `byte`.
#[inline(always)]
fn equal_bytes(word: [u8; 8], byte: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(word) ^ u64::from_ne_bytes([byte; 8]);
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

/// The position of the first `a` or `b` from `at` on. Fields are too short to repay a call to `memchr`.
#[inline(always)]
fn find_either(bytes: &[u8], mut at: usize, a: u8, b: u8) -> Option<usize> {
    while let Some(&word) = bytes.get(at..)?.first_chunk() {
        let found = equal_bytes(word, a) | equal_bytes(word, b);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    bytes[at..].iter().position(|&byte| byte == a || byte == b).map(|found| at + found)
}

/// The position of the quote that closes a string with backslash escapes, whose text starts at `at`, and
/// whether it has any.
#[inline(always)]
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut has_escapes = false;
    loop {
        at = find_either(bytes, at, b'"', b'\\')?;
        if bytes[at] == b'"' {
            return Some((at, has_escapes));
        }
        (at, has_escapes) = (at + 2, true);
    }
}
