//! Turning blocks into batches, on one thread. For each record of a block, its format finds the wanted fields, and
//! a [`RowReader`] adds their values to the batch. A row that cannot be used goes into the [`Report`].
//!
//! Where whole lines are the keys there is nothing to find, and the batch points into the block without copying.

use std::collections::BTreeSet;
use std::sync::Arc;

use heyday_core::{Batch, BatchBuilder, BatchSink, Span};
use regex::bytes::CaptureLocations;

use crate::fault::{Fault, FaultKind, Outcome};
use crate::format::log::common;
use crate::format::{access_log, json, lines};
use crate::layout::{Layout, Shape};
use crate::postponed::Postponed;
use crate::report::FileReport;
use crate::row::Row;
use crate::row_reader::{RowOutcome, RowReader};
use crate::simple_rows::SimpleRows;
use crate::{Block, DateOrder, Error, Report, Skip, Spec};

pub struct Parser {
    rows: RecordParser,
    report: Report,
}

/// The part of a parser that works on one file's rows.
#[derive(Default)]
struct RecordParser {
    spec: Arc<Spec>,
    reader: RowReader,
    row: Row,
    simple_rows: SimpleRows,
    json_hints: json::Hints,
    /// If there is a `--regex`, its groups in the last row.
    groups: Option<CaptureLocations>,
    /// Whether the table's rows at hand may have quoted cells.
    has_quotes: bool,
    builder: BatchBuilder,
    updates: usize,
    postponed: Option<Postponed>,
    first_ambiguous: Option<Skip>,
}

/// Works out the line of a place in some bytes, which is seldom needed. Places must not go backwards.
struct Lines<'a> {
    bytes: &'a [u8],
    counted: usize,
    line: u64,
}

impl Lines<'_> {
    fn at(&mut self, place: usize) -> u64 {
        self.line += memchr::memchr_iter(b'\n', &self.bytes[self.counted..place]).count() as u64;
        self.counted = place;
        self.line
    }
}

