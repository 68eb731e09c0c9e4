//! What is usual for each item, learnt from the counts of the past.
//!
//! It looks at three *stretches*: the last week, the same hours on earlier days, and the same hours in earlier
//! weeks. An item's *odds* in one are its count against that of everything else. What is expected of it now is
//! its highest odds times the traffic of everything else now, so that neither a busy evening nor its own burst
//! moves it. All counts are upper bounds, so that sketch error cannot invent a trend.
//!
//! The same past gives the [`Noise`] of each length of time that is tested: how far counts stray from that by chance.

mod panel;
mod plan;
mod traffic;

use std::ops::Range;

use hashbrown::HashMap;
use heyday_core::Sum;
use heyday_sketch::Summary;
use xxhash_rust::xxh3::xxh3_64;

use self::panel::Panel;
use self::plan::YOUTH;
use self::traffic::Mix;
use crate::{DAY, MINUTE, Noise, Rules, WEEK};

pub use self::plan::{Past, Plan};
pub(crate) use self::traffic::Traffic;

/// Traffic is taken to be so many events more in each window, so that a few do not scale anything.
const STEADYING_EVENTS: f64 = 30.0;
/// An item that is this many times as common at some hour has a habit, such as a weekly show.
const HABIT: f64 = 4.0;
/// With less than this before a window, its last minutes are held against all that came before them.
const LEAST_BEFORE: i64 = 10 * MINUTE;
/// With less than this, nothing is known to be usual, and so nothing rises.
const LEAST_PAST: i64 = 3 * MINUTE;
/// With less than this multiple of the tested traffic, the sampling error of the past exceeds the margin in its odds.
const ENOUGH_PAST: f64 = 3.0;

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

/// The noise of each length of time that is tested.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Noises {
    pub window: Noise,
    pub latest: Noise,
    pub newest: Noise,
}

#[derive(Default)]
pub struct Baseline {
    /// In order of the items' hashes.
    items: Vec<(u64, Usual)>,
    /// For any other item.
    rare: Usual,
    mix: Mix,
    /// The count of all items in a microsecond.
    usual_rate: f64,
    /// The count of all items in the largest stretch, with the steadying events.
    sample_total: f64,
    pub(crate) noises: Noises,
    pub(crate) window_micros: i64,
    pub(crate) period_micros: i64,
    /// Whether it has less than a week to go on.
    pub is_thin: bool,
    /// Whether it has enough of a past for anything to rise against.
    pub(crate) has_past: bool,
    /// Whether that past includes the window's own start, and so says nothing about the whole window.
    pub(crate) is_of_window: bool,
}

/// A baseline that is being learnt.
struct Learning<'a> {
    plan: &'a Plan,
    mix: &'a Mix,
    usual_rate: f64,
    dispersion: f64,
    sample_total: f64,
    /// With each item's odds in the last week.
    items: HashMap<u64, (Usual, f32)>,
    rare: (Usual, f32),
}

/// The stretch that leads up to the window: the last week, or a young stream's last minutes.
struct Recent {
    times: Range<i64>,
    /// How much of it had traffic.
    micros: i64,
    is_fine: bool,
}

impl Recent {
    fn of(plan: &Plan, past: &impl Past) -> Self {
        if !plan.is_young(past) {
            let times = plan.last_week();
            let micros = busy_micros(past, &times, plan.whole_periods(plan.micros()));
            return Self { times, micros, is_fine: false };
        }
        let lasted =
            |times: &Range<i64>| past.first_traffic(times.clone(), true).map_or(0, |first| times.end - first);
        let mut times = plan.window.start - YOUTH..plan.window.start;
        if let Some(latest) = &plan.latest
            && lasted(&times) < LEAST_BEFORE.min(plan.micros())
        {
            times.end = latest.start;
        }
        let micros = Some(lasted(&times)).filter(|&micros| micros >= LEAST_PAST).unwrap_or(0);
        Self { times, micros, is_fine: true }
    }
}

