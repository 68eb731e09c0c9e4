//! Finding each event of a body, and where to go on after one that is not valid JSON.

/// Arrays, lines and objects joined end to end, in any mixture.
pub(super) struct Framing<'a> {
    body: &'a [u8],
    at: usize,
    in_array: bool,
    /// Once brackets have failed to match, only lines are trusted.
    has_lost_track: bool,
    /// The end of the line where they last did.
    broken_until: usize,
}

/// The length of the value at the front of `text`, going only by its brackets and quotes.
fn bracketed_len(text: &[u8], may_span_lines: bool) -> Option<usize> {
    let mut depth = 0usize;
    let mut in_string = false;
    let mut is_escaped = false;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\n' if in_string || !may_span_lines => return None,
            b'\n' if depth == 0 => return Some(at),
            _ if std::mem::take(&mut is_escaped) => {}
            b'"' => in_string = !in_string,
            _ if in_string => is_escaped = byte == b'\\',
            b'{' | b'[' => depth += 1,
            b']' if depth == 1 && text[0] == b'{' => return None,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b',' | b']' if depth == 0 && may_span_lines => return Some(at),
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// Where the next object is that starts with the same key, and is not the value of a field.
fn next_alike(line: &[u8]) -> Option<usize> {
    let key_end = memchr::memchr_iter(b'"', line).nth(1).filter(|_| line[0] == b'{')?;
    let before = |at: usize| line[..at].trim_ascii_end().last().copied();
    let mut starts = memchr::memmem::find_iter(line, &line[..=key_end]).skip(1);
    // After the start of a list, its later elements would pass for events.
    starts.find(|&at| before(at) != Some(b':')).filter(|&at| before(at) != Some(b'['))
}

/// Two events that each lack a quote have brackets that match, around all the good ones between them.
fn quotes_an_event(value: &[u8]) -> bool {
    let quotes =
        |at: usize| memchr::memchr_iter(b'"', &value[..at]).filter(|&at| value[at - 1] != b'\\').count();
    !value.is_empty() && next_alike(value).is_some_and(|at| quotes(at) % 2 == 1)
}

fn indent(line: &[u8]) -> usize {
    line.iter().take_while(|&&byte| byte == b' ' || byte == b'\t').count()
}

impl<'a> Framing<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, at: 0, in_array: false, has_lost_track: false, broken_until: 0 }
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
        let rest = &self.body[self.at..];
        let may_span_lines = self.in_array && !self.has_lost_track;
        if self.at >= self.broken_until {
            if let Some(len) =
                bracketed_len(rest, may_span_lines).filter(|&len| !quotes_an_event(&rest[..len]))
            {
                return self.pass(len.max(1));
            }
            self.has_lost_track |= may_span_lines;
            self.broken_until = self.at + memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        }
        if let Some(len) = next_alike(&self.body[self.at..self.broken_until]) {
            return self.pass(len);
        }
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
