//! The short way for rows with one key, and at most a weight, a scope and a time beside it.
//!
//! It works on a *run* of rows, a column at a time, so that each loop is small and decides nothing twice. A run ends before
//! the first row with a value that is not plain and good, which is left to [`RowReader::read`].

use heyday_core::{BatchBuilder, Span, Weight};

use crate::layout::Layout;
use crate::row_reader::{MAX_SCOPE_BYTES, RowReader};
use crate::value::{refuse_future, weight};

pub(crate) const MAX_FIELDS: usize = 4;
const LONGEST_RUN: usize = 256;

/// Where each field of a row is, counted from the start of its record.
pub(crate) type Places = [Span; MAX_FIELDS];

pub(crate) struct SimpleRows {
    places: Box<[Places; LONGEST_RUN]>,
    weights: Vec<Weight>,
    times: Vec<i64>,
    /// The work on rows after a bad one is lost, so runs stay short while bad rows are frequent.
    run_len: usize,
}

impl Default for SimpleRows {
    fn default() -> Self {
        Self { places: Box::new([Places::default(); _]), weights: Vec::new(), times: Vec::new(), run_len: 1 }
    }
}

/// One field of each row, as places in the block.
#[inline(always)]
fn column<'a>(
    records: &'a [Span],
    places: &'a [Places],
    field: usize,
) -> impl ExactSizeIterator<Item = Span> + Clone + 'a {
    records.iter().zip(places).map(move |(record, places)| {
        let Span { start, end } = places[field % MAX_FIELDS];
        Span { start: record.start + start, end: record.start + end }
    })
}

/// Reads times up to the first that is bad, or depends on the order of day and month.
#[inline(always)]
fn read_times<'a>(
    reader: &mut RowReader,
    texts: impl ExactSizeIterator<Item = &'a [u8]>,
    times: &mut Vec<i64>,
) {
    times.resize(texts.len(), 0);
    let (mut len, mut newest) = (0, reader.newest);
    for (text, place) in texts.zip(times.iter_mut()) {
        let Ok((Some(time), false)) = reader.clock.read(text) else { break };
        let Ok(time) = refuse_future(time, reader.now) else { break };
        *place = time;
        newest = newest.max(time);
        len += 1;
    }
    reader.newest = newest;
    times.truncate(len);
}

impl SimpleRows {
    /// The records that the next run may have.
    pub fn next_run<'r>(&self, records: &'r [Span]) -> &'r [Span] {
        &records[..records.len().min(self.run_len)]
    }

    /// Returns for how many of the first records `find` gave every field. It also gets each with all that follows it.
    #[inline(never)]
    pub fn find_fields(
        &mut self,
        bytes: &[u8],
        run: &[Span],
        mut find: impl FnMut(&[u8], &[u8], &mut Places) -> bool,
    ) -> usize {
        let mut rows = run.iter().zip(self.places.iter_mut());
        let missing =
            rows.position(|(span, places)| !find(span.of(bytes), &bytes[span.start as usize..], places));
        missing.unwrap_or(run.len())
    }

    /// Adds the first of those records whose values are good, and returns how many that is.
    #[inline(never)]
    pub fn add(
        &mut self,
        reader: &mut RowReader,
        layout: &Layout,
        bytes: &[u8],
        mut run: &[Span],
        builder: &mut BatchBuilder,
    ) -> usize {
        let Self { places, weights, times, run_len } = self;
        let places = &places[..];
        let (Some(first), Some(last)) = (run.first(), run.last()) else {
            *run_len = 1;
            return 0;
        };
        if reader.is_text() && !bytes[first.start as usize..last.end as usize].is_ascii() {
            let bad = column(run, places, 0).position(|text| str::from_utf8(text.of(bytes)).is_err());
            run = &run[..bad.unwrap_or(run.len())];
        }
        if let Some(field) = reader.scope {
            let bad =
                column(run, places, field).position(|it| (it.end - it.start) as usize > MAX_SCOPE_BYTES);
            run = &run[..bad.unwrap_or(run.len())];
        }
        weights.clear();
        if let Some(field) = reader.weight {
            let separator = layout.separator();
            weights.resize(run.len(), Weight::default());
            let mut read = weights.iter_mut().zip(column(run, places, field));
            let bad = read.position(|(weight, span)| {
                weight::parse(span.of(bytes), separator).map(|it| *weight = it).is_err()
            });
            run = &run[..bad.unwrap_or(run.len())];
        }
        // Times come last, since the clock learns from each that it reads.
        times.clear();
        if layout.has_time {
            read_times(
                reader,
                column(run, places, layout.fields.len() - 1).map(|span| span.of(bytes)),
                times,
            );
            run = &run[..times.len()];
        }
        weights.truncate(run.len());

        if let Some(field) = reader.scope {
            builder.set_scope_of_each(bytes, column(run, places, field));
        }
        builder.end_rows(bytes, column(run, places, 0), weights, times);
        *run_len = (2 * run.len()).clamp(1, LONGEST_RUN);
        run.len()
    }
}
