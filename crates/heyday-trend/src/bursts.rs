//! Which of a window's items are significantly above their baseline, and by how much.

use heyday_sketch::{Bounds, Summary};
use serde::{Deserialize, Serialize};

use crate::{Baseline, DAY, Life, Plan, Rules};

/// At least this much is expected, so that nothing is infinitely surprising.
pub(crate) const PRIOR: f64 = 1.0;
/// However sure it is, a smaller rise is not a trend.
pub(crate) const LEAST_RISE: f64 = 1.5;
pub(crate) const LEAST_SURPRISE: f64 = 6.0;
const SMOOTHING: f64 = 5.0;
/// A burst is a state with this many times the usual rate.
const BURST_RATE: f64 = 3.0;
/// A window with less than this is a tiny site's.
pub(crate) const TINY_TOTAL: u64 = 1_000;
/// Candidates for each row, since many turn out to be parts of others.
const SPARE: usize = 4;
const LEAST_CANDIDATES: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Formula {
    #[default]
    Surprise,
    Ratio,
    Velocity,
    LogVelocity,
    Burst,
}

impl Formula {
    pub const NAMES: &[(&str, Self)] = &[
        ("surprise", Self::Surprise),
        ("ratio", Self::Ratio),
        ("velocity", Self::Velocity),
        ("log-velocity", Self::LogVelocity),
        ("burst", Self::Burst),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(its, _)| *its == name).map(|&(_, formula)| formula)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// What a count must bring to pass the bar. Kleinberg's burst detector weighs just one higher rate against the
    /// usual one, and the bar is its cost of changing state.
    fn evidence(self, count: f64, expected: f64) -> f64 {
        match self {
            Self::Burst => count * BURST_RATE.ln() - (BURST_RATE - 1.0) * expected,
            _ => surprise(count, expected),
        }
    }
}

/// The label of what is listed although it is not rising.
pub const POPULAR: &str = "popular";
pub const VIRAL: &str = "viral";

/// An estimate is shown with three decimals.
pub fn rounded(figure: f64) -> f64 {
    // Adding 0 turns -0 into 0.
    (figure * 1e3).round() / 1e3 + 0.0
}

pub fn label(velocity: f64) -> &'static str {
    match rounded(velocity) {
        ..=3.0 => "rising",
        ..=10.0 => "trending",
        _ => VIRAL,
    }
}

/// The log-likelihood ratio of a Poisson count against what was expected.
pub(crate) fn surprise(count: f64, expected: f64) -> f64 {
    if count > expected { count * (count / expected).ln() - (count - expected) } else { 0.0 }
}

/// Any item could be lucky in any of a day's windows, but for the long tail that comes once or twice. Luck alone
/// passes this bar less than once a day.
pub(crate) fn least_surprise(window: &Summary, micros: i64) -> f64 {
    let items = window.iter().filter(|entry| entry.lower > 2).count();
    let chances = items as f64 * (DAY as f64 / micros as f64).max(1.0);
    chances.ln().max(LEAST_SURPRISE)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub key: Box<[u8]>,
    pub lower: u64,
    pub upper: u64,
    pub score: f64,
    /// The usual count in this window at this hour of the week.
    pub baseline: f64,
    /// Whether that is its own, and no stand-in.
    pub has_baseline: bool,
    pub velocity: f64,
    /// The item's usual count divided by that of all other items.
    pub odds: f64,
    /// How far its count is above what was expected, and the share of it that this is.
    pub excess: f64,
    pub excess_share: f64,
    /// Only for what is rising, once its [`Trajectory`](crate::Trajectory) has been traced.
    pub life: Option<Life>,
}

/// One scope's counts now, with aliases already joined.
#[derive(Clone, Copy)]
pub struct WindowCounts<'a> {
    pub window: &'a Summary,
    /// Those of the window's last five minutes, and of its last two.
    pub latest: Option<&'a Summary>,
    pub newest: Option<&'a Summary>,
}

/// What the counts say, before the samples of posts are looked at.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bursts {
    pub(crate) total: u64,
    pub(crate) is_learning: bool,
    /// By falling score, ties by key.
    pub(crate) candidates: Vec<Candidate>,
    /// For a new or tiny site, its most frequent items.
    pub(crate) leaders: Vec<Candidate>,
    /// The mean count of the items that have no baseline and are not rising.
    pub(crate) usual_for_new: f64,
}

