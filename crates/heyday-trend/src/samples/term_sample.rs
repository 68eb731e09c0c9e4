//! The sample of one term: up to 24 of its users with their latest posts, its commonest spellings, and its decayed
//! count.

use std::ops::Range;

use compact_str::CompactString;
use heyday_core::hash;
use heyday_text::MinHash;
use xxhash_rust::xxh3::xxh3_64;

use super::user_sketch::{UserSketch, Visit};
use super::{Post, ScopeMask, Signal, Words, lifetimes};
use crate::{HOUR, MINUTE};

pub(super) const SAMPLE_SIZE: usize = 24;
/// Once a full sample has so many copies of one text, they take no more places from other posts. A campaign of any size
/// then leaves enough of those to show whether the term would rise without it.
pub(super) const MOST_COPIES: usize = 13;
pub(super) const SPELLINGS: usize = 3;
/// What the allocator adds to a term sample's three blocks.
const OVERHEAD_BYTES: usize = 48;

/// The higher it is, the likelier the user is to be sampled.
#[inline]
pub fn user_hash(user: &[u8]) -> u32 {
    xxh3_64(user) as u32
}

/// No hash of 32 bits gives a lower one.
const LEAST_SAMPLING_KEY: f64 = -3.2;

/// Gumbel noise, which makes the highest priorities a sample in proportion to weight.
pub(super) fn sampling_key(user: u32) -> f32 {
    -(-((f64::from(user) + 0.5) / 2f64.powi(32)).ln()).ln() as f32
}

#[derive(Clone)]
pub(super) struct SampledPost {
    pub user: u32,
    pub has_user: bool,
    pub sampling_key: f32,
    /// How often the user has used the term without an hour's pause, capped or not.
    pub uses: u16,
    /// These are of the latest of those posts that counted.
    pub time: i64,
    pub id: CompactString,
    pub minhash: MinHash,
    pub scopes: ScopeMask,
    pub words: Words,
}

impl SampledPost {
    pub fn priority(&self) -> f64 {
        lifetimes(self.time) + f64::from(self.sampling_key)
    }

    pub fn visit(&self) -> Option<Visit> {
        self.has_user.then(|| Visit::new(self.user, self.time, self.scopes))
    }

    pub fn is_same_post(&self, other: &Self) -> bool {
        (self.user, self.time, self.minhash, &self.id) == (other.user, other.time, other.minhash, &other.id)
    }
}

/// A post, with what every one of its terms needs worked out.
#[derive(Clone, Copy)]
pub(super) struct Observation<'a> {
    post: Post<'a>,
    pub user: u32,
    words: Words,
    sampling_key: f32,
    priority: f64,
}

impl<'a> Observation<'a> {
    /// A post without a user stands for a user of its own.
    pub fn of(post: &Post<'a>, number: u64) -> Self {
        let user = match post.user {
            [] => hash::of_pair(number, post.id) as u32,
            user => user_hash(user),
        };
        let words = Words::of(post.words, user);
        Self { post: *post, user, words, sampling_key: sampling_key(user), priority: 0.0 }.at(post.time)
    }

    pub fn at(mut self, time: i64) -> Self {
        self.post.time = time;
        self.priority = lifetimes(time) + f64::from(self.sampling_key);
        self
    }

    fn sampled_post(&self, uses: u16) -> SampledPost {
        let Self { post: Post { time, minhash, scopes, .. }, user, sampling_key, words, .. } = *self;
        let has_user = !self.post.user.is_empty();
        let id = CompactString::from_utf8_lossy(self.post.id);
        SampledPost { user, has_user, sampling_key, uses, time, id, minhash, scopes, words }
    }
}

fn heap_bytes(text: &CompactString) -> usize {
    if text.is_heap_allocated() { text.len() + 16 } else { 0 }
}

#[derive(Default)]
pub(super) struct TermSample {
    pub hash: u64,
    /// The times of its oldest and newest posts, and its decayed count at the second.
    pub first: i64,
    pub last: i64,
    pub weight: f64,
    /// The lowest priority of a sampled post, once there is no room for more.
    pub bar: f64,
    pub posts: Vec<SampledPost>,
    /// Empty for as long as the sampled posts have all of its users.
    pub users: UserSketch,
    /// Users from before this time may be missing from both.
    pub users_from: i64,
    /// Each with its votes, in the way of Misra and Gries. The term itself is empty.
    pub spellings: Vec<(CompactString, u32)>,
    /// The last signal that fired, and the time of the newest post then.
    pub alarm: Option<(Signal, i64)>,
    text_bytes: usize,
}

