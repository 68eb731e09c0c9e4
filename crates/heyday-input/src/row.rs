//! What one record holds for each wanted field. A format fills a [`Row`] with places in the record, and the readers
//! of files and of requests take their values from it.
//!
//! Nearly every field is *plain*: one value that is not empty. That takes one bit and one store, and only the other
//! fields need a slot.

use std::ops::{Index, IndexMut, Range};

use heyday_core::Span;

use crate::fault::{Fault, IS_ARRAY, NOT_UTF8, fault};
use crate::simple_rows::Places;

/// One value of a field: bytes of the record, or of the row's own buffer if they had to be rewritten.
#[derive(Clone, Copy, Default)]
struct Value {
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
struct Slot {
    state: State,
    values: Vec<Value>,
}

/// One for each place in a row. Any number is taken for a place, which spares a check of its bounds.
struct PlainValues([Value; Row::PLACES]);

impl Default for PlainValues {
    fn default() -> Self {
        Self([Value::default(); Row::PLACES])
    }
}

impl Index<usize> for PlainValues {
    type Output = Value;

    #[inline(always)]
    fn index(&self, field: usize) -> &Value {
        &self.0[field % Row::PLACES]
    }
}

impl IndexMut<usize> for PlainValues {
    #[inline(always)]
    fn index_mut(&mut self, field: usize) -> &mut Value {
        &mut self.0[field % Row::PLACES]
    }
}

/// It is reused from record to record.
#[derive(Default)]
pub(crate) struct Row {
    fields: usize,
    /// One bit for each field that is plain, and one for each that has a slot.
    plain: u64,
    slotted: u64,
    plain_values: PlainValues,
    slots: Vec<Slot>,
    buffer: Vec<u8>,
}

impl Row {
    /// A format may use those beyond the fields for a while.
    pub const PLACES: usize = 64;

    pub fn set_fields(&mut self, fields: usize) {
        self.fields = fields;
        self.slots.resize_with(Self::PLACES, Slot::default);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.plain = 0;
        self.slotted = 0;
        self.buffer.clear();
    }

    #[inline]
    pub fn forget(&mut self, field: usize) {
        self.plain &= !(1 << field);
        self.slotted &= !(1 << field);
    }

    /// One bit for each field that is not absent.
    #[inline]
    pub fn fields_found(&self) -> u64 {
        self.plain | self.slotted
    }

    /// One bit for each field.
    pub fn all_fields(&self) -> u64 {
        !u64::MAX.unbounded_shl(self.fields as u32)
    }

    #[inline]
    pub fn is_complete(&self) -> bool {
        self.fields_found().trailing_ones() as usize == self.fields
    }

    #[inline]
    pub fn is_all_plain(&self) -> bool {
        self.plain.trailing_ones() as usize == self.fields
    }

    /// Whether any field is there but not plain.
    #[inline]
    pub fn has_slots(&self) -> bool {
        self.slotted != 0
    }

    #[inline]
    pub fn state(&self, field: usize) -> State {
        match (self.plain >> field & 1, self.slotted >> field & 1) {
            (1, _) => State::Present,
            (_, 1) => self.slots[field].state,
            _ => State::Absent,
        }
    }

    /// Whether the field is there and not null, unless it is bad.
    #[inline]
    pub fn has(&self, field: usize) -> Result<bool, Fault> {
        match self.state(field) {
            State::Bad(cause) => Err(fault(field, cause)),
            state => Ok(state == State::Present),
        }
    }

    #[inline]
    fn values(&self, field: usize) -> &[Value] {
        match (self.plain >> field & 1, self.slotted >> field & 1) {
            (1, _) => std::slice::from_ref(&self.plain_values[field]),
            (_, 1) => &self.slots[field].values,
            _ => &[],
        }
    }

    fn slot(&mut self, field: usize) -> &mut Slot {
        if self.slotted >> field & 1 == 0 {
            let state = self.state(field);
            let value = self.values(field).first().copied();
            self.forget(field);
            self.slotted |= 1 << field;
            self.slots[field].state = state;
            self.slots[field].values.clear();
            self.slots[field].values.extend(value);
        }
        &mut self.slots[field]
    }

    /// A field that is bad stays so, and one that is present does not become null.
    pub fn mark(&mut self, field: usize, state: State) {
        let held = &mut self.slot(field).state;
        if !matches!((*held, state), (State::Bad(_), _) | (State::Present, State::Null)) {
            *held = state;
        }
    }

    #[inline(always)]
    fn push_value(&mut self, field: usize, range: Range<usize>, rewritten: bool) {
        let (start, end) = (range.start as u32, range.end as u32);
        if self.fields_found() >> field & 1 == 0 && !range.is_empty() {
            self.plain |= 1 << field;
            self.plain_values[field] = Value { start, end, rewritten };
        } else {
            self.push_to_slot(field, start, end, rewritten);
        }
    }

    /// A whole `Value` would be passed on the stack, and copying it from there stalls the processor for every field.
    #[inline(never)]
    fn push_to_slot(&mut self, field: usize, start: u32, end: u32, rewritten: bool) {
        self.mark(field, State::Present);
        self.slots[field].values.push(Value { start, end, rewritten });
    }

