//! Builds chunks from the log's records. A chunk is a small Parquet file with rows of one hour. Events come
//! in any order of time, so rows are collected for each hour until there are enough for a chunk.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::ops::Range;

use anyhow::Result;
use heyday_core::{Dimension, hour_of};
use heyday_db::LoggedBatch;

use super::Chunk;
use super::pages::Encoder;
use super::parquet::GROUP_ROWS;
use super::rows::{ROW_BYTES, RecordContext, Rows};
use super::scope_lists::ScopeLists;
use crate::Period;

/// Rows are added so many at a time, and a chunk may end after each step.
const STEP_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct ChunkBuilder {
    hours: BTreeMap<i64, Rows>,
    /// The buffers of the last chunk. Fresh pages cost as much as filling them.
    spare: Rows,
    scope_lists: ScopeLists,
    sources: Vec<String>,
    encoder: Encoder,
    chunk_bytes: usize,
    chunks: Vec<Chunk>,
    open_bytes: usize,
    encoded_bytes: usize,
}

impl ChunkBuilder {
    pub fn new(chunk_bytes: usize) -> Self {
        Self { chunk_bytes, ..Self::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        2 * self.open_bytes + 1_024 * self.hours.len() + self.encoded_bytes + self.scope_lists.bytes
    }

    /// `source` is a name and a partition, and `position` gives a row's place there.
    pub fn add(
        &mut self,
        record: &LoggedBatch,
        mut range: Range<usize>,
        source: (&str, i32),
        position: impl Fn(usize) -> i64,
    ) -> Result<()> {
        let events = &record.events;
        let name = format!("{}/{}", source.0, source.1);
        let source = self.sources.iter().position(|known| *known == name).unwrap_or(self.sources.len());
        if source == self.sources.len() {
            self.sources.push(name);
        }
        let scope_lists = &self.scope_lists.of_rows(events, range.clone());
        let context =
            RecordContext { record, scope_lists, first_row: range.start, source: source as u32, position };
        let texts = [&events.items, &events.users, &events.ids, &events.spellings].map(|it| it.bytes.len());
        // Each item's row has the dimensions in full.
        let longest =
            |it: &Dimension| it.name().len() + it.values.iter().map(<[u8]>::len).max().unwrap_or(0) + 6;
        let row_bytes = ROW_BYTES + events.dimensions.iter().map(longest).sum::<usize>();
        let bytes = texts.iter().sum::<usize>() + row_bytes * events.items.len();
        let step = (STEP_BYTES * events.rows() / (bytes + 1)).max(1);
        while !range.is_empty() {
            let hour = hour_of(events.time(range.start, record.arrival));
            let times = Period::hour(hour).times();
            let most = range.start..range.end.min(range.start + step);
            let own_times = events.times.get(most.clone()).unwrap_or_default();
            let len = own_times.iter().position(|time| !times.contains(time));
            let run = range.start..len.map_or(most.end, |len| range.start + len);
            let items = events.items.row(run.start).start..events.items.row(run.end - 1).end;
            range.start = run.end;
            let rows = self.hours.entry(hour).or_insert_with(|| std::mem::take(&mut self.spare));
            self.open_bytes -= rows.bytes();
            if events.are_posts() {
                rows.add(&context, items, run.flat_map(|row| repeat_n(row, events.items.row(row).len())));
            } else {
                rows.add(&context, items, run);
            }
            self.open_bytes += rows.bytes();
            if rows.len() + step > GROUP_ROWS || rows.bytes() >= self.chunk_bytes {
                self.close(hour)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, hour: i64) -> Result<()> {
        if let Some(mut rows) = self.hours.remove(&hour).filter(|rows| rows.len() > 0) {
            self.open_bytes -= rows.bytes();
            let chunk = rows.encode(&self.scope_lists, &self.sources, &mut self.encoder)?;
            self.encoded_bytes += chunk.len();
            self.chunks.push((hour, chunk));
            rows.clear();
            self.spare = rows;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Chunk>> {
        while let Some(&hour) = self.hours.keys().next() {
            self.close(hour)?;
        }
        Ok(self.chunks)
    }
}
