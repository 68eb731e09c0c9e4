//! Who is behind a campaign.
//!
//! A held term's sample shows a few of its [`Suspects`]. Terms with the same suspects are one campaign. Among all posts
//! of those terms, the suspect ones are those that fit the signal, so people who merely used a term are left alone.

use std::collections::{BTreeMap, BTreeSet};

use heyday_text::MinHash;

use crate::samples::INSISTENT_POSTS;
use crate::{Signal, user_hash};

/// A campaign is compared with other terms by so many of its texts.
const MAX_TEXTS: usize = 96;

/// What the samples show of those who push a term, or several.
#[derive(Clone, Debug, Default)]
pub struct Suspects {
    pub(crate) signals: BTreeSet<Signal>,
    /// Their hashes.
    pub(crate) users: BTreeSet<u32>,
    /// The copies among their posts.
    pub(crate) texts: Vec<MinHash>,
}

/// A post with some of a campaign's terms.
#[derive(Clone, Debug)]
pub struct CampaignPost {
    pub user: String,
    /// Empty if it has none.
    pub id: String,
    pub minhash: MinHash,
    /// One bit for each of the terms that it has.
    pub terms: u64,
}

impl CampaignPost {
    pub const MAX_TERMS: usize = u64::BITS as usize;
}

impl Suspects {
    fn is_copy(&self, text: MinHash) -> bool {
        !text.is_repost() && self.texts.iter().any(|copy| copy.is_like(text))
    }

    /// Whether a third of another term's suspects are among these, or half of its texts are copies of these.
    pub fn include(&self, other: &Self) -> bool {
        let users = other.users.iter().filter(|user| self.users.contains(user)).count();
        let texts = other.texts.iter().filter(|&&text| self.is_copy(text)).count();
        users >= other.users.len().min(self.users.len()).div_ceil(3).max(2)
            || texts >= other.texts.len().div_ceil(2).max(1)
    }

    pub fn join(&mut self, other: &Self) {
        self.signals.extend(&other.signals);
        self.users.extend(&other.users);
        self.texts.extend(other.texts.iter().take(MAX_TEXTS.saturating_sub(self.texts.len())));
    }

    /// The suspect ones among the posts, in the same order.
    pub fn posts_among<'a>(&self, posts: &'a [CampaignPost]) -> Vec<&'a CampaignPost> {
        let mut accounts = BTreeMap::<&str, (usize, u64)>::new();
        for post in posts {
            let (len, terms) = accounts.entry(&post.user).or_default();
            *len += 1;
            *terms |= post.terms;
        }
        let fits = |post: &CampaignPost, signal: Signal| {
            let (len, terms) = accounts[&*post.user];
            match signal {
                Signal::SimilarTexts => self.is_copy(post.minhash),
                Signal::FewAccounts => len >= INSISTENT_POSTS.into(),
                Signal::SameGroup => {
                    len > 1 && terms.count_ones() > 1 || self.users.contains(&user_hash(post.user.as_bytes()))
                }
            }
        };
        posts.iter().filter(|post| self.signals.iter().any(|&signal| fits(post, signal))).collect()
    }
}
