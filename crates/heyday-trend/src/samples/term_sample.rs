//! What is known of one term.

use std::ops::Range;

use compact_str::CompactString;
use heyday_core::hash;
use heyday_text::MinHash;
use xxhash_rust::xxh3::xxh3_64;

use super::words::Words;
use super::{Post, ScopeMask, Signal};
use crate::{HOUR, MINUTE};

pub(super) const SAMPLE_SIZE: usize = 24;
pub(super) const SPELLINGS: usize = 3;
/// What the allocator adds to a term sample's three blocks.
const OVERHEAD_BYTES: usize = 48;

/// The higher it is, the likelier the user is to be a sampled post.
#[inline]
pub fn user_hash(user: &[u8]) -> u32 {
    xxh3_64(user) as u32
}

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
    pub posts: u16,
    /// These are of the latest of those posts that counted.
    pub time: i64,
    pub id: CompactString,
    pub minhash: MinHash,
    pub scopes: ScopeMask,
    pub words: Words,
}

impl SampledPost {
    pub fn priority(&self, lifetime_micros: i64) -> f64 {
        self.time as f64 / lifetime_micros as f64 + f64::from(self.sampling_key)
    }

    pub fn is_same_post(&self, other: &Self) -> bool {
        (self.user, self.time, self.minhash, &self.id) == (other.user, other.time, other.minhash, &other.id)
    }
}

/// A post, with what every one of its terms needs worked out.
#[derive(Clone, Copy)]
pub(super) struct Observation<'a> {
    post: Post<'a>,
    user: u32,
    words: Words,
    sampling_key: f32,
    priority: f64,
    lifetime_micros: i64,
}

impl<'a> Observation<'a> {
    /// A post without a user stands for a user of its own.
    pub fn of(post: &Post<'a>, number: u64, lifetime_micros: i64) -> Self {
        let user = match post.user {
            [] => hash::of_pair(number, post.id) as u32,
            user => user_hash(user),
        };
        Self {
            post: *post,
            user,
            words: Words::of(post.words, user),
            sampling_key: sampling_key(user),
            priority: 0.0,
            lifetime_micros,
        }
        .at(post.time)
    }

    pub fn at(mut self, time: i64) -> Self {
        (self.post.time, self.priority) =
            (time, time as f64 / self.lifetime_micros as f64 + f64::from(self.sampling_key));
        self
    }

    fn sampled_post(&self, posts: u16) -> SampledPost {
        let Post { time, user, id, minhash, scopes, .. } = self.post;
        let id = CompactString::from_utf8_lossy(id);
        SampledPost {
            user: self.user,
            has_user: !user.is_empty(),
            sampling_key: self.sampling_key,
            posts,
            time,
            id,
            minhash,
            scopes,
            words: self.words,
        }
    }
}

fn heap_bytes(text: &CompactString) -> usize {
    if text.is_heap_allocated() { text.len() + 16 } else { 0 }
}

