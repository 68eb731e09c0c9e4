//! What is usual for each item, learnt from the counts of the past.
//!
//! It looks at three *stretches*: the last week, the same hours on earlier days, and the same hours in earlier
//! weeks. An item's *odds* in one are its count against that of everything else. What is expected of it now is
//! its highest odds times the traffic of everything else now, so that neither a busy evening nor its own burst
//! moves it. All counts are upper bounds, so that sketch error cannot invent a trend.

use std::ops::Range;

use hashbrown::HashMap;
use heyday_core::{Error, Sum, round_down};
use xxhash_rust::xxh3::xxh3_64;

use crate::{DAY, HOUR, MINUTE, Rules, WEEK};

/// Traffic is taken to be this much more in each window, so that a few events do not scale anything.
const STEADYING_EVENTS: f64 = 30.0;
/// An item that is this many times as common at some hour has a habit, such as a weekly show.
const HABIT: f64 = 4.0;
/// Until there are two hours of the past, its minutes are used.
const YOUTH: i64 = 2 * HOUR;
/// With no past at all, the end of a window is held against its start, if that is this long.
const LEAST_START: i64 = 15 * MINUTE;
/// Rarer items than this share one figure, unless there is room for them.
const KEPT_PER_HOUR: f64 = 30.0;

/// One scope's counts before now.
pub trait Past {
    type Error: From<Error>;

    /// The start of the first bucket in these times with any traffic. With `is_fine`, the times may be any of
    /// a window's own buckets; otherwise they are whole periods.
    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64>;
    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), Self::Error>;

    /// The start of the period that had this one's time of day, whole days before it.
    fn days_before(&self, start: i64, micros: i64) -> i64 {
        start - micros
    }
}

/// The window that a baseline is for, and the room that there is for it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub window: Range<i64>,
    /// The window's last few minutes, if they are scored too.
    pub latest: Option<Range<i64>>,
    /// The length of the past's buckets.
    pub period_micros: i64,
    /// How many items are kept however rare they are, and how many at most.
    pub items: Range<usize>,
    pub sum_bytes: usize,
}

impl Plan {
    pub const LATEST_MICROS: i64 = 5 * MINUTE;
    /// A small burst that has just begun shows in these before it does in the five.
    pub const NEWEST_MICROS: i64 = 2 * MINUTE;
    /// A longer window is not about the last five minutes.
    pub const LONGEST_WITH_LATEST_MICROS: i64 = 2 * HOUR;

    fn micros(&self) -> i64 {
        self.window.end - self.window.start
    }

    /// The whole periods that the window touches. A baseline that is not young serves while they stay the same.
    pub fn periods(&self) -> Range<i64> {
        let last = round_down(self.window.end - 1, self.period_micros);
        round_down(self.window.start, self.period_micros)..last + self.period_micros
    }

    /// All that it looks at in whole periods, and in the window's own buckets.
    pub fn reach(&self) -> [Range<i64>; 2] {
        let start = self.periods().start;
        let fine_end = self.latest.as_ref().map_or(self.window.start, |latest| latest.start);
        let longest = self.whole_periods((4 * WEEK).max(self.micros()));
        [start - longest..start, self.window.start - YOUTH..fine_end]
    }

    pub fn last_week(&self) -> Range<i64> {
        self.periods().start - self.whole_periods(WEEK.max(self.micros()))..self.periods().start
    }

    /// Whether the past is so short that its fine buckets are used. Such a baseline serves just this window.
    pub fn is_young(&self, past: &impl Past) -> bool {
        let before_youth = self.last_week().start..self.periods().start - YOUTH + self.period_micros;
        let is_short = self.micros() <= YOUTH && self.period_micros <= HOUR;
        is_short && past.first_traffic(before_youth, false).is_none()
    }

    fn whole_periods(&self, micros: i64) -> i64 {
        (micros + self.period_micros - 1) / self.period_micros * self.period_micros
    }

    /// Cuts a sum of about this length by rate, within the room for items.
    pub fn cut(&self, sum: &mut Sum, micros: i64) {
        // The floor of many parts may reach this rate by itself, which would keep every key.
        let least = ((KEPT_PER_HOUR * micros as f64 / HOUR as f64) as u64).max(sum.floor() + 2);
        let common = sum.entries().filter(|entry| entry.upper >= least).count();
        sum.cut(common.clamp(self.items.start, self.items.end));
    }
}