    #[inline(always)]
    pub fn push(&mut self, field: usize, range: Range<usize>) {
        self.push_value(field, range, false);
    }

    /// Empties a field, and returns a quick way to give it values, two at a time.
    #[inline]
    pub fn replace_values(&mut self, field: usize) -> impl FnMut([Range<usize>; 2]) {
        self.forget(field);
        self.slotted |= 1 << field;
        let Slot { state, values } = &mut self.slots[field];
        *state = State::Present;
        values.clear();
        |ranges| {
            values.extend(ranges.map(|it| Value {
                start: it.start as u32,
                end: it.end as u32,
                rewritten: false,
            }))
        }
    }

    /// Adds the value that `write` appends to the buffer.
    pub fn push_with(&mut self, field: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        write(&mut self.buffer);
        self.push_value(field, start..self.buffer.len(), true);
    }

    /// Adds a value that is not in the record as it stands.
    pub fn push_text(&mut self, field: usize, text: &str) {
        self.push_with(field, |bytes| bytes.extend_from_slice(text.as_bytes()));
    }

    /// Keeps a part of a plain field's value. Without any, the field is absent.
    #[inline(always)]
    pub fn narrow(&mut self, field: usize, part: Option<Range<usize>>) {
        let Some(part) = part.filter(|part| !part.is_empty()) else { return self.forget(field) };
        let value = &mut self.plain_values[field];
        value.end = value.start + part.end as u32;
        value.start += part.start as u32;
    }

    /// Gives a field this value in the place of any that it had.
    pub fn replace(&mut self, field: usize, text: &[u8]) {
        self.forget(field);
        self.push_with(field, |bytes| bytes.extend_from_slice(text));
    }

    /// A field whose values were all empty becomes null. An empty array stays as it is.
    pub fn drop_empty_values(&mut self, field: usize) {
        if self.values(field).iter().any(|value| value.start == value.end) {
            let slot = self.slot(field);
            slot.values.retain(|value| value.start < value.end);
            if slot.values.is_empty() && slot.state == State::Present {
                slot.state = State::Null;
            }
        }
    }

    #[inline(always)]
    fn text<'a>(&'a self, record: &'a [u8], value: Value) -> &'a [u8] {
        let source = if value.rewritten { &self.buffer } else { record };
        &source[value.start as usize..value.end as usize]
    }

    /// The field's value, if it is plain.
    #[inline(always)]
    pub fn plain_text<'a>(&'a self, record: &'a [u8], field: usize) -> Option<&'a [u8]> {
        (self.plain >> field & 1 == 1).then(|| self.text(record, self.plain_values[field]))
    }

    /// Gives each field's place, if all are plain and as the record has them.
    #[inline(always)]
    pub fn copy_places(&self, places: &mut Places) -> bool {
        for (field, place) in places.iter_mut().enumerate().take(self.fields) {
            let Value { start, end, .. } = self.plain_values[field];
            *place = Span { start, end };
        }
        self.is_all_plain() && self.buffer.is_empty()
    }

    /// Where a plain field's value starts, if it is as the record has it.
    #[inline(always)]
    pub fn plain_start(&self, field: usize) -> Option<usize> {
        let value = self.plain_values[field];
        (!value.rewritten).then_some(value.start as usize)
    }

    /// The value of a field that may have only one.
    #[inline(always)]
    pub fn single<'a>(&'a self, record: &'a [u8], field: usize) -> Result<Option<&'a [u8]>, Fault> {
        if let Some(text) = self.plain_text(record, field) {
            return Ok(Some(text));
        }
        self.has(field)?;
        if self.len(field) > 1 { Err(fault(field, IS_ARRAY)) } else { Ok(self.texts(record, field).next()) }
    }

    /// Whether the field's first value was a JSON string.
    #[inline]
    pub fn is_quoted(&self, record: &[u8], field: usize) -> bool {
        let first = self.values(field).first();
        first.is_some_and(|value| value.rewritten || record[..value.start as usize].ends_with(b"\""))
    }

    #[inline]
    pub fn len(&self, field: usize) -> usize {
        self.values(field).len()
    }

    #[inline]
    pub fn nth_text<'a>(&'a self, record: &'a [u8], field: usize, n: usize) -> &'a [u8] {
        self.text(record, self.values(field)[n])
    }

    #[inline]
    pub fn texts<'a>(&'a self, record: &'a [u8], field: usize) -> impl Iterator<Item = &'a [u8]> {
        self.values(field).iter().map(move |&value| self.text(record, value))
    }

    /// Visits the values of a field that is to be split into terms, and so must be UTF-8.
    pub fn each_str(&self, record: &[u8], field: usize, mut visit: impl FnMut(&str)) -> Result<(), Fault> {
        for text in self.texts(record, field) {
            visit(str::from_utf8(text).map_err(|_| fault(field, NOT_UTF8))?);
        }
        Ok(())
    }
}