impl TermSample {
    pub fn new(hash: u64, time: i64) -> Self {
        Self {
            hash,
            first: time,
            last: time,
            bar: f64::NEG_INFINITY,
            users_from: i64::MIN,
            ..Self::default()
        }
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let lists = self.posts.capacity() * size_of::<SampledPost>()
            + self.spellings.capacity() * size_of::<(CompactString, u32)>();
        size_of::<Self>() + OVERHEAD_BYTES + lists + self.users.memory_bytes() + self.text_bytes
    }

    /// Where it lies in a table.
    #[inline]
    pub fn place(&self) -> u64 {
        hash::of_number(self.hash)
    }

    pub fn is_full(&self) -> bool {
        self.posts.len() == SAMPLE_SIZE
    }

    pub fn within(&self, times: &Range<i64>) -> impl Iterator<Item = &SampledPost> + Clone {
        self.posts.iter().filter(|post| times.contains(&post.time))
    }

    /// Whether every user since this time has had a place, unless their post was one of many copies.
    pub fn has_all_users_since(&self, time: i64) -> bool {
        !self.is_full() || self.bar <= lifetimes(time) + LEAST_SAMPLING_KEY
    }

    /// Posts in a lifetime. A young term sample is judged by its pace so far, or no new term could ever stay.
    pub fn rate(&self, now: i64) -> f64 {
        let age = lifetimes(now - self.first + MINUTE / 2).min(1.0);
        self.weight * (-lifetimes(now - self.last)).exp() / age
    }

    /// Must come before [`see`](Self::see), which may drop a sampled post.
    #[inline]
    pub fn count_user(&mut self, visit: Visit) {
        if self.users.is_empty() {
            if !self.is_full() {
                return;
            }
            for earlier in self.posts.iter().filter_map(SampledPost::visit) {
                self.users.add(earlier);
            }
        }
        self.users.add(visit);
    }

    #[inline]
    pub fn see(&mut self, observation: &Observation<'_>, posts: u32) {
        let time = observation.post.time;
        let is_counted = posts > 0;
        let posts = f64::from(posts);
        if is_counted {
            let decay = |micros: i64| lifetimes(-micros).exp();
            self.weight = match time - self.last {
                0 => self.weight + posts,
                later @ 1.. => self.weight * decay(later) + posts,
                earlier => self.weight + posts * decay(-earlier),
            };
            self.first = self.first.min(time);
            self.last = self.last.max(time);
        }
        if observation.priority >= self.bar {
            self.sample_user(observation, is_counted);
        }
    }

    fn sample_user(&mut self, observation: &Observation<'_>, may_join: bool) {
        let time = observation.post.time;
        let is_full = self.is_full();
        match self.posts.iter_mut().find(|post| post.user == observation.user) {
            Some(known) if time < known.time - HOUR => return,
            Some(known) if may_join && time >= known.time => {
                let uses = if time - known.time > HOUR { 1 } else { known.uses.saturating_add(1) };
                *known = observation.sampled_post(uses);
            }
            Some(known) => known.uses = known.uses.saturating_add(1),
            None if !may_join => return,
            None if is_full => {
                let weakest_copy = self.weakest_copy(observation.post.minhash);
                if weakest_copy.is_some_and(|at| self.posts[at].priority() > observation.priority) {
                    return;
                }
                let weakest = weakest_copy.or_else(|| self.spare_place());
                let weakest = weakest.or_else(|| self.weakest_of(0..SAMPLE_SIZE)).expect("it is full");
                self.posts[weakest] = observation.sampled_post(1);
            }
            None => {
                if self.posts.len() == self.posts.capacity() {
                    self.posts.reserve_exact(self.posts.len().clamp(1, 8));
                }
                self.posts.push(observation.sampled_post(1));
            }
        }
        self.update_bar();
    }

