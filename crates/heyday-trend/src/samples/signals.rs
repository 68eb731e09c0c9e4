//! The signs that a term is being pushed: a few accounts, similar texts, or one group of accounts. They are read from
//! the term's sampled posts within a window.

use std::ops::Range;

use heyday_core::hash;
use heyday_text::MinHash;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::copies::{copies, with_variants};
use super::term_sample::MOST_COPIES;
use super::{SampledPost, ScopeMask, StreamSamples, TermSample, Words, lifetimes};
use crate::Suspects;

/// A user with this many posts on one term is pushing it.
pub(crate) const INSISTENT_POSTS: u16 = 3;
/// Without a cap, so many posts for each user show a few accounts even among many others.
const FLOODING_POSTS_PER_USER: f64 = 8.0;
/// Fewer sampled posts than these show nothing about texts.
const LEAST_COPIES: usize = 5;
/// A post with no more words than these may be just one phrase.
const BARE_WORDS: u32 = 3;
/// Copies make a rise if they are this share of its posts.
const COPIED_RISE: f64 = 0.75;
/// Honest posts do if they are this share.
const HONEST_RISE: f64 = 2.0 / 3.0;
/// A few of a campaign's posts pass for honest ones by chance, so their number is lowered by so many of these.
const STANDARD_ERRORS: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    FewAccounts,
    SimilarTexts,
    SameGroup,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::FewAccounts, Self::SimilarTexts, Self::SameGroup];
}

/// How much of a term's count comes from people who speak for themselves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Voices {
    /// The share that is left if the copies of a text count once, and so does an account that keeps posting.
    pub share: f64,
    /// The least share, allowing for the sample's error, that is left without any such posts.
    pub honest_share: f64,
}

impl Default for Voices {
    fn default() -> Self {
        Self { share: 1.0, honest_share: 0.0 }
    }
}

/// What a term's sampled posts within a window say.
#[derive(Clone, Default)]
pub(crate) struct SampleStats {
    /// The most different users that it may have in the scope, if they are all known.
    pub users: Option<usize>,
    pub signal: Option<Signal>,
    pub voices: Voices,
    /// Whether it would be listed without its suspect posts.
    pub stands_alone: bool,
    /// Its count, decayed to the window's end.
    pub weight: f64,
    pub(super) posts: Vec<SampledPost>,
    /// For each post, the first that it is a copy of. Empty if texts are not minded.
    copies: Vec<Option<usize>>,
    /// The users of the group that has pushed it, if one has.
    group: Vec<u32>,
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

    /// The same, of the posts that their users wrote themselves: no reposts, one of each text, and none that say so
    /// little that nobody can tell.
    pub fn own_posts(&self) -> Vec<(u32, i64)> {
        let is_own = |&(at, post): &(usize, &SampledPost)| {
            let is_bare = post.minhash == MinHash::default() && post.words.has_at_most(BARE_WORDS);
            !is_bare
                && !post.minhash.is_repost()
                && !self.posts[..at].iter().any(|it| it.minhash.is_like(post.minhash))
        };
        self.posts.iter().enumerate().filter(is_own).map(|(_, post)| (post.user, post.time)).collect()
    }

    /// Whether most of its posts have the other term too.
    pub fn goes_with(&self, other: &Self) -> bool {
        let comparable = self.posts.iter().filter(|post| post.priority() >= other.bar);
        let is_shared = |post: &&SampledPost| other.posts.iter().any(|theirs| post.is_same_post(theirs));
        let shared = comparable.clone().filter(is_shared).count();
        shared > 0 && 2 * shared >= comparable.count()
    }

    /// Whether most of its posts have these words, as far as their filters tell.
    pub fn mostly_have(&self, words: &[u64]) -> bool {
        let mut lacking = self.posts.iter().filter(|post| !post.words.holds(Words::of(words, post.user)));
        lacking.nth(self.len() / 3).is_none()
    }

