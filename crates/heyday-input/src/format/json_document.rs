//! Cutting a JSON array, or values spread over several lines, into records.

use heyday_engine::Span;

/// Where a scan stands inside one record. It can go on across reads, to pass over a record that is too long.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scan {
    depth: usize,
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
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', 1) => return Some(at + 1),
                (b'}' | b']', 2..) => self.depth -= 1,
                (b',' | b']' | b'\n', 0) => return Some(at),
                _ => {}
            }
        }
        None
    }

    pub fn is_inside_brackets(&self) -> bool {
        self.depth > 0
    }
}

/// Where a document stands between records.
#[derive(Default)]
pub(crate) struct Document {
    in_array: bool,
}

impl Document {
    /// Finds the whole records at the front of `bytes`, and returns where the first unfinished one starts.
    pub fn frame(&mut self, bytes: &[u8], at_end: bool, records: &mut Vec<Span>) -> usize {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'[' if !self.in_array => self.in_array = true,
                b']' => self.in_array = false,
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    let mut scan = Scan::default();
                    let len = scan.finish(&bytes[at..]);
                    let Some(len) =
                        len.or((at_end && !scan.is_inside_brackets()).then_some(bytes.len() - at))
                    else {
                        break;
                    };
                    let text_len = bytes[at..at + len].trim_ascii_end().len();
                    records.push(Span { start: at as u32, end: (at + text_len) as u32 });
                    at += len - 1;
                }
            }
            at += 1;
        }
        at
    }
}
