//! The trend list of one scope at one moment: what is rising, what is held for review, and, if nothing rises on a new
//! or tiny site, what is popular.

use std::collections::BTreeMap;

use crate::bursts::TINY_TOTAL;
use crate::filter::Filtered;
use crate::{Bursts, Candidate, Omission, SampleAccess, Trend, TrendFilter};

/// Each list is by falling score, ties by key.
#[derive(Default)]
pub struct TrendList {
    pub total: u64,
    /// Whether the baseline has less than a week to go on.
    pub is_learning: bool,
    pub rising: Vec<Trend>,
    /// If a new or tiny site has nothing rising, its most frequent items. Their score is their count.
    pub popular: Vec<Trend>,
    pub held: Vec<Trend>,
    pub omitted: BTreeMap<Box<[u8]>, Omission>,
    /// What stands in for a missing baseline.
    pub usual_for_new: f64,
}

impl TrendList {
    /// Why nothing is listed as rising, if nothing is.
    pub fn note(&self) -> Option<&'static str> {
        self.rising.is_empty().then_some(match self.total {
            0 => "nothing was counted in this window",
            _ if !self.held.is_empty() => "all that is rising is held for review",
            _ if self.is_learning => "nothing is rising yet: what is usual here is still being learnt",
            1..TINY_TOTAL => "nothing is rising: with so little traffic, only a large rise is significant",
            _ => "nothing is significantly above its usual rate",
        })
    }

    /// Puts each held row among the rising ones, at the rank of its score. It keeps its signal, and its own story.
    pub fn list_held_rows(&mut self) {
        let stories = self.rising.iter().map(|trend| trend.story).max().unwrap_or(0);
        for mut trend in self.held.drain(..) {
            if trend.story > 0 {
                trend.story += stories;
            }
            self.rising.push(trend);
            self.popular.clear();
        }
        self.rising.sort_by(|a, b| {
            b.figures.score.total_cmp(&a.figures.score).then(a.figures.key.cmp(&b.figures.key))
        });
    }

    pub fn memory_bytes(&self) -> usize {
        let texts = |trend: &Trend| {
            trend.samples.iter().chain(&trend.name).map(|text| 48 + text.len()).sum::<usize>()
        };
        let trends = self.rising.iter().chain(&self.popular).chain(&self.held);
        trends.map(|trend| size_of::<Trend>() + trend.figures.key.len() + texts(trend)).sum::<usize>()
            + self.omitted.keys().map(|key| 96 + 2 * key.len()).sum::<usize>()
    }
}

impl<L: SampleAccess> TrendFilter<'_, L> {
    pub fn trend_list(&mut self, bursts: Bursts, len: usize) -> TrendList {
        let Bursts { total, is_learning, candidates, mut leaders, usual_for_new } = bursts;
        let Filtered { listed: mut rising, held, omitted } = self.apply(candidates);
        rising.truncate(len);
        let is_held = |key: &[u8]| held.iter().any(|trend| *trend.figures.key == *key);
        leaders.retain(|leader| match omitted.get(&leader.key) {
            _ if !rising.is_empty() => false,
            Some(Omission::ShownAs(row)) => !is_held(row),
            _ => !is_held(&leader.key),
        });
        let least_users = self.min_users;
        let mut popular_with = |min_users: usize, leaders: Vec<Candidate>| {
            let times = self.times.clone();
            let stream_samples = &mut *self.stream_samples;
            TrendFilter { stream_samples, times, min_users, signals: &[], ..*self }.apply(leaders).listed
        };
        let mut popular = popular_with(least_users, leaders.clone());
        // Whoever tries the server out should see a list too, but the public must not see one person's post.
        if popular.is_empty() && held.is_empty() {
            popular = popular_with(0, leaders);
            for trend in &mut popular {
                trend.is_private = true;
            }
        }
        popular.truncate(len);
        for trend in &mut popular {
            trend.story = 0;
        }
        TrendList { total, is_learning, rising, popular, held, omitted, usual_for_new }
    }
}
