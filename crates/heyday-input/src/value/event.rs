//! Judging a row's values, and adding it to a batch if they are all good.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Batch, Column, MICROS_PER_SECOND};

use super::{Clock, address, weight};
use crate::format::{access_log, json};
use crate::layout::{Layout, Shape};
use crate::row::{Row, State};
use crate::{MAX_ROW_BYTES, Spec};

pub(crate) const MAX_AHEAD_MICROS: i64 = 60 * MICROS_PER_SECOND;
pub(crate) const TOO_FAR_AHEAD: &str = "is more than a minute ahead of the clock";
pub(crate) const NOT_UTF8: &str = "is not UTF-8";
/// Follows [`NOT_UTF8`] where the text is a file's.
pub(crate) const NAME_ENCODING: &str = "; name the file's encoding, as in --encoding windows-1252";
const TEXT_NOT_UTF8: &str = "the text is not UTF-8";
const MAX_SCOPE_BYTES: usize = 1_024;
/// The most keys times scopes of one row.
const MAX_UPDATES: usize = 10_000;

/// Why a row is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub field: Option<usize>,
    /// With a field, this completes the sentence that starts with its name.
    pub cause: &'static str,
}

/// What a fault says about the input as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// The row only lacks a field, as where rows of several kinds are mixed.
    Missing,
    /// The row is too damaged to tell whether the filters and the period want it.
    BadRow,
    /// The row is wanted, but one of its values is bad.
    BadValue,
}

impl Fault {
    /// In words that fit every row that has it.
    pub fn summary(self, layout: &Layout) -> String {
        self.with_value(layout, "")
    }

    pub fn describe(self, layout: &Layout, row: &Row, record: &[u8]) -> String {
        let text = self.field.and_then(|field| row.texts(record, field).next()).unwrap_or_default();
        let shown = String::from_utf8_lossy(&text[..text.len().min(60)]);
        self.with_value(layout, &if text.is_empty() { String::new() } else { format!(" (\"{shown}\")") })
    }

    fn with_value(self, layout: &Layout, shown: &str) -> String {
        let advice = if matches!(self.cause, NOT_UTF8 | TEXT_NOT_UTF8) { NAME_ENCODING } else { "" };
        match self.field {
            Some(field) => format!("`{}`{shown} {}{advice}", layout.fields[field].name, self.cause),
            None => format!("{}{advice}", self.cause),
        }
    }
}

impl From<&'static str> for Fault {
    fn from(cause: &'static str) -> Self {
        Self { field: None, cause }
    }
}

pub(crate) fn fault(field: usize, cause: &'static str) -> Fault {
    Fault { field: Some(field), cause }
}

pub(crate) enum Verdict {
    Counted {
        updates: usize,
    },
    /// As the user asked, or because it has nothing to count.
    LeftOut,
    /// Its date cannot be read until the date order is settled.
    Postponed,
}

pub(crate) struct Judge {
    spec: Arc<Spec>,
    /// Where the spec's fields are in a row.
    keys: Range<usize>,
    weight: Option<usize>,
    scope: Option<usize>,
    user: Option<usize>,
    id: Option<usize>,
    networks: Vec<(usize, u8)>,
    pub clock: Clock,
    /// The wall clock.
    pub now: i64,
    /// The latest time of any row within the period, whether it counted or not.
    pub newest: i64,
    /// The field of the last row's time, if it depended on the date order.
    pub ambiguous_field: Option<usize>,
}

impl Judge {
    pub fn new(spec: Arc<Spec>) -> Self {
        let keys = spec.filters.len()..spec.filters.len() + spec.keys.len();
        let mut places = keys.end..;
        let [weight, scope, user, id] = [&spec.weight, &spec.scope, &spec.user, &spec.id]
            .map(|field| field.as_ref().and_then(|_| places.next()));
        let networks =
            spec.fields().enumerate().filter_map(|(i, field)| Some((i, field.network_bits?))).collect();
        let clock = Clock::new(spec.time_format.clone());
        Self {
            spec,
            keys,
            weight,
            scope,
            user,
            id,
            networks,
            clock,
            now: 0,
            newest: Batch::NO_TIME,
            ambiguous_field: None,
        }
    }

