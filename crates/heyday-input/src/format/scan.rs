//! Finding bytes a short way ahead.
//!
//! Fields are too short to repay a call to `memchr`. One look covers most of them whole, so the loops here
//! seldom go round, and their branches are predictable.

use std::ops::Range;

use wide::u8x16;

const LOOK: usize = 32;

#[inline(always)]
fn bits_where<const N: usize>(bytes: &[u8; N], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let mut bits = 0;
    for (i, &lane) in bytes.as_chunks().0.iter().enumerate() {
        bits |= u64::from(test(u8x16::from_array(lane)).to_bitmask()) << (16 * i);
    }
    bits
}

/// One bit for each line feed, and one for each byte that is a space or a control character.
#[inline(always)]
pub(super) fn newline_and_blank_bits(chunk: &[u8; 64]) -> (u64, u64) {
    (bits_where(chunk, |lane| lane.simd_eq(u8x16::splat(b'\n'))), bits_where(chunk, is_blank))
}

#[inline(always)]
fn is_blank(lane: u8x16) -> u8x16 {
    lane.min(u8x16::splat(b' ')).simd_eq(lane)
}

/// The position of the first byte from `at` on that passes `test`, which must fail for `filler`.
#[inline(always)]
fn find(bytes: &[u8], mut at: usize, filler: u8, test: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    while let Some(look) = bytes.get(at..)?.first_chunk::<LOOK>() {
        match bits_where(look, &test) {
            0 => at += LOOK,
            bits => return Some(at + bits.trailing_zeros() as usize),
        }
    }
    let left = bytes.len() - at;
    let bits = match bytes.last_chunk::<LOOK>() {
        Some(look) => bits_where(look, &test) >> (LOOK - left),
        None => {
            let mut look = [filler; LOOK];
            look[..left].copy_from_slice(&bytes[at..]);
            bits_where(&look, &test)
        }
    };
    (bits != 0).then(|| at + bits.trailing_zeros() as usize)
}

/// One bit for each place in the first `len` bytes that has this byte.
#[inline(always)]
pub(super) fn bits_of(look: &[u8; 64], len: usize, wanted: u8) -> u64 {
    bits_of_any(look, [wanted]) & !u64::MAX.unbounded_shl(len as u32)
}

/// One bit for each place that has any of these bytes.
#[inline(always)]
pub(super) fn bits_of_any<const N: usize>(look: &[u8; 64], wanted: [u8; N]) -> u64 {
    bits_where(look, |lane| is_any(lane, wanted))
}

#[inline(always)]
fn is_any<const N: usize>(lane: u8x16, wanted: [u8; N]) -> u8x16 {
    let mut found = u8x16::splat(0);
    for byte in wanted {
        found |= lane.simd_eq(u8x16::splat(byte));
    }
    found
}

/// How many of the first `len` bytes come before this byte.
#[inline(always)]
pub(super) fn len_before(onward: &[u8], len: usize, wanted: u8) -> usize {
    match onward.first_chunk() {
        Some(look) if len <= look.len() => len.min(bits_of_any(look, [wanted]).trailing_zeros() as usize),
        _ => memchr::memchr(wanted, &onward[..len]).unwrap_or(len),
    }
}

/// The positions of a word's bits.
pub(super) struct Bits(pub u64);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let position = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(position)
    }

    #[inline(always)]
    fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

/// Every position of one ASCII byte. Each look serves all the positions within it.
pub(super) struct Positions<'a> {
    bytes: &'a [u8],
    wanted: u8,
    /// Where the current look starts, and its positions that are still to come.
    start: usize,
    bits: u64,
}

impl<'a> Positions<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], start: usize, wanted: u8) -> Self {
        let mut positions = Self { bytes, wanted, start, bits: 0 };
        positions.look();
        positions
    }

    #[inline(always)]
    fn look(&mut self) {
        let rest = &self.bytes[self.start..];
        let wanted = u8x16::splat(self.wanted);
        let test = |lane: u8x16| lane.simd_eq(wanted);
        self.bits = match (rest.first_chunk::<LOOK>(), self.bytes.last_chunk::<LOOK>()) {
            (Some(look), _) => bits_where(look, test),
            (_, Some(look)) => bits_where(look, test) >> (LOOK - rest.len()),
            _ => {
                let mut look = [0xff; LOOK];
                look[..rest.len()].copy_from_slice(rest);
                bits_where(&look, test)
            }
        };
    }

    /// Says whether there were any more bytes to look at.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        let has_more = self.start + LOOK < self.bytes.len();
        if has_more {
            self.start += LOOK;
            self.look();
        }
        has_more
    }
}

