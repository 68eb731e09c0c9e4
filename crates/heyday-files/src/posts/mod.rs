//! Rows with a text or a user: their terms, and the cap, come before counting.

mod order;

use std::num::NonZeroU16;

use anyhow::Result;
use heyday_core::Batch;
use heyday_text::{Kinds, MinHash, Terms};
use heyday_trend::{Cap, Shortfall, StreamSamples};

pub use self::order::{Ordered, Ordering};

/// A batch is handed over once it has this many updates or bytes of keys.
const BATCH_UPDATES: usize = 4_096;
const BATCH_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Settings {
    /// If the items are texts, the terms to take from them.
    pub kinds: Option<Kinds>,
    pub per_user: Option<NonZeroU16>,
    pub needs_samples: bool,
}

impl Settings {
    /// Whether batches can be counted as they are.
    pub fn are_plain(self) -> bool {
        self.kinds.is_none() && !self.needs_order()
    }

    pub fn needs_order(self) -> bool {
        self.per_user.is_some() || self.needs_samples
    }
}

pub struct Row<'a> {
    /// [`Batch::NO_TIME`] if it has none.
    pub time: i64,
    pub weight: Option<u64>,
    /// Empty for a guest.
    pub user: &'a [u8],
    pub minhash: MinHash,
    pub scopes: Vec<&'a [u8]>,
    /// Each with its spelling. There is at least one.
    pub items: Vec<(&'a [u8], &'a [u8])>,
}

/// Visits each row of a batch that has anything to count.
pub fn each_row(
    batch: &Batch,
    kinds: Option<Kinds>,
    terms: &mut Terms,
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    for row in 0..batch.rows() {
        let values = batch.items.row(row).map(|item| batch.items.get(item));
        let items = match kinds {
            Some(kinds) => {
                terms.clear();
                for text in values {
                    terms.add_text(str::from_utf8(text)?, kinds, None);
                }
                Vec::from_iter(terms.iter())
            }
            None => values.map(|key| (key, &[][..])).collect(),
        };
        let scopes =
            (!batch.scope_values.is_empty()).then(|| batch.scope_values.row(row)).into_iter().flatten();
        if !items.is_empty() {
            visit(&Row {
                time: batch.times.get(row).copied().unwrap_or(Batch::NO_TIME),
                weight: batch.weights.get(row).copied(),
                user: if batch.users.is_empty() { &[] } else { batch.users.get(row) },
                minhash: terms.minhash(),
                scopes: scopes.map(|scope| batch.scope_values.get(scope)).collect(),
                items,
            })?;
        }
    }
    Ok(())
}

/// The cap, if there is one. Without times, all rows are of one hour.
pub struct Limiter(Option<(Cap, u16)>);

impl Limiter {
    pub fn new(per_user: Option<NonZeroU16>, max_bytes: usize) -> Self {
        Self(per_user.map(|limit| (Cap::new(max_bytes), limit.get())))
    }

    /// Each of the row's items with its spelling, and whether it counts.
    pub fn judge<'r>(&mut self, row: &Row<'r>) -> impl Iterator<Item = (&'r [u8], &'r [u8], bool)> {
        // Guests cannot be told apart, so no cap holds them.
        let cap = self.0.as_mut().filter(|_| !row.user.is_empty());
        let mut post = cap.map(|(cap, limit)| cap.begin("", row.user, row.time, row.items.len(), *limit));
        row.items
            .iter()
            .map(move |&(item, spelling)| (item, spelling, post.as_mut().is_none_or(|post| post.admit(item))))
    }

    /// For when no later row can share a user and an hour with an earlier one.
    pub fn forget(&mut self) {
        self.0.iter_mut().for_each(|(cap, _)| cap.clear());
    }

    /// Whether the cap has run out of memory, and so let too much through.
    pub fn fell_short(&self) -> bool {
        self.0.as_ref().is_some_and(|(cap, _)| cap.shortfall != Shortfall::default())
    }
}

/// Turns rows back into batches, of just what counts, and keeps their spellings.
pub struct Gate {
    pub limiter: Limiter,
    pub spellings: StreamSamples,
    /// 0 if no spellings are wanted.
    spelling_bytes: usize,
    batch: Batch,
    updates: usize,
}

impl Gate {
    pub fn new(settings: Settings, max_bytes: usize) -> Self {
        Self {
            limiter: Limiter::new(settings.per_user, max_bytes / 2),
            spellings: StreamSamples::live(),
            spelling_bytes: if settings.kinds.is_some() && !settings.needs_samples {
                max_bytes / 2
            } else {
                0
            },
            batch: Batch::default(),
            updates: 0,
        }
    }

    pub fn pass(&mut self, row: &Row<'_>, count: &mut impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let (batch, before) = (&mut self.batch, self.updates);
        for (item, spelling, _) in self.limiter.judge(row).filter(|&(.., counts)| counts) {
            batch.items.push(item);
            self.updates += row.scopes.len().max(1);
            (self.spelling_bytes > 0).then(|| self.spellings.add_spelling(item, spelling));
        }
        if self.updates > before {
            row.scopes.iter().for_each(|scope| batch.scope_values.push(scope));
            batch.weights.extend(row.weight);
            batch.times.push(row.time);
            batch.end_row();
        }
        if self.updates >= BATCH_UPDATES || batch.items.bytes.len() >= BATCH_BYTES {
            self.flush(count)
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self, count: &mut impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        if std::mem::take(&mut self.updates) > 0 {
            self.spellings.fit(self.spelling_bytes);
            count(&self.batch)?;
            self.batch.clear();
        }
        Ok(())
    }
}
