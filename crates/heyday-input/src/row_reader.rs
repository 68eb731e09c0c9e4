//! From the fields of a file's row to a row of a batch. The row must pass the filters and lie within the period,
//! and then its keys, time, weight, user and scopes are read. If any of them is bad, the whole row is a [`Fault`].

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Batch, BatchBuilder, Column, Dimension, Resolution, RowValues, Withdrawal};

use crate::fault::{Fault, FaultKind, IS_ARRAY, MISSING, TEXT_NOT_UTF8, fault};
use crate::format::{access_log, json, log};
use crate::layout::{Layout, Shape};
use crate::row::{Row, State};
use crate::spec::Level;
use crate::value::{Clock, address, is_public, refuse_future, weight};
use crate::{Field, MAX_ROW_BYTES, Spec, simple_rows};

pub(crate) const MAX_SCOPE_BYTES: usize = 1_024;
/// The most keys times scopes of one row.
const MAX_UPDATES: usize = 10_000;
/// Half a year of them, which is 25 windows of a week.
const MAX_LEFT_OUT_MINUTES: usize = 260_000;

pub(crate) enum RowOutcome {
    /// With its keys times its scopes.
    Counted(usize),
    /// As the user asked, or because it has nothing to count.
    LeftOut,
    /// Its date cannot be read until the date order is settled.
    Postponed,
}

#[derive(Default)]
pub(crate) struct RowReader {
    spec: Arc<Spec>,
    /// Where the spec's fields are in a row.
    keys: Range<usize>,
    pub weight: Option<usize>,
    factor: Option<usize>,
    pub scope: Option<usize>,
    user: Option<usize>,
    id: Option<usize>,
    dimensions: Range<usize>,
    /// Where the batch that is being built has each of them.
    dimension_places: Vec<Option<usize>>,
    /// The fields that have a level.
    grouped: Vec<usize>,
    /// Whether rows have one key, and at most a weight, a scope and a time beside it.
    pub is_simple: bool,
    pub clock: Clock,
    /// The wall clock.
    pub now: i64,
    /// The latest time of any row within the period, whether it counted or not.
    pub newest: i64,
    /// If the spec explores, the latest minutes from the epoch in which a filter has left rows out.
    pub left_out_minutes: BTreeSet<i64>,
    /// The field of the last row's time, if it depended on the date order.
    pub ambiguous_field: Option<usize>,
}

impl RowReader {
    pub fn new(spec: Arc<Spec>) -> Self {
        let keys = spec.filters.len()..spec.filters.len() + spec.keys.len();
        let mut places = keys.end..;
        let [weight, factor, scope, user, id] =
            [&spec.weight, &spec.factor, &spec.scope, &spec.user, &spec.id]
                .map(|field| field.as_ref().and_then(|_| places.next()));
        let dimensions =
            places.start..places.start + spec.dimensions.len() + usize::from(spec.name.is_some());
        let clock = Clock::new(spec.time_format.clone());
        let newest = Batch::NO_TIME;
        Self { spec, keys, weight, factor, scope, user, id, dimensions, clock, newest, ..Self::default() }
    }

    /// Call it before the rows of each block.
    pub fn start_block(&mut self, layout: &Layout) {
        // A log is written as things happen. A table may be about any year.
        let is_log = !matches!(layout.shape, Shape::Table { .. } | Shape::Json { .. });
        self.clock.set_written_by(is_log.then(|| layout.modified.unwrap_or(self.now).min(self.now)));
        self.dimension_places.clear();
        self.grouped.clear();
        self.grouped.extend((0..layout.fields.len()).filter(|&field| layout.fields[field].level.is_some()));
        if !layout.found_dimensions.is_empty() {
            self.dimensions = layout.found_dimensions.clone();
        }
        let Spec { explores, arrival_time, encoding, period, .. } = &*self.spec;
        self.is_simple = self.keys == (0..1)
            && [self.factor, self.user, self.id, layout.visibility].iter().all(Option::is_none)
            && self.dimensions.is_empty()
            && self.grouped.is_empty()
            && layout.fields.len() <= simple_rows::MAX_FIELDS
            && !(*explores || *arrival_time || encoding.is_some() || period.is_some());
    }

