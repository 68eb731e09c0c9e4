//! The prospects of a scope: the items that are not rising but nearest to it, with the features by which the forecast
//! judges them.

use xxhash_rust::xxh3::xxh3_64;

use crate::look::{LEAST_RISE, Look};
use crate::{
    Baseline, MAX_MIN_USERS, Omission, SampleAccess, StreamSamples, TrendFilter, TrendList, WindowCounts,
};

pub(super) const FEATURES: usize = 12;
const PROSPECTS: usize = 200;
/// An item needs this count in the window, some of it in the last five minutes.
const LEAST_COUNT: u64 = 2;

#[derive(Clone, Debug)]
pub struct Prospect {
    pub key: Box<[u8]>,
    pub name: Option<String>,
    /// Lower bounds, for the window and its last five minutes.
    pub count: u64,
    pub latest_count: u64,
    /// The highest of its surprises, as for a list.
    pub score: f64,
    /// Whether enough users are behind it, as far as is known.
    pub has_users: bool,
    pub(super) features: [f64; FEATURES],
}

/// One scope at one moment.
#[derive(Debug, Default)]
pub struct Outlook {
    /// By falling score.
    pub prospects: Vec<Prospect>,
    /// The hashes of the items that are listed or held, or that a row stands for.
    pub(super) risen: Vec<u64>,
}

impl Outlook {
    pub fn memory_bytes(&self) -> usize {
        let prospects = self.prospects.iter().map(|it| size_of::<Prospect>() + 32 + 2 * it.key.len());
        prospects.sum::<usize>() + size_of_val(&self.risen[..])
    }
}

impl<L: SampleAccess> TrendFilter<'_, L> {
    /// The trend list is that of the same counts. A window without last minutes has no prospects.
    pub fn outlook(&mut self, counts: WindowCounts<'_>, baseline: &Baseline, list: &TrendList) -> Outlook {
        let shown_as = list.omitted.iter().filter(|(_, why)| matches!(why, Omission::ShownAs(_)));
        let rows = list.rising.iter().chain(&list.held).map(|trend| &trend.figures.key);
        let mut risen = Vec::from_iter(rows.chain(shown_as.map(|(key, _)| key)).map(|key| xxh3_64(key)));
        risen.sort_unstable();
        let [Some(window), Some(latest), newest] = &Look::all(counts, baseline) else {
            return Outlook { risen, ..Outlook::default() };
        };
        let looks = [window, latest, newest.as_ref().unwrap_or(latest)];

        // Each with its score, and for each look its count and what was expected.
        let mut near = Vec::new();
        for key in latest.counts.iter().filter(|entry| entry.lower > 0).map(|entry| entry.key) {
            if counts.window.get(key).lower >= LEAST_COUNT && risen.binary_search(&xxh3_64(key)).is_err() {
                let figures = looks.map(|look| {
                    let count = look.counts.get(key).lower;
                    (count as f64, look.expected(baseline, key, count, self.rules))
                });
                let evidence = looks.iter().zip(figures).map(|(look, it)| look.noise.evidence(it.0, it.1));
                near.push((evidence.fold(0.0, f64::max), key, figures));
            }
        }
        near.retain(|&(score, key, _)| score > 0.0 && !self.rules.is_blocked(key, self.is_text));
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        near.truncate(PROSPECTS);

        let keys = Vec::from_iter(near.iter().map(|&(_, key, _)| key));
        let sampled = self.stream_samples.with_samples(|samples| {
            let all_stats = samples.all_stats(&keys, &[], &self.times, self.scope, &[], |_, _| true);
            let names = keys.iter().map(|key| self.is_text.then(|| StreamSamples::name([&*samples], key)));
            Vec::from_iter(names.zip(all_stats))
        });
        let prospects = near.into_iter().zip(sampled).map(|((score, key, figures), (name, stats))| {
            // From 0 for no rise to 1 for a significant one.
            let [in_window, lately, just_now] = [0, 1, 2].map(|look| {
                let (count, expected) = figures[look];
                let surprise = (looks[look].noise.evidence(count, expected) / looks[look].bar(count)).sqrt();
                surprise.min((count / expected - 1.0).max(0.0) / (LEAST_RISE - 1.0)).min(1.2)
            });
            let [(count, expected), (latest_count, _), (newest_count, _)] = figures;
            let log = |count: f64| (count / window.noise.dispersion).ln_1p().min(8.0) / 2.0;
            let users = stats.users.unwrap_or(MAX_MIN_USERS);
            let lacking = self.min_users.saturating_sub(users).min(2) as f64;
            Prospect {
                key: key.into(),
                name,
                count: count as u64,
                latest_count: latest_count as u64,
                score,
                has_users: lacking == 0.0,
                features: [
                    1.0,
                    in_window,
                    lately,
                    just_now,
                    in_window.max(lately).max(just_now).powi(2),
                    log(latest_count) - log(count),
                    log(newest_count) - log(latest_count),
                    log(expected),
                    log(latest_count),
                    lacking,
                    lacking.min(1.0) * in_window,
                    // Whether it has risen before, which only the forecast knows.
                    0.0,
                ],
            }
        });
        Outlook { prospects: prospects.collect(), risen }
    }
}
