//! The signs that a term is being pushed: a few accounts, similar texts, or one group of accounts. They are read from
//! the term's sampled posts within a window.

use std::ops::Range;

use heyday_core::hash;
use heyday_text::MinHash;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{SampledPost, ScopeMask, StreamSamples, TermSample, lifetimes};

/// A user with this many posts on one term is pushing it.
const INSISTENT_POSTS: u16 = 3;
/// Without a cap, so many posts for each user show a few accounts even among many others.
const FLOODING_POSTS_PER_USER: f64 = 8.0;
/// Fewer sampled posts than these show nothing about texts.
const LEAST_COPIES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    FewAccounts,
    SimilarTexts,
    SameGroup,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::FewAccounts, Self::SimilarTexts, Self::SameGroup];

    pub fn name(self) -> &'static str {
        ["few_accounts", "similar_texts", "same_group"][self as usize]
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::FewAccounts => "a few accounts keep posting it",
            Self::SimilarTexts => "most of its posts have near-identical texts",
            Self::SameGroup => "it comes from the same accounts as other terms did",
        }
    }
}

/// What a term's sampled posts within a window say.
#[derive(Default)]
pub(crate) struct SampleStats {
    /// The most different users that it may have in the scope, if they are all known.
    pub users: Option<usize>,
    pub signal: Option<Signal>,
    pub(super) posts: Vec<SampledPost>,
    /// A post that ranks below this could have had the term without being a sampled post.
    pub(super) bar: f64,
}

impl SampleStats {
    pub fn len(&self) -> usize {
        self.posts.len()
    }

    /// The share of its posts that are near copies of a text.
    pub fn share_like(&self, minhash: MinHash) -> f64 {
        let copies = self.posts.iter().filter(|post| post.minhash.is_like(minhash));
        copies.count() as f64 / self.len().max(1) as f64
    }

    /// The text that at least a third of its posts are near copies of.
    pub fn copied_text(&self) -> Option<MinHash> {
        let minhashes = self.posts.iter().map(|post| (self.share_like(post.minhash), post.minhash));
        let (share, minhash) = minhashes.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (share >= 1.0 / 3.0 && share * self.len() as f64 > 2.5).then_some(minhash)
    }

    /// The user and the time of each.
    pub fn posts(&self) -> impl Iterator<Item = (u32, i64)> {
        self.posts.iter().map(|post| (post.user, post.time))
    }

    /// Whether most of its posts have the other term too.
    pub fn goes_with(&self, other: &Self) -> bool {
        let comparable = self.posts.iter().filter(|post| post.priority() >= other.bar);
        let is_shared = |post: &&SampledPost| other.posts.iter().any(|theirs| post.is_same_post(theirs));
        let shared = comparable.clone().filter(is_shared).count();
        shared > 0 && 2 * shared >= comparable.count()
    }

    fn has_few_accounts(&self, sample: &TermSample) -> bool {
        let posts = || self.posts.iter().map(|post| u32::from(post.uses.min(INSISTENT_POSTS)));
        let insistent: u32 = posts().filter(|&posts| posts == u32::from(INSISTENT_POSTS)).sum();
        // Each sampled post stands for as many users as its chance of being one is small.
        let mut users = sample.posts.iter().map(|post| {
            let odds = (lifetimes(post.time) - sample.bar).exp();
            (-lifetimes(sample.last - post.time)).exp() / -(-odds).exp_m1()
        });
        let mut sum = 0.0;
        let is_flooded = users.all(|users| {
            sum += users;
            sample.weight >= FLOODING_POSTS_PER_USER * sum
        });
        insistent > 0 && 5 * insistent >= 3 * posts().sum::<u32>() || is_flooded && self.len() > 0
    }