    pub fn is_text(&self) -> bool {
        self.spec.is_text
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        layout: &Layout,
        row: &mut Row,
        record: &[u8],
        builder: &mut BatchBuilder,
    ) -> Result<RowOutcome, Fault> {
        let is_plain = row.is_all_plain() && self.grouped.is_empty();
        if !is_plain {
            // A filter may ask for an empty value. To anything else, it is no value.
            if row.has_slots() {
                let is_kept =
                    |field: &usize| self.spec.keeps_empty_dimensions && self.dimensions.contains(field);
                for field in (self.keys.start..layout.fields.len()).filter(|field| !is_kept(field)) {
                    row.drop_empty_values(field);
                }
            }
            for &place in &self.grouped {
                self.group(row, record, place, &layout.fields[place]);
            }
        }
        let row = &*row;
        if self.keys.start > 0 {
            match passes_filters(&self.spec, row, record) {
                Ok(true) => {}
                outcome => return self.leave_out(layout, row, record, outcome.err()),
            }
        }
        if let Some(field) = layout.visibility
            && (matches!(row.state(field), State::Bad(_)) || !row.texts(record, field).all(is_public))
        {
            if let Some(field) = self.id {
                let id = optional_id(layout, row, record, field)?;
                let withdrawal = Withdrawal { rows_before: builder.rows(), id: id.into() };
                builder.batch.withdrawals.extend((!id.is_empty()).then_some(withdrawal));
            }
            return self.leave_out(layout, row, record, None);
        }
        let Some(time) = self.time(layout, row, record)? else { return Ok(RowOutcome::Postponed) };
        if !self.is_in_period(time) {
            return Ok(RowOutcome::LeftOut);
        }
        self.newest = self.newest.max(time);
        let updates = if is_plain { 1 } else { self.count_updates(row, record)? };
        if updates == 0 {
            return Ok(RowOutcome::LeftOut);
        }
        if let Some(field) = self.scope
            && row.texts(record, field).any(|scope| scope.len() > MAX_SCOPE_BYTES)
        {
            return Err(fault(field, "is longer than a scope's limit of 1,024 bytes"));
        }
        if self.spec.is_text {
            self.check_text(row, record)?;
        }
        if self.spec.encoding.is_some() {
            self.check_decoded(layout, row, record)?;
        }

        let time = (layout.has_time || self.spec.arrival_time).then_some(time);
        let mut values = RowValues { time, ..RowValues::default() };
        if let Some(field) = self.user {
            values.user = Some(optional_id(layout, row, record, field)?);
        }
        if let Some(field) = self.id {
            values.id = Some(optional_id(layout, row, record, field)?);
        }
        if let Some(field) = self.weight {
            let weight = match self.factor {
                None => weight::parse(required(row, record, field)?, layout.separator()),
                Some(factor) => number(layout, row, record, field)?
                    .times(number(layout, row, record, factor)?)
                    .to_weight(),
            };
            values.weight = Some(weight.map_err(|cause| fault(field, cause))?);
        }
        if !self.spec.explores {
            self.dimensions.clone().try_for_each(|field| row.single(record, field).map(drop))?;
        }

        // Every check has passed, so no bad row leaves anything in the batch.
        if let Some(field) = self.scope {
            set_scopes(row, record, field, builder);
        }
        if !self.dimensions.is_empty() {
            self.set_dimensions(layout, row, record, builder);
        }
        let items = &mut builder.batch.items;
        match self.keys.len() {
            0 if self.spec.explores => items.push(layout.origin.name.as_bytes()),
            0 => push_whole(layout, record, items),
            1 if let Some(key) = row.plain_text(record, self.keys.start) => items.push(key),
            _ => push_combinations(row, record, self.keys.clone(), items),
        }
        builder.end_row(values);
        Ok(RowOutcome::Counted(updates))
    }

    #[inline(never)]
    fn set_dimensions(&mut self, layout: &Layout, row: &Row, record: &[u8], builder: &mut BatchBuilder) {
        if builder.rows() == 0 {
            self.dimension_places.clear();
        }
        self.dimension_places.resize(self.dimensions.len(), None);
        for (field, place) in self.dimensions.clone().zip(&mut self.dimension_places) {
            let Ok(Some(value)) = row.single(record, field) else { continue };
            let place = place.get_or_insert_with(|| {
                let is_label = self.spec.name.is_some() && field + 1 == self.dimensions.end;
                let name = if is_label { Dimension::NAME } else { layout.fields[field].dimension_name() };
                builder.dimension_place(name.as_bytes())
            });
            builder.set_value(*place, value);
        }
    }

