//! A batch's column of byte strings. They lie in one buffer, and a row can have any number of them.

/// Where one value lies in a column's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    /// A reader may put a whole block of input here and point `spans` into it, which copies nothing.
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
    /// Where each row's values end. Empty for as long as every row has exactly one.
    row_ends: Vec<u32>,
}

/// Not inlined, or the compiler would merge short and long copies into one call to `memcpy`.
#[inline(never)]
fn copy_long(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

impl Column {
    /// Adds a value to the row being built.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(value));
    }

    /// Adds the value that `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        self.spans.push(Span { start, end: self.bytes.len() as u32 });
    }

    /// Adds a row with the value at each of these places in `bytes`.
    #[inline]
    pub fn push_rows(&mut self, bytes: &[u8], places: impl Iterator<Item = Span> + Clone) {
        // Copying a fixed length is two stores, where `memcpy` would branch on the length.
        const COPIED: usize = 32;
        let mut end = self.bytes.len();
        let len: usize = places.clone().map(|place| (place.end - place.start) as usize).sum();
        self.bytes.resize(end + len + COPIED, 0);
        let (buffer, first) = (&mut self.bytes[..], self.spans.len() as u32);
        self.spans.extend(places.map(|place| {
            let (start, len) = (end, (place.end - place.start) as usize);
            end += len;
            match bytes[place.start as usize..].first_chunk::<COPIED>() {
                Some(look) if len <= COPIED => buffer[start..start + COPIED].copy_from_slice(look),
                _ => copy_long(&mut buffer[start..end], place.of(bytes)),
            }
            Span { start: start as u32, end: end as u32 }
        }));
        self.bytes.truncate(end);
        if !self.row_ends.is_empty() {
            self.row_ends.extend(first + 1..=self.spans.len() as u32);
        }
    }

    /// Adds the start of each of another column's values, with one copy of all their bytes.
    #[inline]
    pub fn push_starts(&mut self, other: &Self, lens: impl Iterator<Item = usize>) {
        let offset = self.bytes.len() as u32;
        self.bytes.extend_from_slice(&other.bytes);
        let start_of = |(span, len): (&Span, usize)| Span {
            start: offset + span.start,
            end: offset + span.start + len as u32,
        };
        self.spans.extend(other.spans.iter().zip(lens).map(start_of));
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &[u8] {
        self.spans[index].of(&self.bytes)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let bytes = &self.bytes[..];
        self.spans.iter().map(move |span| span.of(bytes))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.row_ends.clear();
    }

    /// Makes a value empty, if the column has it.
    pub fn empty(&mut self, index: usize) {
        if let Some(span) = self.spans.get_mut(index) {
            span.end = span.start;
        }
    }

    /// Leaves only the values in the buffer, in order.
    pub fn close_gaps(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        for span in std::mem::take(&mut self.spans) {
            self.push(span.of(&bytes));
        }
    }

    pub fn has_one_in_each_row(&self) -> bool {
        self.row_ends.is_empty()
    }

    /// The indexes of a row's values.
    #[inline]
    pub fn row(&self, row: usize) -> std::ops::Range<usize> {
        if self.row_ends.is_empty() {
            return row..row + 1;
        }
        row.checked_sub(1).map_or(0, |before| self.row_ends[before] as usize)..self.row_ends[row] as usize
    }

    /// Closes this row, which is the one after the last that was closed.
    #[inline]
    pub fn end_row(&mut self, row: usize) {
        if !self.row_ends.is_empty() || self.spans.len() != row + 1 {
            self.row_ends.extend(self.row_ends.len() as u32 + 1..=row as u32);
            self.row_ends.push(self.spans.len() as u32);
        }
    }

    /// Divides its values into rows of these lengths, unless they add up to something else.
    pub fn group(&mut self, lengths: impl Iterator<Item = usize>) -> Option<()> {
        let mut end = 0u32;
        self.row_ends = Vec::with_capacity(lengths.size_hint().0);
        for len in lengths {
            end = end.checked_add(len.try_into().ok()?)?;
            self.row_ends.push(end);
        }
        (end as usize == self.len()).then_some(())
    }

    #[inline]
    pub fn rows(&self) -> usize {
        if self.row_ends.is_empty() { self.spans.len() } else { self.row_ends.len() }
    }
}