    fn has_similar_texts(&self) -> bool {
        let originals = || self.posts.iter().map(|post| post.minhash).filter(|minhash| !minhash.is_repost());
        // On a narrow subject, two short texts are often alike by chance. Three seldom are.
        let is_copy = |minhash: MinHash| {
            let alike = originals().filter(|other| other.is_like(minhash));
            let (alike, equal) = alike.fold((0, 0), |(alike, equal), other| {
                (alike + 1, equal + usize::from(other.is_all_but_equal(minhash)))
            });
            alike >= 3 || equal >= 2
        };
        // Most terms have no copies, so it stops once too few are left.
        let spare = originals().count().checked_sub(LEAST_COPIES.max(self.len().div_ceil(2)));
        spare.is_some_and(|spare| originals().filter(|&minhash| !is_copy(minhash)).nth(spare).is_none())
    }
}

impl StreamSamples {
    /// A signal that fires is remembered, and holds for as long as a window has posts from before it did.
    pub(crate) fn all_stats(
        &mut self,
        terms: &[&[u8]],
        times: &Range<i64>,
        scope: ScopeMask,
        signals: &[Signal],
    ) -> Vec<SampleStats> {
        let mut all_stats = Vec::from_iter(terms.iter().map(|term| self.stats(term, times, scope, signals)));
        if signals.contains(&Signal::SameGroup) {
            let are_pushed = self.find_groups(&all_stats, times);
            let pushed = all_stats.iter_mut().zip(are_pushed).filter(|&(_, is_pushed)| is_pushed);
            for (stats, _) in pushed {
                stats.signal = Some(Signal::SameGroup);
            }
        }
        for (term, stats) in terms.iter().zip(&mut all_stats) {
            let hash = xxh3_64(term);
            let Some(sample) = self.term_sample_by(hash) else { continue };
            let last = sample.last.min(times.end - 1);
            let earlier =
                sample.alarm.filter(|(signal, time)| times.contains(time) && signals.contains(signal));
            if let Some(signal) = stats.signal
                && times.contains(&last)
                && self.latest_alarm(sample).is_none_or(|(_, time)| time <= last)
            {
                self.new_alarms.insert(hash, (signal, last));
            }
            stats.signal = stats.signal.or(earlier.map(|(signal, _)| signal));
        }
        all_stats
    }

    pub(super) fn latest_alarm(&self, sample: &TermSample) -> Option<(Signal, i64)> {
        self.new_alarms.get(&sample.hash).copied().or(sample.alarm)
    }

    /// For when the samples are about to change, or to be saved.
    pub(super) fn keep_new_alarms(&mut self) {
        while let Some((hash, alarm)) = self.new_alarms.pop_first() {
            if let Some(sample) = self.terms.find_mut(hash::of_number(hash), |sample| sample.hash == hash) {
                sample.alarm = Some(alarm);
            }
        }
    }

    fn stats(&self, term: &[u8], times: &Range<i64>, scope: ScopeMask, signals: &[Signal]) -> SampleStats {
        let Some(sample) = self.term_sample(term) else {
            let users = self.user_table.users(term, times.start, scope);
            return SampleStats { users, ..SampleStats::default() };
        };
        let mut posts = Vec::with_capacity(sample.posts.len());
        posts.extend(sample.within(times).cloned());
        let mut stats = SampleStats { posts, bar: sample.bar, ..SampleStats::default() };
        let here = stats.posts.iter().filter(|post| post.scopes.holds(scope));
        // A term sample that was begun late knows only its latest users, unless those are all that keep coming.
        let is_whole = self.seen.is_empty() || here.clone().map(|post| u32::from(post.uses)).sum::<u32>() > 4;
        // Later posts hide who was there in a past window, but it had no more users than the term has had since.
        let users = if sample.last < times.end { here.count() } else { sample.posts.len() };
        stats.users = Some(users).filter(|&users| !sample.is_full() && is_whole && users > 0);
        stats.signal = signals.iter().copied().find(|signal| match signal {
            Signal::FewAccounts => stats.has_few_accounts(sample),
            Signal::SimilarTexts => stats.has_similar_texts(),
            Signal::SameGroup => false,
        });
        stats
    }
}
