//! The parts of a request's first line, such as `GET /a?b HTTP/1.1`.

use std::ops::Range;

use super::scan::{Bits, bits_of, word};

/// Where the method and the URL are. A request that is `-` or a stray handshake has neither.
#[inline(always)]
pub(super) fn method_and_url(line: &[u8], start: usize) -> Option<[Range<usize>; 2]> {
    let method = word(line, start)?;
    let first_word = word(line, method.end)?;
    let rest = &line[first_word.end..];
    let protocol = memchr::memrchr(b' ', rest).filter(|&at| rest[at + 1..].starts_with(b"HTTP/"));
    Some([method, first_word.start..first_word.end + protocol.unwrap_or(rest.len())])
}

/// The same for a request in the first `len` of these bytes. One look serves for a short one of three words.
#[inline(always)]
pub(super) fn method_and_url_at_start(onward: &[u8], len: usize) -> Option<[Range<usize>; 2]> {
    if let Some(look) = onward.first_chunk().filter(|look| len <= look.len())
        && let mut spaces = Bits(bits_of(look, len, b' '))
        && let [Some(method_end @ 1..), Some(url_end), None] = [spaces.next(), spaces.next(), spaces.next()]
        && url_end > method_end + 1
        && look[url_end..len].starts_with(b" HTTP/")
    {
        return Some([0..method_end, method_end + 1..url_end]);
    }
    method_and_url(&onward[..len], 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_look_finds_what_a_search_does() {
        let pieces = [" ", "GET", "/a", "HTTP/", "HTTP/1.1"];
        for number in 0..pieces.len().pow(6) {
            let request = String::from_iter(
                (0..6).map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]),
            );
            let onward = format!("{request}{}", " HTTP/1.1".repeat(8));
            for len in [request.len(), request.len() - 1] {
                let expected = method_and_url(&request.as_bytes()[..len], 0);
                assert_eq!(method_and_url_at_start(onward.as_bytes(), len), expected, "{request:?}");
            }
        }
    }
}