    /// Who fits the signal, and the ids of their posts, newest first.
    pub fn suspects(&self, signal: Signal) -> (Suspects, Vec<String>) {
        let mut posts = Vec::new();
        for (at, post) in self.posts.iter().enumerate() {
            let is_suspect = match signal {
                Signal::FewAccounts => post.uses >= INSISTENT_POSTS,
                Signal::SimilarTexts => self.copies.get(at).is_some_and(Option::is_some),
                Signal::SameGroup => self.group.contains(&post.user),
            };
            if is_suspect {
                posts.push(post);
            }
        }
        posts.sort_by_key(|post| (-post.time, post.user));
        let texts =
            posts.iter().filter(|_| signal == Signal::SimilarTexts).map(|post| post.minhash).collect();
        let users = posts.iter().filter(|post| post.has_user).map(|post| post.user).collect();
        let ids = posts.iter().filter(|post| !post.id.is_empty()).map(|post| post.id.to_string()).collect();
        (Suspects { signals: vec![signal], users, texts }, ids)
    }

    fn has_few_accounts(&self, sample: &TermSample) -> bool {
        let posts = || self.posts.iter().map(|post| u32::from(post.uses.min(INSISTENT_POSTS)));
        let insistent: u32 = posts().filter(|&posts| posts == u32::from(INSISTENT_POSTS)).sum();
        let mut users = sample.posts.iter().map(|post| sample.users_behind(post));
        let mut sum = 0.0;
        let is_flooded = users.all(|users| {
            sum += users;
            sample.weight >= FLOODING_POSTS_PER_USER * sum
        });
        insistent > 0 && 5 * insistent >= 3 * posts().sum::<u32>() || is_flooded && self.len() > 0
    }

    /// The places of so many of its newest posts.
    fn newest(&self, len: usize) -> Vec<usize> {
        let mut newest = Vec::from_iter(0..self.len());
        newest.sort_by_key(|&at| (-self.posts[at].time, self.posts[at].user));
        newest.truncate(len);
        newest
    }

    /// For each post, the first that it is a copy of. Variants count only if next to nothing else makes the rise, since
    /// honest people also quote a post and add a few words.
    fn find_copies(&self, rise_posts: usize) -> Vec<Option<usize>> {
        let texts = Vec::from_iter(self.posts.iter().map(|post| post.minhash));
        let copies = copies(&texts);
        if texts.iter().filter(|text| text.is_long()).count() < LEAST_COPIES {
            return copies;
        }
        let variants = with_variants(&texts, &copies);
        if self.make_rise(&variants, rise_posts) { variants } else { copies }
    }

    /// Whether nearly all of the newest posts, which make its rise, are copies. A campaign on a term in daily use is
    /// significant long before it has half of the sample.
    fn make_rise(&self, copies: &[Option<usize>], rise_posts: usize) -> bool {
        if copies.iter().flatten().count() < LEAST_COPIES {
            return false;
        }
        let newest = self.newest(rise_posts);
        let copied = newest.iter().filter(|&&at| copies[at].is_some()).count();
        copied >= LEAST_COPIES && copied as f64 >= COPIED_RISE * newest.len() as f64
    }

    fn has_similar_texts(&self, rise_posts: usize) -> bool {
        self.copies.iter().flatten().count() >= LEAST_COPIES.max(self.len().div_ceil(2))
            || self.make_rise(&self.copies, rise_posts)
    }

    /// A copy with a few words changed is too unlike the others to count as one, but it shows no honest voice.
    fn is_reworded(&self, post: &SampledPost) -> bool {
        let mut copied = self.posts.iter().zip(&self.copies).filter(|(_, copy)| copy.is_some());
        !post.minhash.is_repost() && copied.any(|(copy, _)| copy.minhash.is_loosely_like(post.minhash))
    }