impl Iterator for Positions<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            if !self.advance() {
                return None;
            }
        }
        let position = self.start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(position)
    }

    #[inline(always)]
    fn count(mut self) -> usize {
        let mut count = self.bits.count_ones();
        while self.advance() {
            count += self.bits.count_ones();
        }
        count as usize
    }
}

/// The position of the first `a` or `b` from `at` on. Both must be ASCII.
#[inline(always)]
pub(super) fn find_either(bytes: &[u8], at: usize, a: u8, b: u8) -> Option<usize> {
    find_any(bytes, at, [a, b])
}

/// The same for any number of bytes.
#[inline(always)]
pub(super) fn find_any<const N: usize>(bytes: &[u8], at: usize, wanted: [u8; N]) -> Option<usize> {
    find(bytes, at, 0xff, |lane| is_any(lane, wanted))
}

#[inline(always)]
pub(super) fn find_non_digit(bytes: &[u8], at: usize) -> Option<usize> {
    find(bytes, at, b'0', |lane| !lane.max(u8x16::splat(b'0')).min(u8x16::splat(b'9')).simd_eq(lane))
}

/// The position of the first byte that is neither a digit nor a dot.
#[inline(always)]
pub(super) fn find_non_ipv4(bytes: &[u8], at: usize) -> Option<usize> {
    find(bytes, at, b'0', |lane| {
        let is_digit = lane.max(u8x16::splat(b'0')).min(u8x16::splat(b'9')).simd_eq(lane);
        !(is_digit | lane.simd_eq(u8x16::splat(b'.')))
    })
}

/// The end of a JSON number or keyword: the next comma, closing bracket, quote, space or control character.
#[inline(always)]
pub(super) fn bare_word_end(bytes: &[u8], at: usize) -> Option<usize> {
    find(bytes, at, b'0', |lane| {
        let is = |byte: u8| lane.simd_eq(u8x16::splat(byte));
        is(b',') | is(b'}') | is(b']') | is(b'"') | is_blank(lane)
    })
}

/// The position of the quote that closes a string with backslash escapes, whose text starts at `at`, and
/// whether it has any.
#[inline(always)]
pub(super) fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut has_escapes = false;
    loop {
        at = find_either(bytes, at, b'"', b'\\')?;
        if bytes[at] == b'"' {
            return Some((at, has_escapes));
        }
        at += 2;
        has_escapes = true;
    }
}

/// As the standard one, but without a call to `memcmp` for 4 to 16 bytes.
#[inline(always)]
pub(super) fn starts_with(bytes: &[u8], prefix: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> [[u8; N]; 2] {
        [bytes.first_chunk(), bytes.last_chunk()].map(|end| end.copied().unwrap_or([0; N]))
    }
    bytes.get(..prefix.len()).is_some_and(|front| match prefix.len() {
        4..8 => ends::<4>(front) == ends(prefix),
        8..=16 => ends::<8>(front) == ends(prefix),
        _ => front == prefix,
    })
}

#[inline(always)]
fn after_spaces(line: &[u8], at: usize) -> Option<usize> {
    Some(at + line.get(at..)?.iter().position(|&byte| byte != b' ')?)
}

/// The next run of bytes between spaces.
#[inline(always)]
pub(super) fn word(line: &[u8], at: usize) -> Option<Range<usize>> {
    let start = after_spaces(line, at)?;
    Some(start..find_either(line, start, b' ', b' ').unwrap_or(line.len()))
}

/// The text between the quotes that come next, after any spaces.
#[inline(always)]
pub(super) fn quoted(line: &[u8], at: usize) -> Option<Range<usize>> {
    let start = after_spaces(line, at).filter(|&quote| line[quote] == b'"')? + 1;
    Some(start..closing_quote(line, start)?.0)
}
