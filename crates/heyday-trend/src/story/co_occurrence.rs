//! Joins into stories the terms that come in the same posts, as far as their samples show.

use std::cmp::Reverse;

use super::{Groups, STORY_ROWS};
use crate::samples::{CoOccurrence, SampleStats, each_word};
use crate::{Rules, Trend};

/// Two terms are close if this share of either's sampled posts has the other, and at least so many do.
const CLOSE: (f64, f64) = (0.35, 2.5);
const ACQUAINTED: (f64, f64) = (0.08, 0.7);
/// The chance that the errors of long posts' filters join any two rows of a list is below this.
const RISK: f64 = 0.01;
/// The leading terms of two groups must all be acquainted, or "storm" would join any two storms.
const LEADERS: usize = 3;

pub(crate) fn join_by_co_occurrence(trends: &mut [Trend], all_stats: &[SampleStats], rules: &Rules) {
    let len = trends.len().min(STORY_ROWS);
    let words_of = |term: &[u8]| {
        let mut words = Vec::new();
        each_word(term, |word| words.push(word));
        words
    };
    let members = |trend: &Trend| Vec::from_iter(rules.members(&trend.figures.key).map(words_of));
    let terms = Vec::from_iter(trends[..len].iter().map(members));
    let found = Vec::from_iter(all_stats[..len].iter().map(|own| own.co_occurrence(all_stats, &terms)));
    let share = |a: usize, b: usize, (least_share, least): (f64, f64), least_odds: f64| {
        let one_way = |CoOccurrence { with, of, odds }: CoOccurrence| {
            if with >= least && with >= least_share * of && odds >= least_odds { with / of } else { 0.0 }
        };
        one_way(found[a][b]).max(one_way(found[b][a]))
    };
    let sure = ((len * len) as f64 / RISK).ln();
    let pairs = (0..len).flat_map(|b| (0..b).map(move |a| (a, b)));
    let mut links =
        Vec::from_iter(pairs.map(|(a, b)| (share(a, b, CLOSE, sure), a, b)).filter(|link| link.0 > 0.0));
    links.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut groups = Groups::of(&trends[..len]);
    for (_, a, b) in links {
        if groups.0[a] == groups.0[b] {
            continue;
        }
        let [ours, theirs] = [a, b].map(|row| {
            let mut members = groups.members(row);
            members.sort_by_key(|&member| Reverse(trends[member].figures.lower));
            members.truncate(LEADERS);
            members
        });
        if ours.iter().all(|&a| theirs.iter().all(|&b| share(a, b, ACQUAINTED, f64::NEG_INFINITY) > 0.0)) {
            groups.join(a, b);
        }
    }
    groups.mark(trends);
}
