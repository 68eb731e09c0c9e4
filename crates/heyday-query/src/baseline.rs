//! A scope's baseline: what is usual for each item, learnt from the source's past and cached until that changes.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{DAY, Resolution, Sum, round_down};
use heyday_sketch::Summary;
use heyday_trend::{Baseline, Noise, Past, Plan};

use crate::cache::{Cacheable, Slot, digest};
use crate::execution::{Execution, whole_buckets};
use crate::{Layout, Parts, ReadError, SummarySource};

/// So many periods are added up as one block. A week is then a few small sums rather than 168 large ones.
const BLOCK_PERIODS: i64 = 24;
/// A block drops the keys whose count is at most this.
const RARE: u64 = 2;
/// In a window of up to this length, such keys are expected far less than once, so dropping them costs little.
const SHORT_WINDOW_MICROS: i64 = 2 * Resolution::Hour.micros();
/// A block drops them only if it has more keys than these, for such a window and for a longer one. On a tiny site, they
/// are much of the traffic.
const WHOLE_BLOCK_KEYS: usize = 64;
const WHOLE_LONG_BLOCK_KEYS: usize = 4_096;
/// In a window longer than this, the floors of a week's blocks would add up to more than a rare item's count. So all of
/// a stretch's days are one block, which loses only the keys that came once in all of them.
const LONGEST_WITH_CUT_BLOCKS_MICROS: i64 = 6 * Resolution::Hour.micros();
const ALL_TIME: Range<i64> = i64::MIN..i64::MAX;

impl Cacheable for Baseline {
    fn memory_bytes(&self) -> usize {
        self.memory_bytes()
    }
}

impl Cacheable for Option<Noise> {
    fn memory_bytes(&self) -> usize {
        0
    }
}

struct ScopePast<'a, S: SummarySource> {
    execution: &'a Execution<'a, S>,
    layout: &'a Layout,
    plan: &'a Plan,
    periods: Parts<S::Part>,
    fine: Parts<S::Part>,
}

impl<S: SummarySource> ScopePast<'_, S> {
    fn cuts_blocks(&self) -> bool {
        self.execution.window_micros() <= LONGEST_WITH_CUT_BLOCKS_MICROS
    }

    fn block(&self, times: &Range<i64>) -> Result<Summary, ReadError> {
        let mut block = if self.cuts_blocks() {
            self.execution.new_sum()
        } else {
            self.plan.new_sum(times.end - times.start)
        };
        self.execution.add_all(&self.periods, times, &mut block)?;
        let is_short = self.execution.window_micros() <= SHORT_WINDOW_MICROS;
        if self.cuts_blocks() && block.len() > if is_short { WHOLE_BLOCK_KEYS } else { WHOLE_LONG_BLOCK_KEYS }
        {
            block.cut(block.entries().filter(|entry| entry.upper > RARE).count());
        }
        Ok(block.summary())
    }

    fn add_block(&self, times: Range<i64>, sum: &mut Sum) -> Result<(), ReadError> {
        let add_up = || self.block(&times);
        // A server learns each of hundreds of baselines once an hour, and has no room for their blocks.
        if !self.layout.is_sliding {
            return Ok(sum.add_summary(&add_up()?)?);
        }
        let made_from = digest(|hash| self.periods.hash_counts(&times, hash));
        // Uncut blocks are large, so each takes the place of the last that was as long.
        let slot = if self.cuts_blocks() {
            Slot::Block { start: times.start }
        } else {
            Slot::Blocks { micros: times.end - times.start }
        };
        let block = self.execution.cached(slot, made_from, add_up)?;
        Ok(sum.add_summary(&block)?)
    }

    /// The whole days within these times are one block, if windows of other hours can share it.
    fn add_with_days(&self, times: Range<i64>, sum: &mut Sum) -> Result<(), ReadError> {
        let days = whole_buckets(times.clone(), DAY);
        if days.end - days.start <= DAY || days == times || DAY % self.layout.period_micros != 0 {
            return self.execution.add_all(&self.periods, &times, sum);
        }
        self.add_block(days.clone(), sum)?;
        self.execution.add_all(&self.periods, &(times.start..days.start), sum)?;
        self.execution.add_all(&self.periods, &(days.end..times.end), sum)
    }
}