    #[inline(always)]
    pub fn judge(
        &mut self,
        layout: &Layout,
        row: &mut Row,
        record: &[u8],
        batch: &mut Batch,
    ) -> Result<Verdict, Fault> {
        let is_plain = row.is_all_plain() && self.networks.is_empty();
        if !is_plain {
            // A filter may ask for an empty value. To anything else, it is no value.
            (self.keys.start..layout.fields.len()).for_each(|field| row.drop_empty_values(field));
            self.networks.iter().for_each(|&(field, bits)| to_networks(row, record, field, bits));
        }
        let row = &*row;
        if self.keys.start > 0 {
            match passes_filters(&self.spec, row, record) {
                Ok(true) => {}
                outcome => return self.leave_out(layout, row, record, outcome.err()),
            }
        }
        let Some(time) = self.time(layout, row, record)? else { return Ok(Verdict::Postponed) };
        if !self.is_in_period(time) {
            return Ok(Verdict::LeftOut);
        }
        self.newest = self.newest.max(time);
        let updates = if is_plain { 1 } else { self.count_updates(row, record)? };
        if updates == 0 {
            return Ok(Verdict::LeftOut);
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

        let name = |field| optional_id(layout, row, record, field);
        let (user, id) = (self.user.map(name).transpose()?, self.id.map(name).transpose()?);

        // This is the last check, so a bad row leaves nothing in the batch.
        if let Some(field) = self.weight {
            let weight = weight::parse(single(row, record, field)?, layout.separator());
            batch.weights.push(weight.map_err(|cause| fault(field, cause))?);
        }
        if let Some(field) = self.scope {
            push_scopes(row, record, field, &mut batch.scope_values);
        }
        user.into_iter().for_each(|user| batch.users.push(user));
        id.into_iter().for_each(|id| batch.ids.push(id));
        match self.keys.len() {
            0 => push_whole(layout, record, &mut batch.items),
            1 if let Some(key) = row.plain_text(record, self.keys.start) => batch.items.push(key),
            _ => push_combinations(row, record, self.keys.clone(), &mut batch.items),
        }
        if layout.has_time || self.spec.arrival_time {
            batch.times.push(time);
        }
        batch.end_row();
        Ok(Verdict::Counted { updates })
    }

    #[inline(always)]
    fn is_in_period(&self, time: i64) -> bool {
        self.spec.period.as_ref().is_none_or(|period| period.contains(&time))
    }

    /// For a row that did not pass the filters. Its time still shows where the last window ends.
    #[inline]
    fn leave_out(
        &mut self,
        layout: &Layout,
        row: &Row,
        record: &[u8],
        fault: Option<Fault>,
    ) -> Result<Verdict, Fault> {
        if self.spec.needs_time && !self.spec.arrival_time {
            match self.time(layout, row, record) {
                Ok(Some(time)) if self.is_in_period(time) => self.newest = self.newest.max(time),
                Ok(Some(_)) => return Ok(Verdict::LeftOut),
                Ok(None) => return Ok(Verdict::Postponed),
                Err(_) => {}
            }
        } else if self.spec.time.is_some()
            && let Some(text) = row.plain_text(record, layout.fields.len() - 1)
        {
            self.clock.learn_order(text);
        }
        fault.map_or(Ok(Verdict::LeftOut), Err)
    }

    fn check_text(&self, row: &Row, record: &[u8]) -> Result<(), Fault> {
        if self.keys.is_empty() && str::from_utf8(record).is_err() {
            return Err(TEXT_NOT_UTF8.into());
        }
        for field in self.keys.clone() {
            if row.texts(record, field).any(|text| str::from_utf8(text).is_err()) {
                return Err(fault(field, NOT_UTF8));
            }
        }
        Ok(())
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
        if self.keys.len() > 1
            && self.keys.clone().map(longest).sum::<usize>().saturating_mul(updates) > MAX_ROW_BYTES
        {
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
        let outcome = single(row, record, field).and_then(|text| {
            let (time, is_ambiguous) = self.clock.read(text).map_err(|cause| fault(field, cause))?;
            self.ambiguous_field = is_ambiguous.then_some(field);
            if time.is_some_and(|time| time > self.now + MAX_AHEAD_MICROS) {
                return Err(fault(field, TOO_FAR_AHEAD));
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

pub(crate) const MISSING: &str = "is missing or empty";

#[inline]
fn present(row: &Row, field: usize) -> Result<(), Fault> {
    match row.state(field) {
        State::Present => Ok(()),
        State::Absent | State::Null => Err(fault(field, MISSING)),
        State::Bad(cause) => Err(fault(field, cause)),
    }
}

#[inline(always)]
fn single<'a>(row: &'a Row, record: &'a [u8], field: usize) -> Result<&'a [u8], Fault> {
    if let Some(text) = row.plain_text(record, field) {
        return Ok(text);
    }
    present(row, field)?;
    if row.len(field) == 1 {
        Ok(row.nth_text(record, field, 0))
    } else {
        Err(fault(field, "is an array, not one value"))
    }
}

/// A user or an id, which is empty if the row has none.
#[inline]
fn optional_id<'a>(layout: &Layout, row: &'a Row, record: &'a [u8], field: usize) -> Result<&'a [u8], Fault> {
    if row.len(field) == 0 && !matches!(row.state(field), State::Bad(_)) {
        return Ok(&[]);
    }
    match single(row, record, field)? {
        b"-" if matches!(layout.shape, Shape::AccessLog { .. }) => Ok(&[]),
        text if text.len() > MAX_SCOPE_BYTES => {
            Err(fault(field, "is longer than an id's limit of 1,024 bytes"))
        }
        text => Ok(text),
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

fn to_networks(row: &mut Row, record: &[u8], field: usize, bits: u8) {
    let networks: Option<Vec<String>> =
        row.texts(record, field).map(|text| address::network(text, bits)).collect();
    match networks {
        None => row.mark(field, State::Bad("is not an IP address")),
        Some(networks) if networks.is_empty() || row.state(field) != State::Present => {}
        Some(networks) => {
            row.forget(field);
            networks
                .iter()
                .for_each(|text| row.push_with(field, |bytes| bytes.extend_from_slice(text.as_bytes())));
        }
    }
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
fn push_scopes(row: &Row, record: &[u8], field: usize, scopes: &mut Column) {
    if let Some(only) = row.plain_text(record, field) {
        return scopes.push(only);
    }
    row.texts(record, field).collect::<BTreeSet<_>>().into_iter().for_each(|scope| scopes.push(scope));
}

/// In a JSON array of strings, the key is the string's text.
#[inline]
fn push_whole(layout: &Layout, record: &[u8], items: &mut Column) {
    let is_string = matches!(layout.shape, Shape::Json { .. }) && record.starts_with(b"\"");
    let string = is_string.then(|| serde_json::from_slice::<String>(record).ok()).flatten();
    items.push(string.as_ref().map_or(record, String::as_bytes));
}
