//! Rows that cannot be counted as they are. A text must first be split into its terms, `--fold` must first fold
//! keys and scopes, and `--per-user` must first drop what a user has repeated too often.
//!
//! An [`Intake`] takes a batch apart into such rows, and its [`Gate`] puts what is to count back into batches. With a
//! cap or samples, the rows are put in order in between.

mod order;

use std::collections::BTreeSet;
use std::num::NonZeroU16;

use anyhow::Result;
use heyday_core::{Batch, BatchBuilder, BatchSink, Dimension, Labels, RowValues, Weight};
use heyday_text::{Kinds, MinHash, OwnStopWords, Terms, fold_key};
use heyday_trend::{Cap, Shortfall};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

pub use self::order::{Ordered, Ordering};
use crate::labels::{LabelWriter, RunLabels};
use crate::spellings::{SpellingCounter, Spellings};
use crate::users::Uses;

type Count<'a> = BatchSink<'a, anyhow::Error>;

#[derive(Clone, Copy)]
pub struct Settings {
    /// If the items are texts, the terms to take from them.
    pub kinds: Option<Kinds>,
    pub stop_words: &'static OwnStopWords,
    pub per_user: Option<NonZeroU16>,
    pub needs_samples: bool,
    pub folds: bool,
}

impl Settings {
    pub fn needs_order(self) -> bool {
        self.per_user.is_some() || self.needs_samples
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row<'a> {
    /// [`Batch::NO_TIME`] if it has none.
    pub time: i64,
    weight: Option<Weight>,
    /// Empty for a guest.
    #[serde(with = "serde_bytes")]
    pub user: &'a [u8],
    pub minhash: MinHash,
    #[serde(borrow)]
    pub scopes: Vec<&'a Bytes>,
    /// There is at least one.
    pub items: Vec<RowItem<'a>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RowItem<'a> {
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub spelling: &'a [u8],
    /// The cap's verdict, which comes only once the rows are in order.
    #[serde(skip)]
    pub is_capped: bool,
}

/// What one thread's parsed batches go through before they are counted.
pub struct Intake {
    settings: Settings,
    terms: Terms,
    pub gate: Gate,
    /// A copy of every row goes here. With a cap, rows then wait until [`Ordered::apply_cap`] counts them.
    pub ordering: Option<Ordering>,
    /// For lists by users.
    pub uses: Option<Uses>,
    /// If rows have names, or are folded.
    pub labels: Option<LabelWriter>,
}

impl Intake {
    pub fn new(settings: Settings, max_bytes: usize, ordering: Option<Ordering>) -> Self {
        let terms = Terms::without(settings.stop_words.clone()).skipping_minhash(!settings.needs_samples);
        Self { settings, terms, gate: Gate::new(settings, max_bytes), ordering, uses: None, labels: None }
    }

    pub fn add(&mut self, batch: &Batch, count: Count<'_>) -> Result<()> {
        let folded;
        let batch = if self.settings.folds
            && let Some(labels) = &mut self.labels
        {
            folded = fold(batch, self.settings.kinds.is_none(), &mut labels.recent);
            &folded
        } else {
            batch
        };
        if let Some(labels) = &mut self.labels {
            note_names(batch, labels);
            labels.make_room()?;
        }
        if self.settings.kinds.is_none() && !self.settings.needs_order() && self.uses.is_none() {
            return count(batch);
        }
        let waits_for_cap = self.ordering.is_some() && self.settings.per_user.is_some();
        let is_only_counted = !self.settings.needs_order() && self.uses.is_none();
        // Checking all the texts at once is quicker, but there may be other bytes between them.
        let all_text =
            self.settings.kinds.and_then(|_| str::from_utf8(&batch.items.bytes).ok()).unwrap_or_default();
        for row in 0..batch.rows() {
            let values = batch.items.row(row).map(|item| batch.items.get(item));
            let items: Vec<_> = match self.settings.kinds {
                Some(kinds) => {
                    self.terms.clear();
                    for span in &batch.items.spans[batch.items.row(row)] {
                        let text = match all_text.get(span.start as usize..span.end as usize) {
                            Some(text) => text,
                            None => str::from_utf8(span.of(&batch.items.bytes))?,
                        };
                        self.terms.add_text(text, kinds, None);
                    }
                    if is_only_counted {
                        self.gate.add_terms(&self.terms, batch, row, count)?;
                        continue;
                    }
                    let terms = self.terms.iter();
                    terms.map(|(key, spelling)| RowItem { key, spelling, is_capped: false }).collect()
                }
                None => values.map(|key| RowItem { key, ..RowItem::default() }).collect(),
            };
            if items.is_empty() {
                continue;
            }
            let mut row = Row {
                time: batch.time(row, Batch::NO_TIME),
                weight: batch.given_weight(row),
                user: batch.user(row),
                minhash: self.terms.minhash(),
                scopes: batch.scope_values(row).into_iter().map(Bytes::new).collect(),
                items,
            };
            if let Some(ordering) = &mut self.ordering {
                ordering.push(&row)?;
            }
            if let Some(uses) = &mut self.uses {
                uses.add(&row)?;
            }
            if !waits_for_cap {
                self.gate.pass(&mut row, count)?;
            }
        }
        Ok(())
    }
}

/// The same rows with their scopes folded, and their items if those `are_keys` rather than texts.
fn fold(batch: &Batch, are_keys: bool, labels: &mut RunLabels) -> Batch {
    let fold_into = |labels: &mut Labels, text: &[u8]| {
        let key = fold_key(text);
        labels.add_spelling(&key, text, None);
        key
    };
    let mut builder = BatchBuilder::default();
    for row in 0..batch.rows() {
        for item in batch.items.row(row).map(|item| batch.items.get(item)) {
            let key = are_keys.then(|| fold_into(&mut labels.items, item));
            builder.batch.items.push(key.as_deref().unwrap_or(item));
        }
        let scopes = batch.scope_values(row).into_iter().map(|scope| fold_into(&mut labels.scopes, scope));
        builder.set_scope_values(BTreeSet::from_iter(scopes).iter().map(Vec::as_slice));
        builder.end_row(RowValues::default());
    }
    let Batch { items, scopes, scope_columns, .. } = builder.finish();
    Batch { items, scopes, scope_columns, ..batch.clone() }
}

fn note_names(batch: &Batch, labels: &mut LabelWriter) {
    let Some(names) = batch.dimension(Dimension::NAME) else { return };
    for row in 0..batch.rows() {
        let Some(name) = names.value(row) else { continue };
        let recency = (batch.time(row, Batch::NO_TIME), labels.block_number);
        for item in batch.items.row(row) {
            labels.recent.items.add_name(batch.items.get(item), recency, name, None);
        }
    }
}

/// Applies the cap, turns what counts back into batches, and keeps its spellings.
pub struct Gate {
    /// With its limit. Without times, all rows are of one hour.
    cap: Option<(Cap, u16)>,
    spellings: Option<SpellingCounter>,
    builder: BatchBuilder,
    updates: usize,
}

impl Gate {
    pub fn new(settings: Settings, max_bytes: usize) -> Self {
        let wants_spellings = settings.kinds.is_some() && !settings.needs_samples;
        // Reading them takes over half as much again.
        let spelling_bytes = if settings.per_user.is_some() { max_bytes / 3 } else { max_bytes / 8 * 5 };
        Self {
            cap: settings.per_user.map(|limit| (Cap::new(max_bytes / 2), limit.get())),
            spellings: wants_spellings.then(|| SpellingCounter::new(spelling_bytes)),
            builder: BatchBuilder::default(),
            updates: 0,
        }
    }

    /// Leaves the cap's verdicts in the row.
    fn pass(&mut self, row: &mut Row<'_>, count: Count<'_>) -> Result<()> {
        // Guests cannot be told apart, so no cap holds them.
        if let Some((cap, limit)) = self.cap.as_mut().filter(|_| !row.user.is_empty()) {
            let mut post = cap.begin("", row.user, row.time, row.items.len(), *limit);
            for item in &mut row.items {
                item.is_capped = !post.admit(item.key);
            }
        }
        let before = self.builder.batch.items.len();
        for item in row.items.iter().filter(|item| !item.is_capped) {
            self.builder.batch.items.push(item.key);
            if let Some(spellings) = &mut self.spellings {
                spellings.add(item.key, item.spelling);
            }
        }
        self.end_row(self.builder.batch.items.len() - before, row.time, row.weight, &row.scopes, count)
    }

    /// The short way for the terms of a batch's row, without a cap.
    #[inline]
    fn add_terms(&mut self, terms: &Terms, batch: &Batch, row: usize, count: Count<'_>) -> Result<()> {
        let (joined, lens) = terms.joined();
        self.builder.batch.items.push_starts(joined, lens.iter().copied());
        if let Some(spellings) = &mut self.spellings {
            spellings.add_joined(joined);
        }
        let time = batch.time(row, Batch::NO_TIME);
        self.end_row(lens.len(), time, batch.given_weight(row), &batch.scope_values(row), count)
    }

    /// Follows a row's items, of which there may be none.
    #[inline]
    fn end_row(
        &mut self,
        items: usize,
        time: i64,
        weight: Option<Weight>,
        scopes: &[impl AsRef<[u8]>],
        count: Count<'_>,
    ) -> Result<()> {
        if items > 0 {
            self.updates += items * scopes.len().max(1);
            self.builder.set_scope_values(scopes.iter().map(AsRef::as_ref));
            let time = Some(time).filter(|&time| time != Batch::NO_TIME);
            self.builder.end_row(RowValues { time, weight, ..RowValues::default() });
        }
        if self.builder.is_full(self.updates) {
            self.flush(count)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, count: Count<'_>) -> Result<()> {
        if std::mem::take(&mut self.updates) > 0 {
            if let Some(spellings) = &mut self.spellings {
                spellings.flush();
            }
            self.builder.flush(count)?;
        }
        Ok(())
    }

    /// Those of the rows that were flushed.
    pub fn spellings(&self) -> Spellings {
        self.spellings.as_ref().map(SpellingCounter::spellings).unwrap_or_default()
    }

    /// Whether the cap has run out of memory, and so let too much through.
    pub fn fell_short(&self) -> bool {
        self.cap.as_ref().is_some_and(|(cap, _)| cap.shortfall != Shortfall::default())
    }
}
