//! Rows that cannot be counted as they are. A text must first be split into its terms, and `--per-user` must first
//! drop what a user has repeated too often.
//!
//! [`each_row`] takes a batch apart into such rows, and a [`Gate`] puts what is to count back into batches. With a
//! cap or samples, the rows are put in order in between.

mod order;

use std::num::NonZeroU16;

use anyhow::Result;
use heyday_core::{Batch, BatchBuilder, RowValues};
use heyday_text::{Kinds, MinHash, Terms};
use heyday_trend::{Cap, Shortfall, StreamSamples};

pub use self::order::{Ordered, Ordering};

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
        if !items.is_empty() {
            visit(&Row {
                time: batch.time(row, Batch::NO_TIME),
                weight: batch.weights.get(row).copied(),
                user: batch.user(row),
                minhash: terms.minhash(),
                scopes: batch.scope_values(row),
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
        if let Some((cap, _)) = &mut self.0 {
            cap.clear();
        }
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
    builder: BatchBuilder,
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
            builder: BatchBuilder::default(),
            updates: 0,
        }
    }

    pub fn pass(&mut self, row: &Row<'_>, count: &mut impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let before = self.updates;
        for (item, spelling, _) in self.limiter.judge(row).filter(|&(.., counts)| counts) {
            self.builder.batch.items.push(item);
            self.updates += row.scopes.len().max(1);
            if self.spelling_bytes > 0 {
                self.spellings.add_spelling(item, spelling);
            }
        }
        if self.updates > before {
            self.builder.set_scope_values(row.scopes.iter().copied());
            self.builder.end_row(RowValues {
                time: Some(row.time),
                weight: row.weight,
                ..RowValues::default()
            });
        }
        if self.builder.is_full(self.updates) {
            self.flush(count)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, count: &mut impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        if std::mem::take(&mut self.updates) > 0 {
            self.spellings.fit(self.spelling_bytes);
            self.builder.flush(count)?;
        }
        Ok(())
    }
}