impl Baseline {
    /// An item's figures whether or not it is rising. It has no score.
    pub fn describe(&self, key: &[u8], bounds: Bounds, usual_for_new: f64, rules: &Rules) -> Candidate {
        let Bounds { lower, upper } = bounds;
        let usual = self.usual(key, rules);
        let baseline = match f64::from(usual.at_this_hour) {
            0.0 => usual_for_new.max(usual.mean.into()),
            known => known,
        };
        let velocity = lower as f64 / baseline.max(1.0);
        let has_baseline = usual.at_this_hour > 0.0;
        Candidate { key: key.into(), lower, upper, baseline, has_baseline, velocity, ..Candidate::default() }
    }
}

/// For a list of up to `len` rows.
pub fn detect_bursts(
    counts: WindowCounts<'_>,
    baseline: &Baseline,
    formula: Formula,
    rules: &Rules,
    len: usize,
) -> Bursts {
    let looks = [
        ((!baseline.is_of_window).then_some(counts.window), baseline.window_micros),
        (counts.latest, Plan::LATEST_MICROS),
        (counts.newest, Plan::NEWEST_MICROS),
    ];
    // Each rising key with its evidence, count, what was expected, and the traffic of the others.
    let mut rising: Vec<(&[u8], [f64; 4])> = Vec::new();
    for (summary, micros) in looks.into_iter().filter_map(|(summary, micros)| Some((summary?, micros))) {
        let least = least_surprise(summary, micros);
        for entry in summary.iter().filter(|entry| surprise(entry.lower as f64, PRIOR) >= least) {
            let count = entry.lower as f64;
            let others = summary.total() - entry.lower;
            let expected = baseline.expected(baseline.usual(entry.key, rules), others, micros).max(PRIOR);
            let evidence = formula.evidence(count, expected);
            if count >= LEAST_RISE * expected && evidence >= least {
                rising.push((entry.key, [evidence, count, expected, others as f64]));
            }
        }
    }
    rising.sort_unstable_by(|a, b| a.0.cmp(b.0).then(b.1[0].total_cmp(&a.1[0])));
    rising.dedup_by_key(|&mut (key, _)| key);

    let is_rising = |key: &[u8]| rising.binary_search_by_key(&key, |&(key, _)| key).is_ok();
    let sample = counts.window.iter().step_by(counts.window.len() / 1_000 + 1);
    let new =
        sample.filter(|entry| !is_rising(entry.key) && baseline.usual(entry.key, rules).at_this_hour == 0.0);
    let (sum, sampled) = new.fold((0.0, 0.0), |(sum, len), entry| (sum + entry.lower as f64, len + 1.0));
    let usual_for_new = if sampled > 0.0 { sum / sampled } else { 1.0 };

    let candidate = |&(key, [evidence, count, expected, others]): &(&[u8], [f64; 4])| {
        let bounds = counts.window.get(key);
        // The last minutes are cut less, so they may know more.
        let lower = bounds.lower.max(count as u64);
        let described = baseline.describe(key, Bounds { lower, ..bounds }, usual_for_new, rules);
        let score = match formula {
            Formula::Surprise | Formula::Burst => evidence,
            Formula::Ratio => lower as f64 / (f64::from(baseline.usual(key, rules).mean) + SMOOTHING),
            Formula::Velocity => lower as f64 * described.velocity,
            Formula::LogVelocity => (lower as f64).ln_1p() * described.velocity,
        };
        let odds = expected / (others + 1.0);
        let excess = count - expected;
        Candidate { score, odds, excess, excess_share: excess / count, ..described }
    };
    let mut candidates = Vec::from_iter(rising.iter().map(candidate));
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let room = len.saturating_mul(SPARE);
    candidates.truncate(room.max(LEAST_CANDIDATES));

    let total = counts.window.total();
    let is_learning = baseline.is_thin;
    let mut leaders = Vec::new();
    if is_learning || total < TINY_TOTAL {
        leaders = counts.window.top(room.min(LEAST_CANDIDATES).max(len)).entries;
    }
    let leaders = leaders.into_iter().filter(|entry| entry.lower > 0).map(|entry| {
        let figures = baseline.describe(entry.key, counts.window.get(entry.key), usual_for_new, rules);
        Candidate { score: entry.lower as f64, excess: entry.lower as f64, excess_share: 1.0, ..figures }
    });
    Bursts { total, is_learning, candidates, leaders: leaders.collect(), usual_for_new }
}

impl Bursts {
    pub fn candidates_mut(&mut self) -> &mut [Candidate] {
        &mut self.candidates
    }
}