    /// Whether it is rising just now, and mostly by honest posts. Older suspect ones then do not matter.
    fn has_honest_rise(&self, rise_posts: usize) -> bool {
        if 2.0 * self.weight < rise_posts as f64 || rise_posts.min(self.len()) < LEAST_COPIES {
            return false;
        }
        let mut all = 0.0;
        let mut honest = 0.0;
        for at in self.newest(rise_posts) {
            let post = &self.posts[at];
            let is_copy = self.copies.get(at).is_some_and(Option::is_some);
            all += f64::from(post.uses);
            if !is_copy && post.uses < INSISTENT_POSTS && !self.is_reworded(post) {
                honest += f64::from(post.uses);
            }
        }
        honest >= HONEST_RISE * all
    }

    /// The share of a rise that honest posts would make at their present pace. After a campaign the sample fills with
    /// the term's usual posts, while the count is still the campaign's.
    fn honest_share_at_this_pace(&self, rise_posts: usize, times: &Range<i64>) -> f64 {
        let posts = self.weight * lifetimes(times.end - times.start).max(1.0);
        (posts / rise_posts as f64).min(1.0) * self.voices.honest_share
    }

    fn count_voices(&self, sample: &TermSample, minds_accounts: bool) -> Voices {
        let copies = &self.copies;
        let has_copies = copies.iter().flatten().count() >= MOST_COPIES;
        let mut all = 0.0;
        let mut honest = 0.0;
        let mut voices = 0.0;
        let mut honest_users: f64 = 0.0;
        for (at, post) in self.posts.iter().enumerate() {
            let users = if has_copies && sample.is_full() { sample.users_behind(post) } else { 1.0 };
            let posts = users * f64::from(post.uses.min(INSISTENT_POSTS));
            all += posts;
            match copies.get(at).copied().flatten() {
                Some(first) if first == at => voices += users.min(1.0),
                Some(_) => {}
                None if minds_accounts && post.uses >= INSISTENT_POSTS => voices += users,
                None if self.is_reworded(post) => voices += posts,
                None => {
                    voices += posts;
                    honest += posts;
                    honest_users += 1.0;
                }
            }
        }
        if all == 0.0 {
            return Voices::default();
        }
        let is_whole = self.users.is_some();
        let sure_share = if is_whole { 1.0 } else { (1.0 - STANDARD_ERRORS / honest_users.sqrt()).max(0.0) };
        Voices { share: voices / all, honest_share: sure_share * honest / all }
    }
}

impl StreamSamples {
    /// A signal stands only if the term could not `do_without` the suspect posts: that is given a term's place, and the
    /// share of its count that would be left. A signal that stands is remembered for as long as a window has posts from
    /// before it fired, or until the term can do without them. `rise_posts` has the count that made each term rise, if any.
    pub(crate) fn all_stats(
        &mut self,
        terms: &[&[u8]],
        rise_posts: &[usize],
        times: &Range<i64>,
        scope: ScopeMask,
        signals: &[Signal],
        do_without: impl Fn(usize, f64) -> bool,
    ) -> Vec<SampleStats> {
        let rise_posts = |at: usize| rise_posts.get(at).copied().unwrap_or(0);
        let mut all_stats = Vec::from_iter(
            terms
                .iter()
                .enumerate()
                .map(|(at, term)| self.stats(term, rise_posts(at), times, scope, signals)),
        );
        for (at, stats) in all_stats.iter_mut().enumerate() {
            stats.stands_alone = stats.len() >= LEAST_COPIES && do_without(at, stats.voices.honest_share);
            stats.stands_alone |= stats.signal.is_some() && stats.has_honest_rise(rise_posts(at));
            stats.signal.take_if(|_| stats.stands_alone);
        }
        if signals.contains(&Signal::SameGroup) {
            let groups = self.find_groups(&all_stats, |at| rise_posts(at) > 0, times);
            for (stats, group) in all_stats.iter_mut().zip(groups).filter(|(_, group)| !group.is_empty()) {
                stats.signal = Some(Signal::SameGroup);
                stats.group = group;
            }
        }
        for (at, (term, stats)) in terms.iter().zip(&mut all_stats).enumerate() {
            let hash = xxh3_64(term);
            if let Some(signal) = self.past_alarms.signal(hash, times, signals) {
                stats.signal = Some(signal);
                stats.stands_alone = false;
                continue;
            }
            let Some(sample) = self.term_sample_by(hash) else { continue };
            let last = sample.last.min(times.end - 1);
            let alarm = self.latest_alarm(sample);
            let earlier =
                sample.alarm.filter(|(signal, time)| times.contains(time) && signals.contains(signal));
            if earlier.is_some() && rise_posts(at) > 0 {
                stats.stands_alone &= do_without(at, stats.honest_share_at_this_pace(rise_posts(at), times));
                stats.stands_alone |= stats.has_honest_rise(rise_posts(at));
            }
            let stands_alone = stats.stands_alone;
            let is_now = times.contains(&last) && alarm.is_none_or(|(_, time)| time <= last);
            match (stats.signal, earlier) {
                (Some(signal), _) if is_now => _ = self.new_alarms.insert(hash, Some((signal, last))),
                (Some(_), _) => {}
                // So little is left of it, as after a ban, that no campaign can be hiding there.
                (None, Some(_)) if !do_without(at, 1.0) => {}
                // A group's posts look honest one by one, so nothing shows that it has gone.
                (None, Some((signal, _))) if !stands_alone || signal == Signal::SameGroup => {
                    stats.signal = Some(signal)
                }
                (None, _)
                    if is_now
                        && stands_alone
                        && alarm.is_some_and(|(signal, _)| signal != Signal::SameGroup) =>
                {
                    self.new_alarms.insert(hash, None);
                }
                (None, _) => {}
            }
        }
        all_stats
    }