pub(super) struct TermSample {
    pub hash: u64,
    /// The times of its oldest and newest posts, and its decayed count at the second.
    pub first: i64,
    pub last: i64,
    pub weight: f64,
    /// The lowest priority of a sampled post, once there is no room for more.
    pub bar: f64,
    pub sampled_posts: Vec<SampledPost>,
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
            weight: 0.0,
            bar: f64::NEG_INFINITY,
            sampled_posts: Vec::new(),
            spellings: Vec::new(),
            alarm: None,
            text_bytes: 0,
        }
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let lists = self.sampled_posts.capacity() * size_of::<SampledPost>()
            + self.spellings.capacity() * size_of::<(CompactString, u32)>();
        size_of::<Self>() + OVERHEAD_BYTES + lists + self.text_bytes
    }

    /// Where it lies in a table.
    #[inline]
    pub fn place(&self) -> u64 {
        hash::of_number(self.hash)
    }

    pub fn is_full(&self) -> bool {
        self.sampled_posts.len() == SAMPLE_SIZE
    }

    pub fn within(&self, times: &Range<i64>) -> impl Iterator<Item = &SampledPost> + Clone {
        self.sampled_posts.iter().filter(|sampled_post| times.contains(&sampled_post.time))
    }

    /// Posts in a lifetime. A young term sample is judged by its pace so far, or no new term could ever stay.
    pub fn rate(&self, now: i64, lifetime_micros: i64) -> f64 {
        let lifetimes = |micros: i64| micros as f64 / lifetime_micros as f64;
        let age = lifetimes(now - self.first + MINUTE / 2).min(1.0);
        self.weight * (-lifetimes(now - self.last)).exp() / age
    }

    #[inline]
    pub fn see(&mut self, observation: &Observation<'_>, posts: u32) {
        let time = observation.post.time;
        let is_counted = posts > 0;
        let posts = f64::from(posts);
        if is_counted {
            let decay = |micros: i64| (-micros as f64 / observation.lifetime_micros as f64).exp();
            self.weight = match time - self.last {
                0 => self.weight + posts,
                later @ 1.. => self.weight * decay(later) + posts,
                earlier => self.weight + posts * decay(-earlier),
            };
            (self.first, self.last) = (self.first.min(time), self.last.max(time));
        }
        if observation.priority >= self.bar {
            self.call(observation, is_counted);
        }
    }

    fn call(&mut self, observation: &Observation<'_>, may_join: bool) {
        let time = observation.post.time;
        let is_full = self.is_full();
        match self.sampled_posts.iter_mut().find(|sampled_post| sampled_post.user == observation.user) {
            Some(known) if time < known.time - HOUR => return,
            Some(known) if may_join && time >= known.time => {
                *known = observation.sampled_post(if time - known.time > HOUR {
                    1
                } else {
                    known.posts.saturating_add(1)
                });
            }
            Some(known) => known.posts = known.posts.saturating_add(1),
            None if !may_join => return,
            None if is_full => {
                let priority =
                    |sampled_post: &SampledPost| sampled_post.priority(observation.lifetime_micros);
                let weakest =
                    self.sampled_posts.iter_mut().min_by(|a, b| priority(a).total_cmp(&priority(b)));
                *weakest.expect("it is full") = observation.sampled_post(1);
            }
            None => {
                if self.sampled_posts.len() == self.sampled_posts.capacity() {
                    self.sampled_posts.reserve_exact(self.sampled_posts.len().clamp(1, 8));
                }
                self.sampled_posts.push(observation.sampled_post(1));
            }
        }
        self.take_stock(observation.lifetime_micros);
    }

    pub fn take_stock(&mut self, lifetime_micros: i64) {
        if self.is_full() {
            self.bar = self
                .sampled_posts
                .iter()
                .map(|sampled_post| sampled_post.priority(lifetime_micros))
                .fold(f64::MAX, f64::min);
        }
        self.count_texts();
    }

    fn count_texts(&mut self) {
        let ids = self.sampled_posts.iter().map(|sampled_post| &sampled_post.id);
        self.text_bytes = ids.chain(self.spellings.iter().map(|(text, _)| text)).map(heap_bytes).sum();
    }

    #[inline]
    pub fn spell(&mut self, spelling: &[u8]) {
        let is_it = |text: &CompactString| {
            text.len() == spelling.len() && (text.is_empty() || text.as_bytes() == spelling)
        };
        if let Some((_, votes)) = self.spellings.iter_mut().find(|(text, _)| is_it(text)) {
            *votes = votes.saturating_add(1);
            return;
        }
        if self.spellings.len() < SPELLINGS {
            self.spellings.reserve_exact(1);
            self.spellings.push((CompactString::from_utf8_lossy(spelling), 1));
        } else {
            self.spellings.iter_mut().for_each(|(_, votes)| *votes -= 1);
            self.spellings.retain(|&(_, votes)| votes > 0);
        }
        self.count_texts();
    }

    /// An alarm stays, since the sampled posts may be only a few of those who pushed the term.
    pub fn forget(&mut self, lifetime_micros: i64, is_unwanted: impl Fn(&SampledPost) -> bool) {
        let posts =
            |all: &[SampledPost]| all.iter().map(|sampled_post| f64::from(sampled_post.posts)).sum::<f64>();
        let len = self.sampled_posts.len();
        let before = posts(&self.sampled_posts);
        self.sampled_posts.retain(|sampled_post| !is_unwanted(sampled_post));
        if self.sampled_posts.len() < len {
            let left = posts(&self.sampled_posts);
            // Old sampled posts stand for few users now, so their posts at full weight would look like a flood.
            let decayed = |it: &SampledPost| {
                f64::from(it.posts) * ((it.time - self.last) as f64 / lifetime_micros as f64).exp()
            };
            (self.weight, self.bar) =
                (self.weight.min(self.sampled_posts.iter().map(decayed).sum()), f64::NEG_INFINITY);
            if 2.0 * left <= before {
                self.spellings.clear();
            }
            self.count_texts();
        }
    }

    pub fn forget_ids(&mut self, is_deleted: impl Fn(&str) -> bool) {
        for sampled_post in self.sampled_posts.iter_mut().filter(|sampled_post| is_deleted(&sampled_post.id))
        {
            sampled_post.id = CompactString::default();
        }
        self.count_texts();
    }
}
