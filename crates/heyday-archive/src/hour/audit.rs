//! The audit: checks one bucket's live bounds against the exact counts of the same events, and grades its top
//! list. The bounds are guarantees, so a broken one is a fault.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heyday_core::WORLD;
use heyday_sketch::Summary;

pub(super) const TOP: usize = 100;

/// One scope as readers got it, and what bans had taken out of that.
#[derive(Default)]
pub(crate) struct LiveSummary {
    pub published: Summary,
    pub retracted: Summary,
}

pub(super) struct Auditor<'a> {
    scopes: &'a BTreeMap<String, LiveSummary>,
    absent: LiveSummary,
    /// How much more, and how much less, the live path may have been given than the archive shows.
    more: u64,
    less: u64,
    pub checked: u64,
    pub broken: u64,
    /// The listed items whose lower bounds are above 0 and that the archive has not shown yet.
    unseen: u64,
}

impl<'a> Auditor<'a> {
    pub fn new(scopes: &'a BTreeMap<String, LiveSummary>, more: u64, less: u64) -> Self {
        let entries = scopes.values().flat_map(|live| live.published.iter());
        let unseen = entries.filter(|entry| entry.lower > more).count() as u64;
        Self { scopes, absent: LiveSummary::default(), more, less, checked: 0, broken: 0, unseen }
    }

    fn live(&self, scope: &str) -> &LiveSummary {
        self.scopes.get(scope).unwrap_or(&self.absent)
    }

    fn check_bounds(&mut self, lower: u64, upper: u64, truth: u64) {
        self.checked += 1;
        self.broken +=
            u64::from(lower > truth.saturating_add(self.more) || upper.saturating_add(self.less) < truth);
    }

    pub fn check_total(&mut self, scope: &str, counted: u64) {
        let LiveSummary { published, retracted } = self.live(scope);
        self.check_bounds(published.total(), published.total(), counted.saturating_sub(retracted.total()));
    }

    /// Returns the item's true count. One that is not listed is checked against the floor.
    pub fn check(&mut self, scope: &str, item: &[u8], counted: u64) -> u64 {
        let LiveSummary { published, retracted } = self.live(scope);
        let bounds = published.get(item);
        let truth = counted.saturating_sub(retracted.get(item).lower);
        self.unseen -= u64::from(bounds.lower > self.more);
        self.check_bounds(bounds.lower, bounds.upper, truth);
        truth
    }

    pub fn finish(&mut self) {
        self.checked += self.unseen;
        self.broken += self.unseen;
    }

    /// The precision and the rank error of the overall top list, in millionths. `leaders` are the true counts of the
    /// leading items, falling, and `truth` gives that of a listed item. Ties may stand in any order.
    pub fn grade(&self, leaders: &[u64], truth: impl Fn(&[u8]) -> u64) -> [u32; 2] {
        let listed = self.live(WORLD).published.top(TOP).entries;
        let len = leaders.len().min(TOP);
        let Some(&last) = leaders[..len].last() else { return [1_000_000, 0] };
        let mut right = 0;
        let mut error = TOP * len.saturating_sub(listed.len());
        for (rank, entry) in listed.iter().take(len).enumerate() {
            let count = Reverse(truth(entry.key));
            let best = leaders.partition_point(|&other| Reverse(other) < count);
            let worst = leaders.partition_point(|&other| Reverse(other) <= count).saturating_sub(1).max(best);
            right += usize::from(count.0 >= last);
            error += rank.abs_diff(rank.clamp(best, worst)).min(TOP);
        }
        [right * 1_000_000 / len, error * 1_000_000 / (TOP * len)].map(|share| share as u32)
    }
}

#[cfg(test)]
mod tests {
    use heyday_sketch::Entry;

    use super::*;

    fn summary(total: u64, floor: u64, entries: &[(&str, u64, u64)]) -> Summary {
        let entries = entries.iter().map(|&(key, lower, upper)| Entry { key: key.as_bytes(), lower, upper });
        Summary::from_entries(total, floor, entries).unwrap()
    }

    /// Against 10 of `a`, 5 of `b` and 2 of `c`.
    fn broken(published: Summary, retracted: Summary) -> u64 {
        let scopes = [(WORLD.into(), LiveSummary { published, retracted })].into();
        let mut auditor = Auditor::new(&scopes, 0, 0);
        auditor.check_total(WORLD, 17);
        for (item, count) in [("a", 10), ("b", 5), ("c", 2)] {
            auditor.check(WORLD, item.as_bytes(), count);
        }
        auditor.finish();
        auditor.broken
    }

    #[test]
    fn each_kind_of_wrong_bound_is_found() {
        let alone = |published| broken(published, Summary::default());
        assert_eq!(alone(summary(17, 2, &[("a", 10, 10), ("b", 3, 5)])), 0);
        assert_eq!(alone(summary(17, 2, &[("a", 11, 12), ("b", 3, 5)])), 1, "a lower bound");
        assert_eq!(alone(summary(17, 2, &[("a", 10, 10), ("b", 3, 4)])), 1, "an upper bound");
        assert_eq!(alone(summary(17, 1, &[("a", 10, 10), ("b", 3, 5)])), 1, "the floor");
        assert_eq!(alone(summary(16, 2, &[("a", 10, 10), ("b", 3, 5)])), 1, "the total");
        assert_eq!(
            alone(summary(17, 2, &[("a", 10, 10), ("b", 3, 5), ("d", 1, 2)])),
            1,
            "an item that never was"
        );
        assert_eq!(broken(summary(13, 2, &[("a", 6, 6), ("b", 3, 5)]), summary(4, 0, &[("a", 4, 4)])), 0);
        assert_eq!(
            broken(summary(13, 2, &[("a", 7, 7), ("b", 3, 5)]), summary(4, 0, &[("a", 4, 4)])),
            1,
            "after a ban"
        );
    }

    #[test]
    fn lists_are_graded_with_ties_in_any_order() {
        let published = summary(30, 9, &[("a", 8, 10), ("b", 7, 10), ("c", 6, 10)]);
        let scopes = [(WORLD.into(), LiveSummary { published, ..LiveSummary::default() })].into();
        let grade = |leaders: &[u64], truths: [u64; 3]| {
            Auditor::new(&scopes, 0, 0).grade(leaders, |item| truths[(item[0] - b'a') as usize])
        };
        assert_eq!(grade(&[9, 9, 9], [9, 9, 9]), [1_000_000, 0]);
        assert_eq!(grade(&[10, 9, 8], [8, 9, 10]), [1_000_000, 13_333]);
        assert_eq!(grade(&[10, 9, 8, 7], [10, 9, 7]), [750_000, 252_500]);
    }
}
