//! Putting rows in order, so that the cap and the samples do not depend on that of the file or of the threads.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use heyday_core::Resolution;
use heyday_core::wire::{Put, Take};
use heyday_text::MinHash;

use super::{Limiter, Row};
use crate::spill::{Merge, Scratch, SortKey, Sorter};

const VERSION: u8 = 1;

impl<'a> Row<'a> {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.signed(self.time);
        out.list(self.weight.as_slice(), |out, &weight| out.number(weight));
        out.bytes(self.user);
        out.number(self.minhash.0);
        out.list(&self.scopes, |out, scope| out.bytes(scope));
        out.list(&self.items, |out, (item, spelling)| {
            out.bytes(item);
            out.bytes(spelling);
        });
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut from = Take(bytes.strip_prefix(&[VERSION])?);
        Some(Self {
            time: from.signed()?,
            weight: from.many(Take::number)?.pop(),
            user: from.sized()?,
            minhash: MinHash(from.number()?),
            scopes: from.many(Take::sized)?,
            items: from.many(|from| Some((from.sized()?, from.sized()?)))?,
        })
    }
}

/// Rows go by hour, and then by time. If only the cap needs them, they go by user within the hour, so that it
/// has just one user to remember.
pub struct Ordering {
    is_by_user: bool,
    max_bytes: usize,
    bytes: Vec<u8>,
    rows: Vec<(SortKey, Range<usize>)>,
    sorter: Sorter,
}

impl Ordering {
    pub fn new(is_by_user: bool, max_bytes: usize, scratch: &Arc<Scratch>) -> Self {
        Self { is_by_user, max_bytes, bytes: Vec::new(), rows: Vec::new(), sorter: Sorter::new(scratch) }
    }

    pub fn push(&mut self, row: &Row<'_>) -> Result<()> {
        let start = self.bytes.len();
        let scope = (self.is_by_user && !row.user.is_empty()).then(|| row.user.into());
        row.write(&mut self.bytes);
        self.rows.push((
            SortKey { end: Resolution::Hour.bucket_of(row.time).number, scope, bucket: row.time },
            start..self.bytes.len(),
        ));
        // Both buffers may be half empty, and a user is in both.
        if 2 * (self.bytes.len() + size_of_val(&self.rows[..])) + 32 * self.rows.len() > self.max_bytes {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.rows.sort_unstable_by(|a, b| (&a.0, a.1.start).cmp(&(&b.0, b.1.start)));
        for (key, row) in self.rows.drain(..) {
            self.sorter.push(key, &self.bytes[row])?;
        }
        self.bytes.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorter> {
        self.flush()?;
        Ok(self.sorter)
    }
}

/// A clone reads on from the same place.
#[derive(Clone)]
pub struct Ordered {
    rows: Merge,
    last: SortKey,
    bytes: Option<Vec<u8>>,
}

impl Ordered {
    pub fn new(rows: Merge) -> Self {
        Self { rows, last: SortKey::default(), bytes: None }
    }

    /// The next row, if it is from before this time. The limiter forgets what no later row needs.
    pub fn next_before(&mut self, end: i64, limiter: &mut Limiter) -> Result<Option<Row<'_>>> {
        if let Some(next) =
            self.rows.peek().filter(|next| (next.end, &next.scope) != (self.last.end, &self.last.scope))
        {
            self.last = next.clone();
            limiter.forget();
        }
        self.bytes = self.rows.next_if(|key| key.bucket < end)?;
        self.bytes.as_deref().map(|bytes| Row::read(bytes).context("a temporary file is damaged")).transpose()
    }
}
