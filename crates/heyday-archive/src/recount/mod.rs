//! Exact counts of a period, in fixed memory.
//!
//! 1. The ids are read once, to find the few `suspects` that may be repeats.
//! 2. `sift` reads the rows, and deals them into `piles` on disk: suspects by their ids, the rest by their items.
//! 3. Each pile of suspects is sorted, and the first of each id goes to the items.
//! 4. Each pile of items is added up in `groups`.
//!
//! DataFusion does the reading, sorting and adding. A pile nearly always fits in memory, and where one does not,
//! DataFusion spills it further.

mod groups;
mod piles;
mod plan;
mod resources;
mod scan;
mod sift;
mod suspects;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use hashbrown::HashSet;
use heyday_db::Offsets;
use serde::{Deserialize, Serialize};

pub(crate) use self::groups::Share;
pub(crate) use self::piles::{Piles, each_row};
pub(crate) use self::plan::Plan;
pub use self::resources::Resources;
pub(crate) use self::scan::{Slice, columns, numbers, texts};
use self::sift::Sifter;
use self::suspects::{Filter, each_id};
use crate::archive::{File, has_values, schema};
use crate::objects::is_gone;
use crate::{Archive, Period};

const TRIES: usize = 5;

#[derive(Clone)]
pub(crate) enum Shape {
    Events,
    Users,
    /// For each five seconds of an hour, the numbers of the buckets that they count in.
    Buckets(Arc<[Vec<u16>]>),
}

pub(crate) struct Ask {
    pub stream: String,
    pub period: Period,
    pub shape: Shape,
    pub banned: Vec<String>,
    /// Rows of these sources are left out from these positions on.
    pub cut: Option<Offsets>,
    /// With a cut: the rows from here on were counted live.
    pub live_from: Option<Offsets>,
}

/// All but `rows` are weights, within the period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub rows: u64,
    /// By the live rules. The next two are taken out of it.
    pub counted: u64,
    pub repeats: u64,
    pub banned: u64,
    /// Held back by the cap or a ban, which another replica may have decided otherwise.
    pub arguable: u64,
    pub has_ids: bool,
    pub has_terms: bool,
    #[serde(skip_serializing_if = "Offsets::is_empty")]
    pub reach: Offsets,
}

impl Totals {
    fn add(mut self, other: Self) -> Self {
        let sums = [&mut self.rows, &mut self.counted, &mut self.banned, &mut self.arguable];
        for (sum, more) in sums.into_iter().zip([other.rows, other.counted, other.banned, other.arguable]) {
            *sum = sum.saturating_add(more);
        }
        self.has_ids |= other.has_ids;
        for (source, offsets) in other.reach {
            let known = self.reach.entry(source).or_default();
            for (partition, reach) in offsets {
                known.entry(partition).and_modify(|it| *it = reach.max(*it)).or_insert(reach);
            }
        }
        self
    }
}

/// The rows that count, by their items.
pub(crate) struct Dealt {
    pub totals: Totals,
    pub items: Arc<Piles>,
}

impl Dealt {
    pub fn groups(&self, shape: &Shape, pile: usize) -> Result<Plan> {
        groups::plan(shape, &self.items, pile)
    }
}

/// Starts again if files are merged meanwhile.
pub(crate) fn patiently<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES {
        match read() {
            Err(error) if is_gone(&error) => {}
            outcome => return outcome,
        }
    }
    read()
}

impl Archive {
    pub(crate) fn deal(&self, ask: &Ask, resources: &Resources<'_>) -> Result<Dealt> {
        let (stream, hours) = (&*ask.stream, &ask.period.0);
        patiently(|| {
            self.head(stream)?;
            // A repeat may have been sent just after the period began.
            let dealt =
                self.deal_files(&self.files(stream, &Period(hours.start - 1..hours.end))?, ask, resources)?;
            if let Some(first) = self.head(stream)?.kept_from.filter(|&first| first > hours.start) {
                bail!("the archive's events before {} are past their retention", Period::hour(first));
            }
            ensure!(
                dealt.totals.counted < 1 << 63,
                "the weights of that period pass the limit of 2^63; take a shorter one"
            );
            Ok(dealt)
        })
    }

    fn deal_files(&self, files: &[File], ask: &Ask, resources: &Resources<'_>) -> Result<Dealt> {
        let has_posts = AtomicBool::new(false);
        let slices = resources.share(("Listing", files.len()), |parts| {
            let slices = |part: usize| {
                self.slices(&files[part].meta, |group| {
                    has_posts.fetch_or(has_values(group, "term"), Ordering::Relaxed);
                    files[part].hour >= ask.period.0.start || has_values(group, "event_id")
                })
            };
            parts.map(slices).collect::<Result<Vec<_>>>()
        })?;
        let slices = Vec::from_iter(slices.into_iter().flatten().flatten());
        let rows: u64 = slices.iter().map(|slice| slice.rows).sum();

        let seen_bytes = (2 * rows as usize).min(resources.working_bytes() / 4 * 3);
        let (seen, suspects) = (Filter::new(seen_bytes), Filter::new(seen_bytes / 12));
        let has_terms = has_posts.into_inner();
        let wanted = columns(&schema(), &["event_id", "term", "item_id"][..if has_terms { 3 } else { 1 }]);
        resources.share(("Reading ids", slices.len()), |parts| {
            let mut hashes = Vec::new();
            for part in parts {
                self.scan(&slices[part], &wanted, |batch| {
                    hashes.clear();
                    each_id(&batch, |_, hash| hashes.push(hash));
                    seen.sift(&hashes, &suspects);
                    Ok(())
                })?;
            }
            Ok(())
        })?;
        drop(seen);

        let (items, ids) = (resources.piles_for(rows)?, resources.piles_for(rows)?);
        let banned = HashSet::from_iter(ask.banned.iter().map(String::as_str));
        let origins = sift::ORIGIN_COLUMNS.into_iter().filter(|_| ask.cut.is_some());
        let wanted = columns(&schema(), &Vec::from_iter(sift::COLUMNS.into_iter().chain(origins)));
        let totals = resources.share(("Reading events", slices.len()), |parts| {
            let [items, ids] = [&items, &ids].map(|piles| piles.dealer(resources.dealer_bytes()));
            let (totals, origins) = Default::default();
            let mut sifter =
                Sifter { ask, banned: &banned, suspects: &suspects, items, ids, totals, origins };
            for part in parts {
                self.scan(&slices[part], &wanted, |batch| sifter.sift(&batch))?;
            }
            sifter.finish()
        })?;
        drop(suspects);

        let repeats = resources.share(("Removing repeats", ids.len()), |parts| {
            let (context, mut dealer) = (resources.context()?, items.dealer(resources.dealer_bytes()));
            let repeats = parts.map(|pile| sift::drop_repeats(ask, (&ids, pile), &context, &mut dealer));
            let repeats = repeats.collect::<Result<Vec<u64>>>()?;
            dealer.finish().map(|()| repeats)
        })?;
        let repeats = repeats.into_iter().flatten().fold(0, u64::saturating_add);
        Ok(Dealt {
            totals: Totals { repeats, has_terms, ..totals.into_iter().fold(Totals::default(), Totals::add) },
            items,
        })
    }
}