impl Parser {
    pub fn new(spec: Arc<Spec>) -> Self {
        let groups = spec.regex.as_ref().map(|regex| regex.locations());
        let rows =
            RecordParser { reader: RowReader::new(spec.clone()), spec, groups, ..RecordParser::default() };
        Self { rows, report: Report::default() }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// If the result depends on times, that of the newest row, whether it counted or not.
    pub fn newest(&self) -> Option<i64> {
        Some(self.rows.reader.newest).filter(|&time| time != Batch::NO_TIME && self.rows.spec.needs_time)
    }

    /// If the spec explores, the minutes from the epoch in which a filter has left rows out.
    pub fn left_out_minutes(&self) -> &BTreeSet<i64> {
        &self.rows.reader.left_out_minutes
    }

    pub fn date_order(&self) -> DateOrder {
        self.rows.reader.clock.order
    }

    /// Gives a block's rows to `count`, in one or more batches. `now` is the wall clock.
    pub fn parse<E: From<Error>>(
        &mut self,
        block: &mut Block,
        now: i64,
        count: BatchSink<'_, E>,
    ) -> Result<(), E> {
        let Some(layout) = &block.layout else { return Ok(()) };
        let rows = &mut self.rows;
        let report = self.report.file(layout);
        rows.reader.now = now;
        rows.reader.start_block(layout);
        rows.row.set_fields(layout.fields.len());
        if let Some(cause) = block.fault {
            report.skip(layout, cause.into(), FaultKind::BadRow, &[], || block.first_line, || cause.into());
            return Ok(rows.refuse_skips(report)?);
        }
        if !block.is_framed {
            lines::split(&block.bytes, block.line_ends as usize, &mut block.records);
        }

        let are_bare_lines =
            matches!(layout.shape, Shape::Lines { .. }) && layout.fields.is_empty() && rows.groups.is_none();
        if are_bare_lines && !rows.spec.arrival_time && !rows.spec.is_text && rows.spec.encoding.is_none() {
            // The lines are the keys, so the block itself is lent to the batch.
            report.usable += block.records.len() as u64;
            let mut batch = Batch::default();
            batch.items.bytes = std::mem::take(&mut block.bytes);
            batch.items.spans = std::mem::take(&mut block.records);
            let outcome = count(&batch);
            block.bytes = batch.items.bytes;
            block.records = batch.items.spans;
            return outcome;
        }

        let mut lines = Lines { bytes: &block.bytes, counted: 0, line: block.first_line };
        rows.has_quotes = block.is_framed;
        let has_one_line_each = block.line_ends == block.records.len() as u64 && block.bytes.ends_with(b"\n");
        let may_span_lines = block.is_framed && !has_one_line_each;
        let mut left = &block.records[..];
        while let Some((span, rest)) =
            rows.add_simple(layout, report, &block.bytes, left, count)?.split_first()
        {
            left = rest;
            let record = span.of(&block.bytes);
            if let Shape::Table { dialect, .. } = layout.shape
                && may_span_lines
                && memchr::memchr(b'\n', record).is_some()
                && let swallowed @ 4.. = dialect.lines_like_rows(record)
            {
                report.doubtful_quotes.get_or_insert((lines.at(span.start as usize), swallowed));
            }
            rows.add_record(layout, report, record, &mut || lines.at(span.start as usize), count)?;
        }
        report.numeric_times = rows.reader.clock.numeric_times;
        rows.flush(count)
    }

    /// Counts the rows that were waiting for the date order. `order` is what all parsers have learnt.
    pub fn settle<E: From<Error>>(&mut self, order: DateOrder, count: BatchSink<'_, E>) -> Result<(), E> {
        if let Some(example) = self.rows.first_ambiguous.clone().filter(|_| !order.is_settled()) {
            let why = if order.day_first { "other rows have both orders" } else { "no other row settles it" };
            return Err(Error::DateOrder { example, why }.into());
        }
        self.rows.reader.clock.order = order;
        let Some(postponed) = self.rows.postponed.take() else { return Ok(()) };
        self.rows.has_quotes = true;
        postponed.for_each(|layout, line, record| {
            self.rows.reader.start_block(layout);
            self.rows.row.set_fields(layout.fields.len());
            self.rows.add_record(layout, self.report.file(layout), record, &mut || line, count)
        })?;
        self.rows.flush(count)
    }
}

#[inline(always)]
fn is_header(layout: &Layout, record: &[u8]) -> bool {
    record.first() == layout.header.first() && record == layout.header
}

impl RecordParser {
    /// Adds records for as long as they are [simple](SimpleRows), and returns those that are left.
    #[inline]
    fn add_simple<'r, E>(
        &mut self,
        layout: &Layout,
        report: &mut FileReport,
        bytes: &[u8],
        records: &'r [Span],
        count: BatchSink<'_, E>,
    ) -> Result<&'r [Span], E> {
        if !self.reader.is_simple || report.usable == 0 || self.groups.is_some() {
            return Ok(records);
        }
        let mut left = records;
        while !left.is_empty() {
            let run = self.simple_rows.next_run(left);
            let found = &run[..self.find_simple_fields(layout, bytes, run)];
            let added = self.simple_rows.add(&mut self.reader, layout, bytes, found, &mut self.builder);
            self.updates += added;
            report.usable += added as u64;
            report.fields_seen |= if added > 0 { self.row.all_fields() } else { 0 };
            left = &left[added..];
            if self.builder.is_full(self.updates) {
                self.flush(count)?;
            }
            if added < run.len() {
                break;
            }
        }
        Ok(left)
    }

    /// Each of the commonest formats gets a loop of its own.
    fn find_simple_fields(&mut self, layout: &Layout, bytes: &[u8], run: &[Span]) -> usize {
        let Self { simple_rows, row, json_hints, .. } = self;
        match &layout.shape {
            Shape::Log { syntax, columns, words } if words.is_empty() && self.spec.log_format.is_some() => {
                simple_rows.find_fields(bytes, run, |record, _, places| {
                    row.clear();
                    let is_read = syntax.extract(record, columns, row).is_ok();
                    if is_read {
                        common::derive(&layout.steps, record, row);
                    }
                    is_read && row.copy_places(places)
                })
            }
            _ if !layout.steps.is_empty() => 0,
            Shape::Table { dialect, columns, directives: None, .. }
                if !self.has_quotes && columns.len() == layout.fields.len() =>
            {
                simple_rows.find_fields(bytes, run, |record, onward, places| {
                    !dialect.is_empty_row(record)
                        && !is_header(layout, record)
                        && dialect.find_usual_cells(record, onward, columns, places)
                })
            }
            Shape::AccessLog { parts, words, is_numbered }
                if words.is_empty() && parts.len() == layout.fields.len() =>
            {
                simple_rows.find_fields(bytes, run, |record, _, places| {
                    access_log::find_usual_parts(record, parts, places).is_some() || {
                        row.clear();
                        access_log::extract(record, parts, *is_numbered, row).is_ok()
                            && row.copy_places(places)
                    }
                })
            }
            Shape::Json { .. } => simple_rows.find_fields(bytes, run, |record, _, places| {
                row.clear();
                json::extract_as_hinted(record, json_hints, row) == Some(record.len())
                    && row.copy_places(places)
            }),
            _ => 0,
        }
    }

    #[inline]
    fn add_record<E: From<Error>>(
        &mut self,
        layout: &Arc<Layout>,
        report: &mut FileReport,
        mut record: &[u8],
        line: &mut impl FnMut() -> u64,
        count: BatchSink<'_, E>,
    ) -> Result<(), E> {
        if let Shape::Table { dialect, repeats_header, directives, .. } = &layout.shape {
            if dialect.is_empty_row(record) || *repeats_header && record == layout.header {
                return Ok(());
            }
            if directives.is_some_and(|directives| directives.include(record)) {
                return Ok(());
            }
        }
        loop {
            self.row.clear();
            let extracted = self.extract(layout, record);
            let len = extracted.unwrap_or(record.len());
            let outcome = match extracted {
                _ if self.groups.is_some() && !self.find_groups(layout, report, &record[..len], line) => {
                    self.reader.leave_out(layout, &self.row, &record[..len], None)
                }
                Ok(_) => self.reader.read(layout, &mut self.row, &record[..len], &mut self.builder),
                Err(cause) => Err(cause.into()),
            };
            match outcome {
                Ok(RowOutcome::Counted(updates))
                    if self.reader.ambiguous_field.is_none() && report.usable > 0 =>
                {
                    report.fields_seen |= self.row.fields_found();
                    report.usable += 1;
                    self.updates += updates;
                }
                _ => self.account_for(outcome, layout, report, &record[..len], line)?,
            }
            if self.builder.is_full(self.updates) {
                self.flush(count)?;
            }
            // A line of JSON may hold several values.
            match record[len..].iter().position(|&byte| !byte.is_ascii_whitespace() && byte != b',') {
                Some(gap) => record = &record[len + gap..],
                None => return Ok(()),
            }
        }
    }

    /// Fills the row from the front of a record, and returns how many bytes that took.
    #[inline(always)]
    fn extract(&mut self, layout: &Layout, record: &[u8]) -> Outcome<usize> {
        let row = &mut self.row;
        let quoted = self.has_quotes;
        match &layout.shape {
            Shape::Json { paths, .. } => return json::extract(record, paths, &mut self.json_hints, row),
            Shape::Lines { words } => lines::extract(record, words, row),
            Shape::Table { dialect, directives: Some(directives), .. }
                if directives.lack_cells(record, dialect) =>
            {
                return Err("the row has fewer cells than its `#Fields:` line");
            }
            Shape::Table { dialect, columns, .. } if quoted => dialect.extract(record, columns, row)?,
            Shape::Table { dialect, columns, .. } => dialect.extract_unquoted(record, columns, row)?,
            Shape::AccessLog { parts, words, is_numbered } => {
                let outcome = access_log::extract(record, parts, *is_numbered, row);
                if layout.needs_format {
                    outcome?;
                }
                lines::extract(record, words, row);
            }
            Shape::Log { syntax, columns, words } => {
                let outcome = syntax.extract(record, columns, row);
                if layout.needs_format || self.spec.log_format.is_some() {
                    outcome?;
                }
                lines::extract(record, words, row);
            }
        }
        if !layout.steps.is_empty() {
            common::derive(&layout.steps, record, row);
        }
        Ok(record.len())
    }

    /// Gives the row the groups of `--regex`, and says whether it matches.
    #[inline(never)]
    fn find_groups(
        &mut self,
        layout: &Layout,
        report: &mut FileReport,
        record: &[u8],
        line: &mut impl FnMut() -> u64,
    ) -> bool {
        let Some((regex, found)) = self.spec.regex.as_ref().zip(self.groups.as_mut()) else { return true };
        let is_match = regex.extract(record, &layout.groups, found, &mut self.row);
        report.note_match(is_match, regex, record, line);
        // A group is a field even if no line has it.
        report.fields_seen |= layout.groups.iter().fold(0, |bits, (_, field)| bits | 1 << field);
        is_match
    }

    /// Everything about a row that is not routine.
    #[inline(never)]
    fn account_for(
        &mut self,
        outcome: Result<RowOutcome, Fault>,
        layout: &Arc<Layout>,
        report: &mut FileReport,
        text: &[u8],
        line: &mut impl FnMut() -> u64,
    ) -> Result<(), Error> {
        report.fields_seen |= self.row.fields_found() | layout.unasked;
        if report.usable == 0 && report.first_skip().is_none() && !self.row.is_complete() {
            report.learn_fields(layout, text, line());
        }
        if let Some(field) = self.reader.ambiguous_field.take()
            && self.first_ambiguous.is_none()
        {
            let fault = Fault { field: Some(field), cause: "could have its day or its month first" };
            let cause = fault.describe(layout, &self.row, text);
            self.first_ambiguous = Some(Skip { origin: layout.origin.clone(), line: line(), cause });
        }
        match outcome {
            Ok(RowOutcome::Counted(updates)) => {
                report.usable += 1;
                self.updates += updates;
            }
            Ok(RowOutcome::LeftOut) => {
                report.usable += 1;
                report.left_out += 1;
            }
            Ok(RowOutcome::Postponed) => {
                self.postponed.get_or_insert_with(Postponed::new).push(layout, line(), text)?;
            }
            Err(fault) => {
                let kind = self.reader.kind_of(fault, layout, text);
                report.skip(layout, fault, kind, text, line, || fault.describe(layout, &self.row, text));
                self.refuse_skips(report)?;
            }
        }
        Ok(())
    }

    fn refuse_skips(&self, report: &FileReport) -> Result<(), Error> {
        match report.first_skip() {
            Some(skip) if self.spec.strict => Err(Error::Strict(skip.clone())),
            _ => Ok(()),
        }
    }

    fn flush<E>(&mut self, count: BatchSink<'_, E>) -> Result<(), E> {
        self.updates = 0;
        self.builder.flush(count)
    }
}
