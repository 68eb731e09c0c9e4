//! Which of a window's items are significantly above their baseline, and by how much.

use std::cmp::Ordering;

use heyday_core::Unit;
use heyday_sketch::{Bounds, Summary};
use serde::{Deserialize, Serialize};

use crate::look::Look;
use crate::{Baseline, Life, Rise, Rules, WindowCounts};

const SMOOTHING: f64 = 5.0;
/// A burst is a state with this many times the usual rate.
const BURST_RATE: f64 = 3.0;
/// A window with less than this is a tiny site's.
pub(crate) const TINY_TOTAL: u64 = 1_000;
/// Candidates for each row, since many turn out to be parts of others.
const SPARE: usize = 4;
const LEAST_CANDIDATES: usize = 500;
const SAMPLED_ITEMS: usize = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Formula {
    #[default]
    Hot,
    Surprise,
    Ratio,
    Velocity,
    LogVelocity,
    Burst,
}

impl Formula {
    pub const NAMES: &[(&str, Self)] = &[
        ("hot", Self::Hot),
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
    /// What the plain count of all other items is multiplied by, to be rid of the largest ones' swings.
    pub traffic_scale: f64,
    /// How far its count is above what was expected, and the share of it that this is.
    pub excess: f64,
    pub excess_share: f64,
    /// Only for what is rising.
    pub rise: Option<Rise>,
    /// Only for what is rising, once its [`Trajectory`](crate::Trajectory) has been traced.
    pub life: Option<Life>,
}

impl Candidate {
    /// From a fraction of one. Bounds are rounded outwards.
    pub fn round_to_whole(&mut self, unit: Unit) {
        if unit == Unit::WHOLE {
            return;
        }
        self.baseline = unit.real(self.baseline);
        self.velocity = unit.real(self.lower as f64) / self.baseline.max(1.0);
        self.lower /= unit.per_one();
        self.upper = self.upper.div_ceil(unit.per_one());
        if let Some(life) = &mut self.life {
            life.peak_count /= unit.per_one();
        }
    }

    /// By falling score, ties by key.
    pub(crate) fn by_rank(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then_with(|| self.key.cmp(&other.key))
    }
}

/// What the counts say, before the samples of posts are looked at.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bursts {
    pub(crate) total: u64,
    pub(crate) is_learning: bool,
    pub(crate) formula: Formula,
    /// Whether any key has several words.
    pub(crate) has_phrases: bool,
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

/// An item that is significantly above its baseline, in the look that shows this best.
#[derive(Clone, Copy)]
struct Burst<'a> {
    key: &'a [u8],
    /// What the formula makes of that look.
    evidence: f64,
    rise: Rise,
    /// Its own count there.
    seen: u64,
    /// The plain count of all other items.
    others: f64,
    traffic_scale: f64,
}

/// A phrase is rarer than its words, so it may fall short where they do not. If most uses of a rising word are within
/// one, it rises with that word, so that the row can have the whole name. `bursts` are the look's, in order of their keys.
fn whole_phrases<'a>(look: &Look<'a>, bursts: &[Burst<'a>]) -> Vec<Burst<'a>> {
    let find = |key: &[u8]| Some(bursts[bursts.binary_search_by_key(&key, |burst| burst.key).ok()?]);
    let least = bursts.iter().map(|burst| burst.rise.count / 2.0).fold(f64::MAX, f64::min);
    let mut phrases = Vec::new();
    for entry in look.counts.iter().filter(|entry| entry.lower as f64 > least && entry.key.contains(&b' ')) {
        let words = entry.key.split(|&byte| byte == b' ').filter_map(find);
        let mut within = words.filter(|word| entry.lower as f64 > word.rise.count / 2.0);
        if find(entry.key).is_none()
            && let Some(word) = within.next()
        {
            phrases.push(Burst { key: entry.key, seen: entry.lower, ..word });
        }
    }
    phrases
}

/// In order of their keys.
fn significant<'a>(
    counts: WindowCounts<'a>,
    baseline: &Baseline,
    formula: Formula,
    rules: &Rules,
) -> Vec<Burst<'a>> {
    let mut rising = Vec::new();
    let looks = Look::all(counts, baseline);
    for look in looks.iter().flatten().filter(|look| look.is_tested) {
        let first = rising.len();
        for entry in look.counts.iter().filter(|entry| look.may_be_significant(entry.lower)) {
            let count = entry.lower as f64;
            let expected = look.expected(baseline, entry.key, entry.lower, rules);
            let Some(rise) = look.rise(count, expected) else { continue };
            let evidence = match formula {
                Formula::Hot => look.noise.evidence(count, expected),
                Formula::Burst => count * BURST_RATE.ln() - (BURST_RATE - 1.0) * expected,
                _ => surprise(count, expected),
            };
            // Kleinberg's detector weighs just one higher rate against the usual one. The bar is its cost of changing.
            if formula != Formula::Burst || evidence >= look.bar(count) * look.noise.dispersion {
                let others = (look.counts.total() - entry.lower) as f64;
                let traffic_scale = look.traffic_scale(entry.key, entry.lower);
                rising.push(Burst {
                    key: entry.key,
                    evidence,
                    rise,
                    seen: entry.lower,
                    others,
                    traffic_scale,
                });
            }
        }
        if counts.is_text {
            let phrases = whole_phrases(look, &rising[first..]);
            rising.extend(phrases);
        }
    }
    rising.sort_unstable_by(|a, b| a.key.cmp(b.key).then(b.evidence.total_cmp(&a.evidence)));
    rising.dedup_by_key(|burst| burst.key);
    rising
}