    /// Puts each of a field's values at the field's level.
    #[inline(never)]
    fn group(&self, row: &mut Row, record: &[u8], place: usize, field: &Field) {
        let at_level = |text| match (field.level, &self.spec.geoip) {
            (Some(Level::Property(property)), Some(geoip)) => {
                Some(geoip.look_up(address::client(text)?, property).into_bytes().into())
            }
            _ => field.value_of(text),
        };
        if let Some(Cow::Borrowed(start)) =
            row.plain_text(record, place).filter(|text| text[0] == b'/').and_then(at_level)
        {
            let len = start.len();
            return row.narrow(place, Some(0..len));
        }
        let values: Option<Vec<_>> =
            row.texts(record, place).map(|text| at_level(text).map(Cow::into_owned)).collect();
        match values {
            None => row.mark(place, State::Bad("is not an IP address")),
            Some(values) if values.is_empty() || row.state(place) != State::Present => {}
            Some(values) => {
                row.forget(place);
                for value in &values {
                    row.push_with(place, |bytes| bytes.extend_from_slice(value));
                }
            }
        }
    }

    #[inline(always)]
    fn is_in_period(&self, time: i64) -> bool {
        self.spec.period.as_ref().is_none_or(|period| period.contains(&time))
    }

    /// For a row that did not pass the filters. Its time still shows where the last window ends.
    #[inline]
    pub fn leave_out(
        &mut self,
        layout: &Layout,
        row: &Row,
        record: &[u8],
        fault: Option<Fault>,
    ) -> Result<RowOutcome, Fault> {
        if self.spec.needs_time && !self.spec.arrival_time {
            match self.time(layout, row, record) {
                Ok(Some(time)) if self.is_in_period(time) => {
                    self.newest = self.newest.max(time);
                    if self.spec.explores {
                        self.note_left_out(time);
                    }
                }
                Ok(Some(_)) => return Ok(RowOutcome::LeftOut),
                Ok(None) => return Ok(RowOutcome::Postponed),
                Err(_) => {}
            }
        } else if self.spec.time.is_some()
            && let Some(text) = row.plain_text(record, layout.fields.len() - 1)
        {
            self.clock.learn_order(text);
        }
        fault.map_or(Ok(RowOutcome::LeftOut), Err)
    }

    #[inline(never)]
    fn note_left_out(&mut self, time: i64) {
        let minute = Resolution::Minute.bucket_of(time).number;
        if self.left_out_minutes.last() != Some(&minute) {
            self.left_out_minutes.insert(minute);
        }
        if self.left_out_minutes.len() > MAX_LEFT_OUT_MINUTES {
            self.left_out_minutes.pop_first();
        }
    }

    fn check_text(&self, row: &Row, record: &[u8]) -> Result<(), Fault> {
        if self.keys.is_empty() && str::from_utf8(record).is_err() {
            return Err(TEXT_NOT_UTF8.into());
        }
        let mut others = self.keys.clone().filter(|&field| !row.texts(record, field).all(<[u8]>::is_ascii));
        others.try_for_each(|field| row.each_str(record, field, |_| {}))
    }

    /// A decoder gives one character for all bytes that it cannot read, so different keys would count as one.
    fn check_decoded(&self, layout: &Layout, row: &Row, record: &[u8]) -> Result<(), Fault> {
        let is_damaged = |text: &[u8]| memchr::memmem::find(text, "\u{fffd}".as_bytes()).is_some();
        if self.keys.is_empty() && is_damaged(record) {
            return Err("the line is not in the encoding that --encoding names".into());
        }
        let mut fields = self.keys.start..layout.fields.len();
        match fields.find(|&field| row.texts(record, field).any(is_damaged)) {
            Some(field) => Err(fault(field, "is not in the encoding that --encoding names")),
            None => Ok(()),
        }
    }

    pub fn kind_of(&self, fault: Fault, layout: &Layout, record: &[u8]) -> FaultKind {
        let values = self.keys.start..layout.fields.len() - usize::from(layout.has_time);
        let has = |text: &[u8]| memchr::memmem::find(record, text).is_some();
        let looks_like_json = || record.trim_ascii_start().starts_with(b"{") || has(b"{\"");
        match (fault.field, fault.cause) {
            (_, MISSING) => FaultKind::Missing,
            (_, access_log::NOT_A_LOG_LINE) if !has(b" HTTP/") => FaultKind::Missing,
            (_, cause) if log::is_foreign_line(cause) && !has(b" HTTP/") => FaultKind::Missing,
            (_, json::MALFORMED) if !looks_like_json() => FaultKind::Missing,
            (Some(field), _) if values.contains(&field) => FaultKind::BadValue,
            _ => FaultKind::BadRow,
        }
    }

    /// The row's keys times its scopes.
    fn count_updates(&self, row: &Row, record: &[u8]) -> Result<usize, Fault> {
        let mut updates = 1usize;
        for field in self.keys.clone().chain(self.scope) {
            present(row, field)?;
            updates = updates.saturating_mul(row.len(field));
        }
        if updates > MAX_UPDATES {
            return Err("the row has more than 10,000 keys, which is the limit".into());
        }
        let longest = |field| row.texts(record, field).map(<[u8]>::len).max().unwrap_or(0);
        let key_bytes = || self.keys.clone().map(longest).sum::<usize>();
        if self.keys.len() > 1 && key_bytes().saturating_mul(updates) > MAX_ROW_BYTES {
            return Err("the row's composite keys take more than the limit of 1 MiB".into());
        }
        Ok(updates)
    }