    fn weakest_of(&self, places: impl Iterator<Item = usize>) -> Option<usize> {
        places.min_by(|&a, &b| self.posts[a].priority().total_cmp(&self.posts[b].priority()))
    }

    fn copies_of(&self, text: MinHash) -> impl Iterator<Item = usize> + Clone {
        let is_copy = move |other: MinHash| other.is_like(text) && !other.is_repost() && !text.is_repost();
        (0..self.posts.len()).filter(move |&at| is_copy(self.posts[at].minhash))
    }

    /// The place of the weakest copy of a text, if that has all the places that it may.
    fn weakest_copy(&self, text: MinHash) -> Option<usize> {
        self.weakest_of(Some(self.copies_of(text)).filter(|it| it.clone().count() >= MOST_COPIES)?)
    }

    /// The place of the weakest copy of a text that filled the sample before others came, and so has places to spare.
    fn spare_place(&self) -> Option<usize> {
        // A text with more than half of the places is in two neighbouring ones.
        let pairs = self.posts.windows(2).filter(|pair| pair[0].minhash.is_like(pair[1].minhash));
        let mut copies = pairs.map(|pair| self.copies_of(pair[0].minhash));
        self.weakest_of(copies.find(|copies| copies.clone().count() > MOST_COPIES)?)
    }

    /// How many users a sampled post stands for, each weighted by their post's age. It is more, the smaller its chance was
    /// of being sampled, which for a much-copied text was among its copies only.
    pub fn users_behind(&self, post: &SampledPost) -> f64 {
        let weakest = if self.is_full() { self.weakest_copy(post.minhash) } else { None };
        let bar = weakest.map_or(self.bar, |at| self.posts[at].priority());
        let odds = (lifetimes(post.time) - bar).exp();
        (-lifetimes(self.last - post.time)).exp() / -(-odds).exp_m1()
    }

    pub fn update_bar(&mut self) {
        if self.is_full() {
            let lowest = self.posts.iter().map(SampledPost::priority).fold(f64::MAX, f64::min);
            self.bar = if self.spare_place().is_some() { f64::NEG_INFINITY } else { lowest };
        }
        self.count_texts();
    }

    pub fn count_texts(&mut self) {
        let ids = self.posts.iter().map(|post| &post.id);
        self.text_bytes = ids.chain(self.spellings.iter().map(|(text, _)| text)).map(heap_bytes).sum();
    }

    #[inline]
    pub fn spell(&mut self, spelling: &[u8]) {
        let is_it =
            |text: &str| text.len() == spelling.len() && (text.is_empty() || text.as_bytes() == spelling);
        if let Some((_, votes)) = self.spellings.iter_mut().find(|(text, _)| is_it(text)) {
            *votes = votes.saturating_add(1);
            return;
        }
        if self.spellings.len() < SPELLINGS {
            self.spellings.reserve_exact(1);
            self.spellings.push((CompactString::from_utf8_lossy(spelling), 1));
        } else {
            for (_, votes) in &mut self.spellings {
                *votes -= 1;
            }
            self.spellings.retain(|&(_, votes)| votes > 0);
        }
        self.count_texts();
    }

    /// An alarm stays, since the sampled posts may be only a few of those who pushed the term.
    pub fn forget(&mut self, is_unwanted: impl Fn(&SampledPost) -> bool) {
        let posts = |all: &[SampledPost]| all.iter().map(|post| f64::from(post.uses)).sum::<f64>();
        let len = self.posts.len();
        let before = posts(&self.posts);
        self.posts.retain(|post| !is_unwanted(post));
        if self.posts.len() < len {
            let left = posts(&self.posts);
            // Old sampled posts stand for few users now, so their posts at full weight would look like a flood.
            let decayed = |post: &SampledPost| f64::from(post.uses) * lifetimes(post.time - self.last).exp();
            self.weight = self.weight.min(self.posts.iter().map(decayed).sum());
            self.bar = f64::NEG_INFINITY;
            if 2.0 * left <= before {
                self.spellings.clear();
            }
            self.count_texts();
        }
    }

    pub fn forget_ids(&mut self, is_deleted: impl Fn(&str) -> bool) {
        for post in self.posts.iter_mut().filter(|post| is_deleted(&post.id)) {
            post.id = CompactString::default();
        }
        self.count_texts();
    }
}