fn sum_of<P: Past>(plan: &Plan, past: &mut P, times: &[Range<i64>], is_fine: bool) -> Result<Sum, P::Error> {
    let mut sum = plan.new_sum(times.iter().map(|times| times.end - times.start).sum());
    for times in times {
        past.add(times.clone(), is_fine, &mut sum)?;
    }
    Ok(sum)
}

impl Noises {
    /// `of_periods` is the noise of whole periods. `None` if there is nothing to fit to.
    fn new(plan: &Plan, of_periods: Option<Noise>, minutes: Option<&Panel>) -> Option<Self> {
        let at = |micros: i64| {
            let is_shorter = of_periods.is_none() || micros < plan.period_micros;
            match (minutes.filter(|_| is_shorter).and_then(|panel| panel.noise(micros)), of_periods) {
                (Some(own), Some(longer)) => Some(own.within(longer)),
                (own, longer) => own.or(longer),
            }
        };
        Some(Self {
            window: at(plan.micros())?,
            latest: at(Plan::LATEST_MICROS)?,
            newest: at(Plan::NEWEST_MICROS)?,
        })
    }
}

impl Baseline {
    /// The noise of the window's length, or of one period if that is longer, in [`Plan::noise_periods`]. It takes long
    /// and changes seldom, so a caller may keep it for [`learn`](Self::learn).
    pub fn noise_of_periods<P: Past>(plan: &Plan, past: &mut P) -> Result<Option<Noise>, P::Error> {
        let times = plan.noise_periods(past);
        let sum = sum_of(plan, past, std::slice::from_ref(&times), false)?;
        Ok(Panel::read(plan, past, &sum, times, false)?.noise(plan.micros()))
    }

    pub fn learn<P: Past>(
        plan: &Plan,
        past: &mut P,
        noise_of_periods: Option<Noise>,
    ) -> Result<Self, P::Error> {
        let recent = Recent::of(plan, past);
        let mut sum = plan.new_sum(recent.micros);
        if recent.micros > 0 {
            past.add(recent.times.clone(), recent.is_fine, &mut sum)?;
        }
        let minutes = match plan.noise_minutes() {
            Some(_) if recent.is_fine => Some(Panel::read(plan, past, &sum, plan.reach()[1].clone(), true)?),
            Some(times) => {
                let sum = sum_of(plan, past, std::slice::from_ref(&times), true)?;
                Some(Panel::read(plan, past, &sum, times, true)?)
            }
            None => None,
        };
        let noises = Noises::new(plan, noise_of_periods, minutes.as_ref());

        let mix = Mix::of(&sum);
        let usual_rate = sum.total() as f64 / recent.micros.max(1) as f64;
        let dispersion = noises.unwrap_or_default().window.dispersion;
        let mut learning = Learning {
            plan,
            mix: &mix,
            usual_rate,
            dispersion,
            sample_total: 0.0,
            items: HashMap::new(),
            rare: Default::default(),
        };
        if recent.micros > 0 {
            learning.add(Stretch::LastWeek, sum, recent.micros, 1.0);
        }
        let finest = learning.add_habits(past)?;
        let sample_total = learning.sample_total;
        let (items, rare) = learning.finish();
        let week_ago = plan.reach()[0].start..plan.periods().start - WEEK + plan.period_micros;
        Ok(Self {
            items,
            rare,
            mix,
            usual_rate,
            sample_total,
            noises: noises.unwrap_or_default(),
            window_micros: plan.micros(),
            period_micros: plan.period_micros,
            is_thin: finest < Stretch::EarlierWeeks && past.first_traffic(week_ago, false).is_none(),
            // Without its noise, a weighted count could be any number of events.
            has_past: (recent.micros > 0 || finest > Stretch::LastWeek)
                && (noises.is_some() || !plan.is_weighted),
            is_of_window: recent.times.end > plan.window.start,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.items[..]) + self.mix.memory_bytes()
    }

    /// The sum for an item and its aliases.
    pub(crate) fn usual(&self, key: &[u8], rules: &Rules) -> Usual {
        let find = |item: &[u8]| {
            let hash = xxh3_64(item);
            self.items.binary_search_by_key(&hash, |&(hash, _)| hash).map_or(self.rare, |at| self.items[at].1)
        };
        rules.members(key).map(find).fold(Usual::default(), Usual::add)
    }

    pub(crate) fn traffic(&self, counts: &Summary, micros: i64) -> Traffic {
        let of_leaders = self.mix.keys().map(|key| counts.get(key).lower);
        self.mix.traffic(
            counts.total(),
            self.usual_rate * micros as f64,
            of_leaders,
            self.noises.window.dispersion,
        )
    }

    /// Above 1, the past is so many times too small a sample for this traffic, as after a start or a gap.
    pub(crate) fn shortfall(&self, traffic: &Traffic) -> f64 {
        ENOUGH_PAST * traffic.others(0, 0) / self.sample_total.max(1.0)
    }

    /// What is expected in a time of this length, in which everything else had a count of `others`.
    pub(crate) fn expected(&self, usual: Usual, others: f64, micros: i64) -> f64 {
        let steadying =
            STEADYING_EVENTS * self.noises.window.dispersion * micros as f64 / self.window_micros as f64;
        let lump = if micros < self.period_micros { usual.lump } else { 0.0 };
        f64::from(usual.odds) * (others + steadying) + f64::from(lump)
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
    /// Takes in the same hours of earlier days and weeks. Returns the last stretch that had any traffic.
    fn add_habits<P: Past>(&mut self, past: &mut P) -> Result<Stretch, P::Error> {
        let plan = self.plan;
        let periods = plan.periods();
        // A short window lies across periods, and a habit in any of them may fall within it.
        let step = if plan.micros() <= YOUTH { plan.period_micros } else { periods.end - periods.start };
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
                for (usual, _) in self.items.values_mut() {
                    usual.at_this_hour = 0.0;
                }
                finest = stretch;
            }
            for repeats in &found {
                let sum = sum_of(plan, past, repeats, false)?;
                self.add(stretch, sum, repeats.len() as i64 * step, 1.0 / found.len() as f64);
            }
        }
        Ok(finest)
    }

