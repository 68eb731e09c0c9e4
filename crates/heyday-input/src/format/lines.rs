//! Plain lines, and their fields as awk counts them.

use std::ops::Range;

use heyday_core::Span;

use super::scan::{bits_of_any, find_either, newline_and_blank_bits};
use crate::row::Row;

/// From this mean length on, 64 bytes seldom have two line ends.
const LONG_LINE_BYTES: usize = 96;

/// Replaces `lines` with those of `bytes` that are not blank, without their line ends. `line_ends` is their number of line feeds.
pub(crate) fn split(bytes: &[u8], line_ends: usize, lines: &mut Vec<Span>) {
    lines.clear();
    match bytes.len() / line_ends.max(1) {
        ..32 => split_short::<6>(bytes, lines),
        32..LONG_LINE_BYTES => split_short::<2>(bytes, lines),
        _ => split_long(bytes, line_ends, lines),
    }
}

/// A call to `memchr` for each line would mispredict where it ends.
fn split_long(bytes: &[u8], line_ends: usize, lines: &mut Vec<Span>) {
    let (chunks, tail) = bytes.as_chunks::<64>();
    let mut last_chunk = [0xff; 64];
    last_chunk[..tail.len()].copy_from_slice(tail);
    lines.resize(line_ends + 1, Span::default());
    let mut len = 0;
    for (chunk, base) in chunks.iter().chain([&last_chunk]).zip((0..).step_by(64)) {
        let mut newlines = bits_of_any(chunk, *b"\n");
        loop {
            lines[len].end = base + newlines.trailing_zeros();
            len += usize::from(newlines != 0);
            newlines &= newlines.wrapping_sub(1);
            if newlines == 0 {
                break;
            }
        }
    }
    lines[len].end = bytes.len() as u32;
    let mut start = 0;
    lines.retain_mut(|line| {
        let tidy = tidied(bytes, start, line.end);
        start = line.end + 1;
        tidy.map(|tidy| *line = tidy).is_some()
    });
}

/// `EAGER` line ends are written per 64 bytes whether they exist or not, to save a mispredicted branch.
fn split_short<const EAGER: usize>(bytes: &[u8], lines: &mut Vec<Span>) {
    const STRETCH_CHUNKS: usize = 32;

    let (chunks, tail) = bytes.as_chunks::<64>();
    let mut last_chunk = [0xff; 64];
    last_chunk[..tail.len()].copy_from_slice(tail);
    // `ends[0]` is where the line before this stretch ended, or just before the first byte.
    let mut ends = [u32::MAX; 1 + (STRETCH_CHUNKS + 1) * 64];
    let mut base = 0;
    // Only a line feed that follows a blank byte can end a blank line or one from Windows.
    let mut after_blank = 1;
    let mut untidy = 0;
    for stretch in chunks.chunks(STRETCH_CHUNKS).chain([&[last_chunk][..]]) {
        let mut len = 1;
        for chunk in stretch {
            let (mut newlines, blanks) = newline_and_blank_bits(chunk);
            untidy |= newlines & (blanks << 1 | after_blank);
            after_blank = blanks >> 63;
            let count = newlines.count_ones() as usize;
            let mut take = |end: &mut u32| {
                *end = base + newlines.trailing_zeros();
                newlines &= newlines.wrapping_sub(1);
            };
            for end in &mut ends[len..len + EAGER] {
                take(end);
            }
            if count > EAGER {
                for end in &mut ends[len + EAGER..len + count] {
                    take(end);
                }
            }
            len += count;
            base += 64;
        }
        let pairs = ends.iter().zip(&ends[1..len]);
        lines.extend(pairs.map(|(before, &end)| Span { start: before.wrapping_add(1), end }));
        ends[0] = ends[len - 1];
    }
    if untidy != 0 {
        lines.retain_mut(|line| tidied(bytes, line.start, line.end).map(|tidy| *line = tidy).is_some());
    }
    lines.extend(tidied(bytes, ends[0].wrapping_add(1), bytes.len() as u32));
}

/// The line without its carriage return, unless it is blank.
#[inline]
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
    let mut words = words(line);
    let mut next_position = 0;
    let mut word = None;
    for &(position, field) in wanted {
        if position >= next_position {
            word = words.nth(position - next_position);
            next_position = position + 1;
        }
        let Some(word) = word.clone() else { return };
        row.push(field, word);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_any_length_are_split_alike() {
        for len in 0..300 {
            let line = "x".repeat(len);
            for end in ["", "\n", "\n \r\n"] {
                let text = format!("{line}{line}\r\n\na\nb\n{line}\n\t\n{line}{line}{line}{end}");
                let mut spans = vec![Span { start: 1, end: 2 }];
                split(text.as_bytes(), text.matches('\n').count(), &mut spans);
                let expected = text.lines().filter(|line| !line.trim().is_empty()).map(str::as_bytes);
                assert!(spans.iter().map(|span| span.of(text.as_bytes())).eq(expected), "{text:?}");
            }
        }
    }
}
