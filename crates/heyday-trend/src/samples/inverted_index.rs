//! An index from each user to the terms whose samples have a post of theirs, so that looking for a group of accounts
//! need not go through every term's sample.

use super::TermSample;

/// With fewer sampled posts than this it is cheap enough to be always up to date.
const SMALL: usize = 20_000;
/// A larger one is made anew after a post for every so many of them, or when windows have moved on.
const SAMPLED_POSTS_PER_POST: usize = 16;

#[derive(Default)]
pub(super) struct InvertedIndex {
    /// In order: a user, and a place in `terms`.
    pairs: Vec<(u32, u32)>,
    terms: Vec<u64>,
    /// How many posts there had been, and the end of the window that it was made for.
    made: Option<(u64, i64)>,
}

impl InvertedIndex {
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.pairs[..]) + size_of_val(&self.terms[..])
    }

    pub fn renew<'a>(&mut self, posts: u64, end: i64, samples: impl Iterator<Item = &'a TermSample>) {
        let is_good = |(made_at, made_for): (u64, i64)| {
            let is_near = (posts - made_at) < (self.pairs.len() / SAMPLED_POSTS_PER_POST) as u64;
            posts == made_at || (self.pairs.len() >= SMALL && is_near && end <= made_for)
        };
        if self.made.is_some_and(is_good) {
            return;
        }
        *self = Self { made: Some((posts, end)), ..Self::default() };
        for (sample, place) in samples.zip(0..) {
            self.terms.push(sample.hash);
            self.pairs.extend(sample.posts.iter().map(|post| (post.user, place)));
        }
        self.pairs.shrink_to_fit();
        self.pairs.sort_unstable();
    }

    /// The hashes of the terms that had at least `least` of these users among their sampled posts.
    pub fn terms_of(&self, users: impl Iterator<Item = u32>, least: usize) -> Vec<u64> {
        let of_user = |user: u32| {
            let pairs = &self.pairs[self.pairs.partition_point(|&(other, _)| other < user)..];
            pairs.iter().take_while(move |&&(other, _)| other == user).map(|&(_, place)| place)
        };
        let mut places = Vec::from_iter(users.flat_map(of_user));
        places.sort_unstable();
        let often = places.chunk_by(|a, b| a == b).filter(|same| same.len() >= least);
        let mut terms = Vec::from_iter(often.map(|same| self.terms[same[0] as usize]));
        // The table that they came from has another order in every run.
        terms.sort_unstable();
        terms
    }
}