impl<S: SummarySource> Past for ScopePast<'_, S> {
    type Error = ReadError;

    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64> {
        let (parts, bucket_micros) = if is_fine {
            (&self.fine, self.layout.fine_micros)
        } else {
            (&self.periods, self.layout.period_micros)
        };
        let times = whole_buckets(times, bucket_micros);
        parts
            .busy
            .get(parts.busy.partition_point(|&start| start < times.start))
            .copied()
            .filter(|&start| start < times.end)
    }

    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), ReadError> {
        if is_fine {
            return self.execution.add_all(&self.fine, &whole_buckets(times, self.layout.fine_micros), sum);
        }
        if !self.cuts_blocks() {
            return self.add_with_days(times, sum);
        }
        let block_micros = BLOCK_PERIODS * self.layout.period_micros;
        let mut start = times.start;
        while start < times.end {
            let end = times.end.min(round_down(start, block_micros) + block_micros);
            if end - start == block_micros {
                self.add_block(start..end, sum)?;
            } else {
                self.execution.add_all(&self.periods, &(start..end), sum)?;
            }
            start = end;
        }
        Ok(())
    }

    fn count(
        &mut self,
        bucket: Range<i64>,
        is_fine: bool,
        keys: &[&[u8]],
    ) -> Result<(u64, Vec<u64>), ReadError> {
        let counts =
            self.execution.count_keys(if is_fine { &self.fine } else { &self.periods }, &bucket, keys)?;
        Ok((counts.total, counts.bounds.iter().map(|bounds| bounds.lower).collect()))
    }

    fn days_before(&self, start: i64, micros: i64) -> i64 {
        self.execution.source.days_before(start, micros)
    }
}

impl Layout {
    /// What a whole stream's baseline keeps in the default memory, so that every source learns the same one.
    pub const BASELINE_ITEMS: usize = 32_768;

    /// What a baseline for this window looks at.
    pub fn plan(&self, window: Range<i64>, sum_bytes: usize) -> Plan {
        let micros = window.end - window.start;
        let has_latest = (Plan::LATEST_MICROS + 1..=Plan::LONGEST_WITH_LATEST_MICROS).contains(&micros)
            && Plan::LATEST_MICROS % self.bucket_micros == 0;
        Plan {
            latest: has_latest.then_some(window.end - Plan::LATEST_MICROS..window.end),
            window,
            period_micros: self.period_micros,
            fine_micros: self.fine_micros,
            is_weighted: self.is_weighted,
            items: self.baseline_items.clone(),
            sum_bytes,
        }
    }
}

impl<S: SummarySource> Execution<'_, S> {
    /// `None` while a stream on the event clock has no events.
    pub fn plan(&self) -> Option<(Plan, &Layout)> {
        let layout = self.snapshot.layout.as_ref()?;
        Some((layout.plan(self.window(), self.executor.sum_bytes), layout))
    }

    pub fn baseline(&self) -> Result<Arc<Baseline>, ReadError> {
        let Some((plan, layout)) = self.plan() else { return Ok(Arc::default()) };
        let [coarse, fine] = plan.reach();
        let periods = self.parts(layout.period_micros, coarse)?;
        let mut past = ScopePast { execution: self, layout, plan: &plan, periods, fine: Parts::default() };
        let is_young = plan.is_young(&past);
        if is_young {
            past.fine = self.parts(layout.fine_micros, fine.clone())?;
        }
        let made_from = digest(|hash| {
            (plan.periods(), plan.window.end - plan.window.start, plan.is_weighted, is_young.then_some(fine))
                .hash(hash);
            for parts in [&past.periods, &past.fine] {
                parts.busy.hash(hash);
                parts.hash_past(&ALL_TIME, hash);
            }
        });
        self.cached(Slot::Baseline, made_from, || {
            let noise = self.noise_of_periods(&plan, &mut past)?;
            if let Some(times) = plan.noise_minutes().filter(|_| !is_young) {
                past.fine = self.parts(layout.fine_micros, times)?;
            }
            Baseline::learn(&plan, &mut past, noise)
        })
    }

    fn noise_of_periods(&self, plan: &Plan, past: &mut ScopePast<'_, S>) -> Result<Option<Noise>, ReadError> {
        let times = plan.noise_periods(past);
        let made_from = digest(|hash| {
            (&times, plan.is_weighted).hash(hash);
            past.periods.hash_past(&times, hash);
        });
        Ok(*self.cached(Slot::Noise, made_from, || Baseline::noise_of_periods(plan, past))?)
    }
}