/// Of the items that are new, from a sample of them.
fn mean_count(window: &Summary, is_new: impl Fn(&[u8]) -> bool) -> f64 {
    let step = window.len() / SAMPLED_ITEMS + 1;
    let mut sampled = 0.0;
    // Under a floor of 1, each count that is not listed is an item that came once.
    if window.floor() == 1 {
        sampled = (window.total() - window.iter().map(|entry| entry.lower).sum::<u64>()) as f64 / step as f64;
    }
    let mut sum = sampled;
    for entry in window.iter().step_by(step).filter(|entry| is_new(entry.key)) {
        sum += entry.lower as f64;
        sampled += 1.0;
    }
    if sampled > 0.0 { sum / sampled } else { 1.0 }
}

/// For a list of up to `len` rows. With [`Formula::Hot`], the scores are a first guess until a
/// [`HotScore`](crate::HotScore) replaces them.
pub fn detect_bursts(
    counts: WindowCounts<'_>,
    baseline: &Baseline,
    formula: Formula,
    rules: &Rules,
    len: usize,
) -> Bursts {
    let rising = significant(counts, baseline, formula, rules);
    let is_rising = |key: &[u8]| rising.binary_search_by_key(&key, |burst| burst.key).is_ok();
    let is_new = |key: &[u8]| !is_rising(key) && baseline.usual(key, rules).at_this_hour == 0.0;
    let usual_for_new = mean_count(counts.window, is_new);

    let candidate = |&Burst { key, evidence, rise, seen, others, traffic_scale }: &Burst<'_>| {
        let Rise { count, expected, .. } = rise;
        let bounds = counts.window.get(key);
        // The last minutes are cut less, so they may know more.
        let lower = bounds.lower.max(seen);
        let described = baseline.describe(key, Bounds { lower, ..bounds }, usual_for_new, rules);
        let score = match formula {
            Formula::Hot | Formula::Surprise | Formula::Burst => evidence,
            Formula::Ratio => lower as f64 / (f64::from(baseline.usual(key, rules).mean) + SMOOTHING),
            Formula::Velocity => lower as f64 * described.velocity,
            Formula::LogVelocity => (lower as f64).ln_1p() * described.velocity,
        };
        let odds = expected / (others + baseline.noises.window.dispersion);
        let excess = count - expected;
        Candidate {
            score,
            odds,
            traffic_scale,
            excess,
            excess_share: excess / count,
            rise: Some(rise),
            ..described
        }
    };
    let mut candidates = Vec::from_iter(rising.iter().map(candidate));
    candidates.sort_by(Candidate::by_rank);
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
    let has_phrases = counts.is_text && counts.window.iter().any(|entry| entry.key.contains(&b' '));
    Bursts { total, is_learning, formula, has_phrases, candidates, leaders: leaders.collect(), usual_for_new }
}

impl Bursts {
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Of all that may get a row.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.candidates.iter().chain(&self.leaders).map(|candidate| &*candidate.key)
    }

    pub fn candidates_mut(&mut self) -> &mut [Candidate] {
        &mut self.candidates
    }

    /// For when their scores have been changed.
    pub fn sort(&mut self) {
        self.candidates.sort_by(Candidate::by_rank);
    }
}