/// An item's figures for one window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usual {
    odds: f32,
    /// An hour's count, if that is a habit and so may come all at once.
    lump: f32,
    /// The last week's mean.
    pub mean: f32,
    /// The mean at this hour of the week, or failing that of the day. Zero if the item was not seen then.
    pub at_this_hour: f32,
}

impl Usual {
    fn add(self, other: Self) -> Self {
        Self {
            odds: self.odds + other.odds,
            lump: self.lump + other.lump,
            mean: self.mean + other.mean,
            at_this_hour: self.at_this_hour + other.at_this_hour,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stretch {
    LastWeek,
    EarlierDays,
    EarlierWeeks,
}

#[derive(Default)]
pub struct Baseline {
    /// In order of the items' hashes.
    items: Vec<(u64, Usual)>,
    /// For any other item.
    rare: Usual,
    pub(crate) window_micros: i64,
    pub(crate) period_micros: i64,
    /// Whether it has less than a week to go on.
    pub is_thin: bool,
    /// Whether it was learnt from the window's own start or from nothing, and so says nothing about the whole window.
    pub(crate) is_of_window: bool,
}

/// A baseline that is being learnt.
struct Learning<'a> {
    plan: &'a Plan,
    /// With each item's odds in the last week.
    items: HashMap<u64, (Usual, f32)>,
    rare: (Usual, f32),
}

impl Baseline {
    pub fn learn<P: Past>(plan: &Plan, past: &mut P) -> Result<Self, P::Error> {
        let periods = plan.periods();
        let window_micros = plan.micros();
        let mut baseline = Self { window_micros, period_micros: plan.period_micros, ..Self::default() };
        let mut learning = Learning { plan, items: HashMap::new(), rare: Default::default() };
        let mut recent = plan.last_week();
        let is_young = plan.is_young(past);
        let mut micros = busy_micros(past, &recent, plan.whole_periods(window_micros));
        if is_young {
            let before = plan.window.start - YOUTH..plan.window.start;
            let start = plan.latest.as_ref().map(|latest| plan.window.start..latest.start);
            let lasted = |times: &Range<i64>| {
                past.first_traffic(times.clone(), true).map_or(0, |first| times.end - first)
            };
            baseline.is_of_window =
                lasted(&before) == 0 && start.as_ref().is_some_and(|start| lasted(start) >= LEAST_START);
            recent = start.filter(|_| baseline.is_of_window).unwrap_or(before);
            micros = lasted(&recent);
        }
        if micros > 0 {
            let mut sum = Sum::new(plan.sum_bytes);
            past.add(recent, is_young, &mut sum)?;
            learning.add(Stretch::LastWeek, sum, micros, 1.0);
        }

        // A short window lies across periods, and a habit in any of them may fall within it.
        let step = if window_micros <= YOUTH { plan.period_micros } else { periods.end - periods.start };
        let slots = Vec::from_iter((periods.start..periods.end).step_by(step as usize));
        let mut finest = Stretch::LastWeek;
        for (stretch, cycle, times) in [(Stretch::EarlierDays, DAY, 7), (Stretch::EarlierWeeks, WEEK, 4)] {
            if cycle % plan.period_micros != 0 || step >= cycle {
                continue;
            }
            let has_traffic = |times: &Range<i64>| past.first_traffic(times.clone(), false).is_some();
            let repeats = |&slot: &i64| {
                let starts = (1..=times).map(|back| past.days_before(slot, back * cycle));
                let earlier = starts.map(|start| start..start + step);
                Vec::from_iter(earlier.filter(|times| times.end <= periods.start && has_traffic(times)))
            };
            let found = Vec::from_iter(slots.iter().map(repeats).filter(|repeats| !repeats.is_empty()));
            if !found.is_empty() {
                for (usual, _) in learning.items.values_mut() {
                    usual.at_this_hour = 0.0;
                }
                finest = stretch;
            }
            for repeats in &found {
                let mut sum = Sum::new(plan.sum_bytes);
                for times in repeats {
                    past.add(times.clone(), false, &mut sum)?;
                }
                learning.add(stretch, sum, repeats.len() as i64 * step, 1.0 / found.len() as f64);
            }
        }
        // A long window that holds all there ever was has nothing to rise against.
        baseline.is_of_window |= window_micros > YOUTH && micros == 0 && finest == Stretch::LastWeek;
        let week_ago = plan.reach()[0].start..periods.start - WEEK + plan.period_micros;
        baseline.is_thin = finest < Stretch::EarlierWeeks && past.first_traffic(week_ago, false).is_none();
        (baseline.items, baseline.rare) = learning.finish();
        Ok(baseline)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.items[..])
    }

    /// The sum for an item and its aliases.
    pub(crate) fn usual(&self, key: &[u8], rules: &Rules) -> Usual {
        let find = |item: &[u8]| {
            let hash = xxh3_64(item);
            self.items.binary_search_by_key(&hash, |&(hash, _)| hash).map_or(self.rare, |at| self.items[at].1)
        };
        rules.members(key).map(find).fold(Usual::default(), Usual::add)
    }

    /// What is expected in a time of this length, in which everything else had a count of `others`.
    pub(crate) fn expected(&self, usual: Usual, others: u64, micros: i64) -> f64 {
        let steadying = STEADYING_EVENTS * micros as f64 / self.window_micros as f64;
        let lump = if micros < self.period_micros { usual.lump } else { 0.0 };
        f64::from(usual.odds) * (others as f64 + steadying) + f64::from(lump)
    }
}

/// How much of a stretch had traffic, in whole chunks, so that a time without records does not pass for a
/// quiet one. The oldest chunk counts from its first traffic.
fn busy_micros(past: &impl Past, times: &Range<i64>, chunk: i64) -> i64 {
    let ends = (0..).map(|back| times.end - back * chunk).take_while(|&end| end > times.start);
    let mut micros = 0;
    let mut unused = 0;
    for end in ends {
        let start = (end - chunk).max(times.start);
        if let Some(first) = past.first_traffic(start..end, false) {
            micros += end - start;
            unused = (first - start).min((end - start) / 4 * 3);
        }
    }
    micros - unused
}

impl Learning<'_> {
    /// Takes in a stretch of this length. `share` is its part in the mean at this hour.
    fn add(&mut self, stretch: Stretch, mut sum: Sum, micros: i64, share: f64) {
        self.plan.cut(&mut sum, micros);
        let windows = micros as f64 / self.plan.micros() as f64;
        let total = sum.total() as f64;
        let windows_per_period = self.plan.period_micros as f64 / self.plan.micros() as f64;
        let learn = |(usual, last_week): &mut (Usual, f32), count: u64, is_seen: bool| {
            let count = count as f64;
            let mean = count / windows;
            let others = (total - count).max(0.0) / windows + STEADYING_EVENTS;
            // The past is a sample too, so one standard error is added, and one event that it may have missed.
            let odds = (count + count.sqrt() + 1.0) / windows / others;
            usual.odds = usual.odds.max(odds as f32);
            usual.at_this_hour += if is_seen { (mean * share) as f32 } else { 0.0 };
            if stretch == Stretch::LastWeek {
                usual.mean = mean as f32;
                *last_week = odds as f32;
            } else if mean >= HABIT * f64::from(*last_week) * others {
                usual.lump = usual.lump.max((mean * windows_per_period) as f32);
            }
        };
        self.items.reserve(sum.len().saturating_sub(self.items.len()));
        let unknown = self.rare;
        learn(&mut self.rare, sum.floor(), false);
        for entry in sum.entries() {
            learn(self.items.entry(xxh3_64(entry.key)).or_insert(unknown), entry.upper, true);
        }
    }

    fn finish(self) -> (Vec<(u64, Usual)>, Usual) {
        let rare = self.rare.0;
        // An item that a stretch did not list may have had its floor there.
        let with_floors = |usual: Usual| Usual { odds: usual.odds.max(rare.odds), ..usual };
        let mut items =
            Vec::from_iter(self.items.into_iter().map(|(hash, (usual, _))| (hash, with_floors(usual))));
        items.sort_unstable_by_key(|&(hash, _)| hash);
        (items, rare)
    }
}
