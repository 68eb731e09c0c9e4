//! Why a term is kept from the public until a moderator approves it.

use std::collections::BTreeSet;

use heyday_text::{fold, is_crude, link, without_accents, words_of};
use wildmatch::WildMatch;

use crate::rules::mentions;
use crate::{Rules, Signal};

const MAX_DENIED_WORDS: usize = 10_000;
/// Each is tried on every term of a list.
const MAX_DENIED_PATTERNS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Campaign(Signal),
    Crude,
    Denied,
    /// Every term of the stream waits for a moderator.
    Review,
}

impl Hold {
    pub fn all() -> impl Iterator<Item = Self> {
        Signal::ALL.into_iter().map(Self::Campaign).chain([Self::Crude, Self::Denied, Self::Review])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Campaign(Signal::FewAccounts) => "few_accounts",
            Self::Campaign(Signal::SimilarTexts) => "similar_texts",
            Self::Campaign(Signal::SameGroup) => "same_group",
            Self::Crude => "crude",
            Self::Denied => "denied",
            Self::Review => "review",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Campaign(Signal::FewAccounts) => "a few accounts keep posting it",
            Self::Campaign(Signal::SimilarTexts) => "most of its posts have near-identical texts",
            Self::Campaign(Signal::SameGroup) => "it comes from the same accounts as other terms did",
            Self::Crude => "it has a crude word",
            Self::Denied => "it matches the stream's `deny` list",
            Self::Review => "no moderator has approved it yet",
        }
    }
}

/// The terms that are held for what they say, whoever posts them.
#[derive(Clone, Debug, Default)]
pub struct HeldWords {
    /// By default, for text only.
    crude: Option<bool>,
    words: BTreeSet<String>,
    patterns: Vec<WildMatch>,
    /// Whether all other terms are held too.
    pub reviews_first: bool,
}

fn plain(text: &str) -> String {
    link::key(text).unwrap_or_else(|| without_accents(&fold(text)))
}

impl HeldWords {
    pub const USUAL: Self =
        Self { crude: None, words: BTreeSet::new(), patterns: Vec::new(), reviews_first: false };

    /// In `deny`, `*` stands for any characters and `?` for one.
    pub fn new(crude: Option<bool>, deny: &[String]) -> Result<Self, String> {
        let mut held = Self { crude, ..Self::default() };
        held.words.extend(deny.iter().filter_map(|entry| link::domain_key(&fold(entry))));
        held.words.extend(deny.iter().filter_map(|entry| link::key_of_address(entry)));
        for entry in deny.iter().map(|entry| plain(entry)).filter(|entry| !entry.is_empty()) {
            if entry.contains(['*', '?']) {
                held.patterns.push(WildMatch::new(&entry));
            } else {
                // A phrase is also denied as it would be in a hashtag.
                held.words.insert(format!("#{}", entry.trim_start_matches('#').replace(' ', "")));
                // No term has more than three words, so a longer entry holds its pieces.
                let words = Vec::from_iter(entry.split(' '));
                held.words.extend(words.windows(3).map(|piece| piece.join(" ")));
                held.words.insert(entry);
            }
        }
        if deny.len() > MAX_DENIED_WORDS || held.patterns.len() > MAX_DENIED_PATTERNS {
            return Err(format!(
                "may have 10,000 entries at most, and {MAX_DENIED_PATTERNS} with `*` or `?`"
            ));
        }
        Ok(held)
    }

    /// Why a term is held for its words, unless it is approved. `name` is its most common spelling, or a plain item itself.
    pub fn hold_of_term(&self, rules: &Rules, term: &[u8], name: &str, is_text: bool) -> Option<Hold> {
        self.hold_of(name, is_text).filter(|_| !rules.is_approved(term))
    }

    /// The same for any text.
    pub fn hold_of(&self, name: &str, is_text: bool) -> Option<Hold> {
        let is_denied =
            |part: &str| self.words.contains(part) || self.patterns.iter().any(|it| it.matches(part));
        let has_deny = !self.words.is_empty() || !self.patterns.is_empty();
        let has_denied = |text: &str| mentions(&plain(text), is_denied);
        if has_deny && (has_denied(name) || name.starts_with('#') && has_denied(&words_of(name).join(" "))) {
            return Some(Hold::Denied);
        }
        let has_crude = || if link::is_link(name) { is_crude(&link::words_of(name)) } else { is_crude(name) };
        if self.crude.unwrap_or(is_text) && has_crude() {
            return Some(Hold::Crude);
        }
        self.reviews_first.then_some(Hold::Review)
    }
}
