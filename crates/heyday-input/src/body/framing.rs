//! Finding each event of a body, and where to go on after one that is not valid JSON.

/// Arrays, lines and objects joined end to end, in any mixture.
pub(super) struct Framing<'a> {
    body: &'a [u8],
    at: usize,
    in_array: bool,
    /// Once brackets have failed to match, only lines are trusted.
    has_lost_track: bool,
}

/// The length of the value at the front of `text`, going only by its brackets and quotes.
fn bracketed_len(text: &[u8], may_span_lines: bool) -> Option<usize> {
    let (mut depth, mut in_string, mut is_escaped) = (0usize, false, false);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\n' if in_string || !may_span_lines => return None,
            b'\n' if depth == 0 => return Some(at),
            _ if std::mem::take(&mut is_escaped) => {}
            b'"' => in_string = !in_string,
            _ if in_string => is_escaped = byte == b'\\',
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b',' | b']' if depth == 0 && may_span_lines => return Some(at),
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn indent(line: &[u8]) -> usize {
    line.iter().take_while(|&&byte| byte == b' ' || byte == b'\t').count()
}

impl<'a> Framing<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, at: 0, in_array: false, has_lost_track: false }
    }

    /// The rest of the body, from the start of the next event.
    #[inline]
    pub fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            match *self.body.get(self.at)? {
                b'{' => break,
                b'[' if !self.in_array => self.in_array = true,
                b']' if self.in_array => self.in_array = false,
                byte if byte == b',' || byte.is_ascii_whitespace() => {}
                _ => break,
            }
            self.at += 1;
        }
        Some(&self.body[self.at..])
    }

    #[inline]
    pub fn pass(&mut self, len: usize) {
        self.at += len;
    }

    #[cold]
    pub fn pass_bad(&mut self) {
        let (rest, may_span_lines) = (&self.body[self.at..], self.in_array && !self.has_lost_track);
        if let Some(len) = bracketed_len(rest, may_span_lines) {
            return self.pass(len.max(1));
        }
        self.has_lost_track |= may_span_lines;
        // The lines of an indented object belong to it, and what they hold must not pass for events.
        let own_indent =
            indent(&self.body[memchr::memrchr(b'\n', &self.body[..self.at]).map_or(0, |at| at + 1)..]);
        let mut lines = rest.split_inclusive(|&byte| byte == b'\n');
        let first = lines.next().unwrap_or_default();
        let is_open = matches!(first.trim_ascii_end().last(), Some(b'{' | b'[' | b',' | b':'));
        let inner = lines.take_while(|line| {
            is_open && (indent(line) > own_indent || line.trim_ascii_start().starts_with(b"}"))
        });
        self.pass(first.len() + inner.map(<[u8]>::len).sum::<usize>());
    }
}
