//! Early warning: the chance that an item trends within a quarter of an hour.
//!
//! Once a minute it notes each prospect's recent counts against its baseline. A quarter of an hour later it knows
//! whether that one rose, and a logistic regression learns from it. A probability is given out only if those
//! like it have come true.

mod logistic;
mod outlook;
mod track_record;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::logistic::Logistic;
use self::outlook::FEATURES;
use self::track_record::TrackRecord;
use crate::{HOUR, MINUTE, WEEK};

pub use self::outlook::{Outlook, Prospect};

/// What a new stream starts with, in the order of a prospect's features. They were fitted to the earlier part of the
/// data that `cargo xtask insight` reads.
const FIRST_WEIGHTS: [f64; FEATURES] = [-7.3, 3.3, 0.8, -0.4, 2.6, -1.3, 0.2, -0.6, 2.5, 0.2, -2.6, 0.2];
/// An item that rose this lately is no news.
const RECENT: i64 = HOUR;
const MAX_REMEMBERED: usize = 10_000;
/// After a longer gap between two outlooks, nobody knows what rose meanwhile.
const LONGEST_GAP: i64 = 5 * MINUTE;
const LEAST_RISES: u64 = 100;

struct Case {
    time: i64,
    item: u64,
    features: [f64; FEATURES],
    probability: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Forecast {
    model: Logistic,
    /// How many of the cases that it has learnt from rose.
    rises: u64,
    #[serde(default)]
    track_record: TrackRecord,
    #[serde(skip)]
    open: VecDeque<Case>,
    /// When each item last rose.
    #[serde(default)]
    risen: BTreeMap<u64, i64>,
    #[serde(skip)]
    now: i64,
}

impl Default for Forecast {
    fn default() -> Self {
        let model = Logistic::new(FIRST_WEIGHTS);
        Self {
            model,
            rises: 0,
            track_record: TrackRecord::default(),
            open: VecDeque::new(),
            risen: BTreeMap::new(),
            now: 0,
        }
    }
}

impl Forecast {
    pub const HORIZON_MICROS: i64 = 15 * MINUTE;

    pub fn is_learning(&self) -> bool {
        self.rises < LEAST_RISES
    }

    /// Whether such a probability may be given out. Only those of the whole stream are ever put to the test.
    pub fn stands_by(&self, probability: f64, is_overall: bool) -> bool {
        is_overall && self.track_record.supports(probability)
    }

    /// `None` for an item that has lately risen overall, which is no news there.
    fn case(&self, now: i64, prospect: &Prospect, is_overall: bool) -> Option<Case> {
        let item = xxh3_64(&prospect.key);
        let mut features = prospect.features;
        let ago = self.risen.get(&item).map(|time| now - time);
        features[FEATURES - 1] = f64::from(u8::from(ago.is_some_and(|ago| ago < WEEK)));
        let case = Case { time: now, item, features, probability: self.model.probability(&features) };
        ago.is_none_or(|ago| ago > RECENT || !is_overall).then_some(case)
    }

    /// The likeliest first. What has lately risen overall may still be news in a scope.
    pub fn warnings<'a>(&self, now: i64, outlook: &'a Outlook, is_overall: bool) -> Vec<(&'a Prospect, f64)> {
        let chance = |it| Some((it, self.case(now, it, is_overall)?.probability));
        let mut warnings = Vec::from_iter(outlook.prospects.iter().filter_map(chance));
        warnings.sort_by(|a, b| b.1.total_cmp(&a.1));
        warnings
    }

    /// Takes in the outlook of each minute, in order.
    pub fn observe(&mut self, now: i64, outlook: &Outlook) {
        if !(0..=LONGEST_GAP).contains(&(now - std::mem::replace(&mut self.now, now))) {
            self.open.clear();
        }
        self.risen.extend(outlook.risen.iter().map(|&item| (item, now)));
        // A case that rose waits its time too, or every burst would first teach that everything rises.
        while let Some(case) = self.open.pop_front_if(|case| now - case.time >= Self::HORIZON_MICROS) {
            let has_risen = self.risen.get(&case.item).is_some_and(|&time| time > case.time);
            self.track_record.add(case.probability, has_risen);
            self.model.learn(&case.features, has_risen);
            self.rises += u64::from(has_risen);
        }
        if self.risen.len() > MAX_REMEMBERED {
            let mut times = Vec::from_iter(self.risen.values().copied());
            let (_, &mut oldest, _) = times.select_nth_unstable(self.risen.len() - MAX_REMEMBERED / 2);
            self.risen.retain(|_, time| *time >= oldest);
        }
        let cases = Vec::from_iter(outlook.prospects.iter().filter_map(|it| self.case(now, it, true)));
        self.open.extend(cases);
    }
}
