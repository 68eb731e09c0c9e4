//! Cutting a JSON array, or values spread over several lines, into records.

use heyday_core::Span;

/// Where a scan stands inside one record. It can go on across reads, to pass over a record that is too long.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scan {
    /// How many brackets are open.
    pub depth: usize,
    /// The bracket that should close the record, and whether another one did.
    closer: u8,
    pub is_unbalanced: bool,
    in_string: bool,
    after_backslash: bool,
}

impl Scan {
    /// How many more bytes belong to the record, if it ends within `bytes`.
    pub fn finish(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                // No string holds a line feed, so a missing quote spoils one line at most.
                self.in_string = byte != b'\n' && (byte != b'"' || self.after_backslash);
                self.after_backslash = byte == b'\\' && !self.after_backslash;
                if !self.in_string && self.depth == 0 {
                    return Some(at + 1);
                }
                continue;
            }
            match (byte, self.depth) {
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', 0) => {
                    self.depth = 1;
                    self.closer = if byte == b'{' { b'}' } else { b']' };
                }
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', 1) => {
                    self.is_unbalanced = byte != self.closer;
                    return Some(at + 1);
                }
                (b'}' | b']', 2..) => self.depth -= 1,
                (b',' | b']' | b'\n', 0) => return Some(at),
                _ => {}
            }
        }
        None
    }
}

/// Where a document stands between records.
#[derive(Default)]
pub(crate) struct Document {
    pub in_array: bool,
    /// The spaces before the next record, if nothing else is before it on its line.
    indent: Option<usize>,
}

/// A record that lacks a closing bracket, with no telling how many others it has swallowed.
pub(crate) struct Unbalanced;

impl Document {
    /// Finds the whole records at the front of `bytes`, and returns where the first unfinished one starts.
    /// `is_full` means that the first record may not grow any longer.
    pub fn frame(
        &mut self,
        bytes: &[u8],
        is_full: bool,
        at_end: bool,
        records: &mut Vec<Span>,
    ) -> Result<usize, Unbalanced> {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let mut len = 1;
            match byte {
                b'[' if !self.in_array => self.in_array = true,
                b']' => self.in_array = false,
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    match self.record_len(&bytes[at..], is_full && at == 0, at_end) {
                        Ok(Some(found)) => len = found,
                        Err(unbalanced) if at == 0 => return Err(unbalanced),
                        _ => break,
                    }
                    let text_len = bytes[at..at + len].trim_ascii_end().len();
                    records.push(Span { start: at as u32, end: (at + text_len) as u32 });
                }
            }
            self.indent = match byte {
                b'\n' => Some(0),
                b' ' | b'\t' => self.indent.map(|indent| indent + 1),
                _ => None,
            };
            at += len;
        }
        Ok(at)
    }

    fn record_len(&self, bytes: &[u8], is_full: bool, at_end: bool) -> Result<Option<usize>, Unbalanced> {
        let mut scan = Scan::default();
        match scan.finish(bytes) {
            Some(len) if !scan.is_unbalanced => Ok(Some(len)),
            Some(len) => self.next_sibling(&bytes[..len]).map(Some).ok_or(Unbalanced),
            None if is_full || at_end => Ok(self.next_sibling(bytes).or(at_end.then_some(bytes.len()))),
            None => Ok(None),
        }
    }

    /// A damaged record ends before the next line that opens the same bracket at the same indentation.
    fn next_sibling(&self, bytes: &[u8]) -> Option<usize> {
        let indent = self.indent.unwrap_or(0);
        memchr::memchr_iter(b'\n', bytes).find(|&at| {
            let opening = bytes.get(at + 1..=at + 1 + indent).and_then(<[u8]>::split_last);
            let Some((bracket, spaces)) = opening else { return false };
            *bracket == bytes[0] && spaces.iter().all(|byte| b" \t".contains(byte))
        })
    }
}
