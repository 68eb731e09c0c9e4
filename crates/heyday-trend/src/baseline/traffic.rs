//! How busy a scope is, measured so that no single item's swings move the figure.
//!
//! What is expected of an item grows with the traffic of the others. Their plain sum would do where there are many. But
//! where one item is most of the traffic, its burst would hide every other, and its lull would make them all rise. So
//! each of the largest items gives its own estimate of the traffic, all the rest give one together, and the weighted
//! median of those is taken. Gene counts are compared in the same way, by their *median of ratios*.

use std::cmp::Reverse;

use heyday_core::Sum;
use xxhash_rust::xxh3::xxh3_64;

const LEADERS: usize = 16;
/// An estimate weighs as much as its share of the usual traffic, but a single item's weighs no more than this.
const MOST_WEIGHT: f64 = 0.01;
/// An item of which fewer independent events are expected estimates too poorly, and counts with the rest.
const LEAST_EVENTS: f64 = 5.0;
/// Among fewer leaders than this, an item's own burst could move the median, so its own estimate is left out.
pub(super) const ENOUGH_LEADERS: usize = 5;
/// The leaders cannot put the traffic below both its plain sum and this share of the usual.
const LEAST_SHARE: f64 = 0.75;
/// A share below this is an error of rounding.
const NO_SHARE: f64 = 1e-9;

#[derive(Clone)]
struct Leader {
    key: Box<[u8]>,
    hash: u64,
    share: f64,
}

/// The largest items of a scope's usual traffic, with their shares of it.
#[derive(Clone, Default)]
pub(super) struct Mix(Vec<Leader>);

#[derive(Clone, Copy)]
struct Estimate {
    traffic: f64,
    weight: f64,
}

/// The traffic of one stretch of time.
pub(crate) struct Traffic {
    total: u64,
    usual_total: f64,
    /// Each leader's hash and usual share, and whether it has an estimate of its own.
    leaders: Vec<(u64, f64, bool)>,
    /// By rising traffic, each with its leader's hash.
    estimates: Vec<(Estimate, u64)>,
    rest_count: u64,
    rest_share: f64,
}

impl Mix {
    pub fn of(sum: &Sum) -> Self {
        let mut entries = Vec::from_iter(sum.entries().filter(|entry| entry.lower > 0));
        if entries.len() > LEADERS {
            entries.select_nth_unstable_by_key(LEADERS, |entry| (Reverse(entry.lower), entry.key));
            entries.truncate(LEADERS);
        }
        entries.sort_unstable_by_key(|entry| entry.key);
        let mut leaders = Vec::new();
        for entry in entries {
            let share = entry.lower as f64 / sum.total() as f64;
            leaders.push(Leader { key: entry.key.into(), hash: xxh3_64(entry.key), share });
        }
        Self(leaders)
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|leader| &*leader.key)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.0[..]) + self.keys().map(<[u8]>::len).sum::<usize>()
    }

    /// `counts` are those of its [keys](Self::keys), and `unit` is the count that is worth one independent event.
    pub fn traffic(
        &self,
        total: u64,
        usual_total: f64,
        counts: impl Iterator<Item = u64>,
        unit: f64,
    ) -> Traffic {
        let mut traffic = Traffic {
            total,
            usual_total,
            leaders: Vec::new(),
            estimates: Vec::new(),
            rest_count: total,
            rest_share: 1.0,
        };
        for (&Leader { hash, share, .. }, count) in self.0.iter().zip(counts) {
            let has_estimate = share * total as f64 >= LEAST_EVENTS * unit;
            traffic.leaders.push((hash, share, has_estimate));
            if has_estimate {
                let estimate = Estimate { traffic: count as f64 / share, weight: share.min(MOST_WEIGHT) };
                traffic.estimates.push((estimate, hash));
                traffic.rest_count = traffic.rest_count.saturating_sub(count);
                traffic.rest_share -= share;
            }
        }
        traffic.estimates.sort_by(|a, b| a.0.traffic.total_cmp(&b.0.traffic));
        traffic
    }
}

impl Traffic {
    /// The count of everything but the item with this hash and count, without the swings of single items.
    pub fn others(&self, hash: u64, count: u64) -> f64 {
        let leader = self.leaders.iter().find(|&&(its, ..)| its == hash);
        let (_, share, has_estimate) = leader.copied().unwrap_or_default();
        let mut rest_count = self.rest_count;
        let mut rest_share = self.rest_share;
        if !has_estimate {
            rest_count = rest_count.saturating_sub(count);
            rest_share -= share;
        }
        let rest = (rest_share > NO_SHARE)
            .then(|| Estimate { traffic: rest_count as f64 / rest_share, weight: rest_share });
        let traffic = match rest {
            Some(rest) if rest.weight > MOST_WEIGHT * self.estimates.len() as f64 => Some(rest.traffic),
            _ => self.median(hash, rest),
        };
        let plain = self.total.saturating_sub(count) as f64;
        // Leaders that were only passing bursts say that there is no traffic, and everything steady would rise.
        let least = plain.min(LEAST_SHARE * self.usual_total * (1.0 - share));
        traffic.map_or(plain, |traffic| least.max(traffic * (1.0 - share)))
    }

    /// Of the rest's estimate and the leaders', for the item with this hash.
    fn median(&self, hash: u64, rest: Option<Estimate>) -> Option<f64> {
        let counted =
            self.estimates.iter().filter(|&&(_, its)| its != hash || self.estimates.len() >= ENOUGH_LEADERS);
        let mut all = Vec::from_iter(counted.map(|&(estimate, _)| estimate));
        if let Some(rest) = rest {
            all.insert(all.partition_point(|estimate| estimate.traffic < rest.traffic), rest);
        }
        let half = all.iter().map(|estimate| estimate.weight).sum::<f64>() / 2.0;
        let first_beyond = |weight: f64| {
            let mut so_far = 0.0;
            let found = all.iter().find(|estimate| {
                so_far += estimate.weight;
                so_far > weight
            });
            found.map(|estimate| estimate.traffic)
        };
        // Two estimates may share the middle.
        Some(first_beyond(half * (1.0 - NO_SHARE))?.midpoint(first_beyond(half * (1.0 + NO_SHARE))?))
    }
}
