use std::ops::Range;

/// One value of a field: bytes of the record, or of the row's own buffer if they had to be rewritten.
#[derive(Clone, Copy)]
pub(crate) struct Value {
    start: u32,
    end: u32,
    rewritten: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Absent,
    Null,
    /// With any number of values, if it is a JSON array.
    Present,
    /// Completes the sentence that starts with the field's name.
    Bad(&'static str),
}

#[derive(Default)]
pub(crate) struct Slot {
    pub state: State,
    pub values: Vec<Value>,
}

/// What a record holds for each wanted field. It is reused from record to record.
#[derive(Default)]
pub(crate) struct Row {
    pub slots: Vec<Slot>,
    buffer: Vec<u8>,
}

impl Row {
    #[inline]
    pub fn clear(&mut self) {
        for slot in &mut self.slots {
            slot.state = State::Absent;
            slot.values.clear();
        }
        self.buffer.clear();
    }

    /// A field that is bad stays so, and one that is present does not become null.
    #[inline]
    pub fn mark(&mut self, field: usize, state: State) {
        let held = &mut self.slots[field].state;
        if !matches!((*held, state), (State::Bad(_), _) | (State::Present, State::Null)) {
            *held = state;
        }
    }

    #[inline]
    pub fn push(&mut self, field: usize, range: Range<usize>) {
        self.mark(field, State::Present);
        self.slots[field].values.push(Value {
            start: range.start as u32,
            end: range.end as u32,
            rewritten: false,
        });
    }

    /// Adds the value that `write` appends to the buffer.
    pub fn push_with(&mut self, field: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len() as u32;
        write(&mut self.buffer);
        self.mark(field, State::Present);
        self.slots[field].values.push(Value { start, end: self.buffer.len() as u32, rewritten: true });
    }

    /// A field whose values were all empty becomes null. An empty array stays as it is.
    #[inline]
    pub fn drop_empty_values(&mut self, field: usize) {
        let slot = &mut self.slots[field];
        if slot.values.iter().any(|value| value.start == value.end) {
            slot.values.retain(|value| value.start < value.end);
            if slot.values.is_empty() && slot.state == State::Present {
                slot.state = State::Null;
            }
        }
    }

    #[inline]
    pub fn text<'a>(&'a self, record: &'a [u8], value: Value) -> &'a [u8] {
        let source = if value.rewritten { &self.buffer } else { record };
        &source[value.start as usize..value.end as usize]
    }

    #[inline]
    pub fn texts<'a>(&'a self, record: &'a [u8], field: usize) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.slots[field].values.iter().map(move |&value| self.text(record, value))
    }
}