    /// The row's time, or `None` if it must wait for the date order.
    #[inline(always)]
    fn time(&mut self, layout: &Layout, row: &Row, record: &[u8]) -> Result<Option<i64>, Fault> {
        let fallback = if self.spec.arrival_time { self.now } else { Batch::NO_TIME };
        if !layout.has_time {
            return Ok(Some(fallback));
        }
        let field = layout.fields.len() - 1;
        let outcome = required(row, record, field).and_then(|text| {
            let (time, is_ambiguous) = self.clock.read(text).map_err(|cause| fault(field, cause))?;
            self.ambiguous_field = is_ambiguous.then_some(field);
            if let Some(time) = time {
                refuse_future(time, self.now).map_err(|cause| fault(field, cause))?;
            }
            Ok(time)
        });
        match outcome {
            Err(Fault { cause: MISSING, .. }) if self.spec.arrival_time => Ok(Some(fallback)),
            Err(_) if self.spec.time.is_none() && !self.spec.needs_time => Ok(Some(fallback)),
            outcome => outcome,
        }
    }
}

#[inline]
fn present(row: &Row, field: usize) -> Result<(), Fault> {
    if row.has(field)? { Ok(()) } else { Err(fault(field, MISSING)) }
}

#[inline(always)]
fn required<'a>(row: &'a Row, record: &'a [u8], field: usize) -> Result<&'a [u8], Fault> {
    match row.single(record, field)? {
        Some(text) => Ok(text),
        None if row.state(field) == State::Present => Err(fault(field, IS_ARRAY)),
        None => Err(fault(field, MISSING)),
    }
}

#[inline]
fn number(layout: &Layout, row: &Row, record: &[u8], field: usize) -> Result<weight::Number, Fault> {
    weight::number(required(row, record, field)?, layout.separator()).map_err(|cause| fault(field, cause))
}

/// A user or an id, which is empty if the row has none.
#[inline]
fn optional_id<'a>(layout: &Layout, row: &'a Row, record: &'a [u8], field: usize) -> Result<&'a [u8], Fault> {
    match row.single(record, field)?.unwrap_or_default() {
        b"-" if layout.is_request_log() => Ok(&[]),
        text if text.len() <= MAX_SCOPE_BYTES => Ok(text),
        _ => Err(fault(field, "is longer than an id's limit of 1,024 bytes")),
    }
}

/// A row that one filter leaves out is not also skipped for lacking another filter's field.
fn passes_filters(spec: &Spec, row: &Row, record: &[u8]) -> Result<bool, Fault> {
    let mut outcome = Ok(true);
    for (field, filter) in spec.filters.iter().enumerate() {
        let passes = match row.state(field) {
            State::Null => Ok(filter.accepts_null()),
            _ => present(row, field)
                .and_then(|()| filter.accepts(row.texts(record, field)).map_err(|cause| fault(field, cause))),
        };
        if matches!(passes, Ok(false)) {
            return passes;
        }
        outcome = outcome.and(passes);
    }
    outcome
}

/// Pushes every combination of the fields' values, joined by tabs.
fn push_combinations(row: &Row, record: &[u8], fields: Range<usize>, items: &mut Column) {
    let count = |field: usize| row.len(field);
    for mut combination in 0..fields.clone().map(count).product() {
        items.push_with(|key| {
            for field in fields.clone() {
                key.extend_from_slice(row.nth_text(record, field, combination % count(field)));
                key.push(b'\t');
                combination /= count(field);
            }
            key.pop();
        });
    }
}

/// A row counts once in a scope, however often it names it.
#[inline]
fn set_scopes(row: &Row, record: &[u8], field: usize, builder: &mut BatchBuilder) {
    match row.plain_text(record, field) {
        Some(only) => builder.set_scope_values(std::iter::once(only)),
        None => builder.set_scope_values(BTreeSet::from_iter(row.texts(record, field)).into_iter()),
    }
}

/// In a JSON array of strings, the key is the string's text.
#[inline]
fn push_whole(layout: &Layout, record: &[u8], items: &mut Column) {
    let is_string = matches!(layout.shape, Shape::Json { .. }) && record.starts_with(b"\"");
    let string = is_string.then(|| serde_json::from_slice::<String>(record).ok()).flatten();
    items.push(string.as_ref().map_or(record, String::as_bytes));
}