    /// Takes in a stretch of this length. `share` is its part in the mean at this hour.
    fn add(&mut self, stretch: Stretch, mut sum: Sum, micros: i64, share: f64) {
        let of_leaders = self.mix.keys().map(|key| sum.get(key).lower);
        let traffic =
            self.mix.traffic(sum.total(), self.usual_rate * micros as f64, of_leaders, self.dispersion);
        self.plan.cut(&mut sum, micros);
        let windows = micros as f64 / self.plan.micros() as f64;
        let windows_per_period = self.plan.period_micros as f64 / self.plan.micros() as f64;
        let dispersion = self.dispersion;
        self.sample_total =
            self.sample_total.max(sum.total() as f64 + STEADYING_EVENTS * dispersion * windows);
        let learn = |(usual, last_week): &mut (Usual, f32), hash: Option<u64>, count: u64| {
            let others = traffic.others(hash.unwrap_or(0), count) / windows + STEADYING_EVENTS * dispersion;
            let count = count as f64;
            let mean = count / windows;
            // The past is a sample too, so one standard error is added, and one event that it may have missed.
            let odds = (count + (count * dispersion).sqrt() + dispersion) / windows / others;
            usual.odds = usual.odds.max(odds as f32);
            usual.at_this_hour += if hash.is_some() { (mean * share) as f32 } else { 0.0 };
            if stretch == Stretch::LastWeek {
                usual.mean = mean as f32;
                *last_week = odds as f32;
            } else if mean >= HABIT * f64::from(*last_week) * others {
                usual.lump = usual.lump.max((mean * windows_per_period) as f32);
            }
        };
        self.items.reserve(sum.len().saturating_sub(self.items.len()));
        let unknown = self.rare;
        learn(&mut self.rare, None, sum.floor());
        for entry in sum.entries() {
            let hash = xxh3_64(entry.key);
            learn(self.items.entry(hash).or_insert(unknown), Some(hash), entry.upper);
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