    pub(super) fn latest_alarm(&self, sample: &TermSample) -> Option<(Signal, i64)> {
        self.new_alarms.get(&sample.hash).copied().unwrap_or(sample.alarm)
    }

    /// For when the samples are about to change, or to be saved.
    pub(super) fn keep_new_alarms(&mut self) {
        while let Some((hash, alarm)) = self.new_alarms.pop_first() {
            if let Some(sample) = self.terms.find_mut(hash::of_number(hash), |sample| sample.hash == hash) {
                if alarm.is_none() {
                    self.past_alarms.keep(sample, sample.last);
                }
                sample.alarm = alarm;
            }
        }
    }

    fn stats(
        &self,
        term: &[u8],
        rise_posts: usize,
        times: &Range<i64>,
        scope: ScopeMask,
        signals: &[Signal],
    ) -> SampleStats {
        let Some(sample) = self.term_sample(term) else {
            let users = self.user_table.users(term, times.start, scope);
            return SampleStats { users, ..SampleStats::default() };
        };
        let mut posts = Vec::with_capacity(sample.posts.len());
        posts.extend(sample.within(times).cloned());
        let weight = sample.weight * lifetimes((sample.last - times.end).min(0)).exp();
        let mut stats = SampleStats { posts, weight, bar: sample.bar, ..SampleStats::default() };
        let here = stats.posts.iter().filter(|post| post.scopes.holds(scope));
        // A term sample that was begun late knows only its latest users, unless those are all that keep coming.
        let was_begun_in_time = self.seen.is_empty()
            || sample.first < times.start
            || here.clone().map(|post| u32::from(post.uses)).sum::<u32>() > 4;
        let may_lack_copies = sample.is_full() && stats.posts.len() >= MOST_COPIES;
        let is_whole = was_begun_in_time && sample.has_all_users_since(times.start) && !may_lack_copies;
        // Later posts hide who was there in a past window, but it had no more users than the term has had since.
        let users = if sample.last < times.end { here.count() } else { sample.posts.len() };
        stats.users = Some(users).filter(|&users| is_whole && users > 0);
        if signals.contains(&Signal::SimilarTexts) {
            stats.copies = stats.find_copies(rise_posts);
        }
        stats.voices = stats.count_voices(sample, signals.contains(&Signal::FewAccounts));
        stats.signal = signals.iter().copied().find(|signal| match signal {
            Signal::FewAccounts => stats.has_few_accounts(sample),
            Signal::SimilarTexts => stats.has_similar_texts(rise_posts),
            Signal::SameGroup => false,
        });
        stats
    }
}
