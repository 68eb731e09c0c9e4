//! What moderators have decided about terms: which are blocked, which are approved, and which count as another.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use heyday_sketch::{Bounds, Entry, Summary};
use heyday_text::{fold, link, parts, without_accents};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Block,
    /// It is never held for review.
    Approve,
    /// It counts as this term, which is no alias itself.
    Alias(String),
}

/// At most one rule for each term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Rule>", into = "BTreeMap<String, Rule>")]
pub struct Rules {
    terms: BTreeMap<String, Rule>,
    /// The aliases of each term that has any.
    aliases: BTreeMap<String, Vec<String>>,
    /// The blocked terms without their accents, and the phrases also as they would be in a hashtag.
    blocked_text: BTreeSet<String>,
}

impl From<BTreeMap<String, Rule>> for Rules {
    fn from(terms: BTreeMap<String, Rule>) -> Self {
        let mut aliases = BTreeMap::<String, Vec<String>>::new();
        for (term, rule) in &terms {
            if let Rule::Alias(target) = rule {
                aliases.entry(target.clone()).or_default().push(term.clone());
            }
        }
        let mut blocked_text = BTreeSet::new();
        for (term, _) in terms.iter().filter(|(_, rule)| **rule == Rule::Block) {
            let plain = without_accents(term);
            blocked_text.extend(plain.contains(' ').then(|| format!("#{}", plain.replace(' ', ""))));
            blocked_text.insert(plain);
            // A post may also have given a link as one of its phrases.
            blocked_text.extend(if link::is_link(term) { Some(fold(term)) } else { link::domain_key(term) });
        }
        Self { terms, aliases, blocked_text }
    }
}

impl From<Rules> for BTreeMap<String, Rule> {
    fn from(rules: Rules) -> Self {
        rules.terms
    }
}

/// Whether a text's term, or any word or phrase within it, is one of the wanted. The word of a
/// hashtag lies within it, and so do a link's domains and words.
pub(crate) fn mentions(term: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    if link::is_link(term) {
        let words = without_accents(&link::words_of(term));
        return is_wanted(term)
            || is_wanted(&link::with_other_scheme(term))
            || link::domains_of(term).iter().any(|domain| is_wanted(domain))
            || parts(&words).into_iter().any(is_wanted);
    }
    let bare = term.strip_prefix('#').unwrap_or(term);
    is_wanted(term) || is_wanted(bare) || parts(bare).into_iter().any(is_wanted)
}

impl Rules {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Rule)> {
        self.terms.iter().map(|(term, rule)| (term.as_str(), rule))
    }

    pub fn get(&self, term: &[u8]) -> Option<&Rule> {
        if self.terms.is_empty() { None } else { self.terms.get(str::from_utf8(term).ok()?) }
    }

    pub fn is_approved(&self, term: &[u8]) -> bool {
        self.get(term) == Some(&Rule::Approve)
    }

    /// Sets or clears some rules. An alias to an alias goes to its target, and one that would make a circle
    /// turns the old one round.
    pub fn change<'a>(&mut self, changes: impl IntoIterator<Item = (&'a str, Option<Rule>)>) {
        let mut terms = std::mem::take(&mut self.terms);
        for (term, rule) in changes {
            match rule {
                None => drop(terms.remove(term)),
                Some(Rule::Alias(named)) if named == term => {}
                Some(Rule::Alias(named)) => {
                    let old = Rule::Alias(term.into());
                    if terms.get(&named) == Some(&old) {
                        terms.remove(&named);
                    }
                    let alias = terms.get(&named).filter(|rule| matches!(rule, Rule::Alias(_)));
                    let new = alias.cloned().unwrap_or(Rule::Alias(named));
                    for rule in terms.values_mut().filter(|rule| **rule == old) {
                        *rule = new.clone();
                    }
                    terms.insert(term.into(), new);
                }
                Some(rule) => drop(terms.insert(term.into(), rule)),
            }
        }
        *self = terms.into();
    }

    /// The term that this one counts as.
    pub fn target<'a>(&'a self, term: &'a [u8]) -> &'a [u8] {
        match self.get(term) {
            Some(Rule::Alias(target)) => target.as_bytes(),
            _ => term,
        }
    }

    /// A term and its aliases.
    pub fn members<'a>(&'a self, term: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + Clone {
        let aliases =
            (!self.aliases.is_empty()).then(|| self.aliases.get(str::from_utf8(term).ok()?)).flatten();
        [term].into_iter().chain(aliases.into_iter().flatten().map(String::as_bytes))
    }

    /// The terms that have aliases.
    pub fn targets(&self) -> impl Iterator<Item = &[u8]> {
        self.aliases.keys().map(String::as_bytes)
    }

    /// The term that it counts as, if it has an alias or is one.
    pub fn group_of<'a>(&'a self, term: &'a [u8]) -> Option<&'a [u8]> {
        Some(self.target(term)).filter(|target| self.members(target).nth(1).is_some())
    }

    pub fn is_joined(&self, term: &[u8]) -> bool {
        self.group_of(term).is_some()
    }

    pub fn is_blocked(&self, term: &[u8], is_text: bool) -> bool {
        let has_blocked = |text: &str| mentions(text, |part| self.blocked_text.contains(part));
        let is_hit = |term: &[u8]| match str::from_utf8(term) {
            Ok(text) if is_text && text.is_ascii() => has_blocked(text),
            Ok(text) if is_text => has_blocked(&without_accents(text)),
            _ => self.get(term) == Some(&Rule::Block),
        };
        let target = self.target(term);
        !self.blocked_text.is_empty() && (is_hit(term) || target != term && is_hit(target))
    }

    /// The same counts, with each term that has aliases in the place of them all.
    pub fn join<'a>(&self, summary: &'a Summary, bounds_of: impl Fn(&[u8]) -> Bounds) -> Cow<'a, Summary> {
        if self.aliases.is_empty() {
            return Cow::Borrowed(summary);
        }
        let joined = self.targets().map(|key| {
            let Bounds { lower, upper } = bounds_of(key);
            Entry { key, lower, upper }
        });
        let entries = summary.iter().filter(|entry| !self.is_joined(entry.key)).chain(joined);
        let joined = Summary::from_entries(summary.total(), summary.floor(), entries);
        Cow::Owned(joined.expect("no key is in two groups"))
    }
}
