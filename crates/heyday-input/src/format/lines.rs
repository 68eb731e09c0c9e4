//! Plain lines, and their fields as awk counts them.

use std::ops::Range;

use heyday_engine::Span;

use super::scan::{find_either, newline_bits};
use crate::row::Row;

/// Replaces `lines` with those of `bytes` that are not blank, without their line ends.
pub(crate) fn split(bytes: &[u8], lines: &mut Vec<Span>) {
    const STRETCH: usize = 2_048;
    /// How many line ends are written per 64 bytes whether they exist or not, to save a mispredicted branch.
    const EAGER: usize = 6;

    lines.clear();
    let mut start = 0;
    let mut push = |end: u32| {
        // Most lines end in a visible character, so they are neither blank nor from Windows.
        if end > start && bytes[end as usize - 1] > b' ' {
            lines.push(Span { start, end });
        } else {
            lines.extend(tidied(bytes, start, end));
        }
        start = end + 1;
    };

    let (chunks, tail) = bytes.as_chunks::<64>();
    let (mut ends, mut base) = ([0; STRETCH + EAGER], 0);
    for stretch in chunks.chunks(STRETCH / 64) {
        let mut len = 0;
        for chunk in stretch {
            let mut newlines = newline_bits(chunk);
            let count = newlines.count_ones() as usize;
            let mut take = |end: &mut u32| {
                *end = base + newlines.trailing_zeros();
                newlines &= newlines.wrapping_sub(1);
            };
            ends[len..len + EAGER].iter_mut().for_each(&mut take);
            if count > EAGER {
                ends[len + EAGER..len + count].iter_mut().for_each(take);
            }
            (len, base) = (len + count, base + 64);
        }
        ends[..len].iter().for_each(|&end| push(end));
    }
    memchr::memchr_iter(b'\n', tail).for_each(|at| push(base + at as u32));
    push(bytes.len() as u32);
}

/// The line without its carriage return, unless it is blank.
pub(crate) fn tidied(bytes: &[u8], start: u32, end: u32) -> Option<Span> {
    let line = &bytes[start as usize..end as usize];
    (!line.trim_ascii_end().is_empty()).then(|| Span { start, end: end - u32::from(line.ends_with(b"\r")) })
}

/// The runs of bytes between spaces and tabs.
#[inline]
pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + line[at..].iter().position(|&byte| byte != b' ' && byte != b'\t')?;
        at = find_either(line, start, b' ', b'\t').unwrap_or(line.len());
        Some(start..at)
    })
}

/// `wanted` holds (position, field) pairs in order of position.
#[inline]
pub(crate) fn extract(line: &[u8], wanted: &[(usize, usize)], row: &mut Row) {
    let (mut words, mut next_position, mut word) = (words(line), 0, None);
    for &(position, field) in wanted {
        if position >= next_position {
            word = words.nth(position - next_position);
            next_position = position + 1;
        }
        let Some(word) = word.clone() else { return };
        row.push(field, word);
    }
}
