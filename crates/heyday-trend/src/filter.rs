//! From candidates to a list that people can read: one row for each subject, and none that is being pushed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hashbrown::HashMap;
use heyday_text::{MinHash, parts};

use crate::samples::SampleStats;
use crate::story::join_by_co_occurrence;
use crate::{Candidate, Rule, Rules, ScopeMask, Signal, StreamSamples};

/// More than are shown, since some may be deleted.
const SAMPLES: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Trend {
    pub figures: Candidate,
    /// Only for a term of text.
    pub name: Option<String>,
    pub samples: Vec<String>,
    pub signal: Option<Signal>,
    /// The rows of a story have the same number, and a row by itself has 0.
    pub story: u32,
    /// Whether its story may change once the embedding model has caught up.
    pub awaits_model: bool,
    /// Whether only a reader who is trusted may see it, as it is not known to have `min_users`.
    pub is_private: bool,
    /// A server adds these: when the rise began, and the count of the last day.
    pub since: Option<i64>,
    pub day_count: u64,
}

/// Why an item that is rising has no row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Omission {
    Blocked,
    FewUsers(usize),
    /// It is a part or another form of this term, or comes from the same copied post.
    ShownAs(Box<[u8]>),
}

/// Each list is by falling score, ties by key.
#[derive(Default)]
pub(crate) struct Filtered {
    pub listed: Vec<Trend>,
    pub held: Vec<Trend>,
    pub omitted: BTreeMap<Box<[u8]>, Omission>,
}

/// Lends a stream's samples for one short step at a time, since a server's writes wait for it meanwhile.
pub trait SampleAccess {
    fn with_samples<T>(&mut self, step: impl FnOnce(&mut StreamSamples) -> T) -> T;
}

impl SampleAccess for StreamSamples {
    fn with_samples<T>(&mut self, step: impl FnOnce(&mut StreamSamples) -> T) -> T {
        step(self)
    }
}

pub struct TrendFilter<'a, L> {
    pub stream_samples: &'a mut L,
    pub rules: &'a Rules,
    pub times: Range<i64>,
    pub scope: ScopeMask,
    pub is_text: bool,
    pub min_users: usize,
    pub signals: &'a [Signal],
}

/// A text that many of a row's posts are copies of.
struct CopiedText {
    minhash: MinHash,
    row: Box<[u8]>,
    count: u64,
}

type Case = (Candidate, SampleStats);

impl<L: SampleAccess> TrendFilter<'_, L> {
    pub(crate) fn apply(&mut self, mut candidates: Vec<Candidate>) -> Filtered {
        let mut filtered = Filtered::default();
        let rules = self.rules;
        if candidates.is_empty() {
            return filtered;
        }
        let blocked = candidates.extract_if(.., |candidate| rules.is_blocked(&candidate.key, self.is_text));
        filtered.omitted.extend(blocked.map(|candidate| (candidate.key, Omission::Blocked)));
        let terms = Vec::from_iter(candidates.iter().flat_map(|candidate| rules.members(&candidate.key)));
        let stats = |it: &mut StreamSamples| it.all_stats(&terms, &self.times, self.scope, self.signals);
        let mut all_stats = self.stream_samples.with_samples(stats).into_iter();

        let mut free = Vec::new();
        let mut held = Vec::new();
        for candidate in candidates {
            let members = Vec::from_iter(all_stats.by_ref().take(rules.members(&candidate.key).count()));
            let known = members.iter().filter(|member| member.len() > 0 || member.users.is_some());
            let users = known.map(|member| member.users).sum();
            let mut stats =
                members.into_iter().max_by_key(SampleStats::len).expect("a term is its own member");
            stats.signal.take_if(|_| rules.get(&candidate.key) == Some(&Rule::Approve));
            match users {
                Some(users @ 1..) if users < self.min_users => {
                    filtered.omitted.insert(candidate.key, Omission::FewUsers(users));
                }
                _ if stats.signal.is_some() => held.push((candidate, stats)),
                _ => free.push((candidate, stats)),
            }
        }
        // A held term must not stand for a free one, but a word that rises only by its copies goes with it.
        let mut copied = Vec::new();
        filtered.held = self.rows(held, &mut copied, &mut filtered.omitted);
        filtered.listed = self.rows(free, &mut copied, &mut filtered.omitted);
        filtered
    }

    fn rows(
        &mut self,
        cases: Vec<Case>,
        copied: &mut Vec<CopiedText>,
        omitted: &mut BTreeMap<Box<[u8]>, Omission>,
    ) -> Vec<Trend> {
        let mut shown_as = vec![None; cases.len()];
        if self.is_text {
            shown_as = Subjects::new(&cases, self.rules).choose(copied);
        }
        let mut rows = Vec::new();
        let mut all_stats = Vec::new();
        for ((figures, stats), shown_as) in cases.into_iter().zip(shown_as) {
            if let Some(other) = shown_as {
                omitted.insert(figures.key, Omission::ShownAs(other));
            } else {
                rows.push(Trend { figures, signal: stats.signal, ..Trend::default() });
                all_stats.push(stats);
            }
        }
        if !rows.is_empty() {
            self.describe(&mut rows);
        }
        if self.is_text {
            join_by_co_occurrence(&mut rows, &all_stats, self.rules);
        }
        rows
    }

    /// Gives them their names and samples.
    fn describe(&mut self, rows: &mut [Trend]) {
        self.stream_samples.with_samples(|stream_samples| {
            for Trend { figures, name, samples, .. } in rows {
                let of_member = |member| stream_samples.samples(member, &self.times, self.scope, SAMPLES);
                // From one member, so that they stay different users'.
                *samples =
                    self.rules.members(&figures.key).map(of_member).max_by_key(Vec::len).unwrap_or_default();
                *name = self.is_text.then(|| StreamSamples::name([&*stream_samples], &figures.key));
            }
        });
    }
}

/// Deciding which of some terms of text are about the same thing.
struct Subjects<'a> {
    cases: &'a [Case],
    rules: &'a Rules,
    terms: Vec<&'a str>,
    /// For each term, the other candidates that lie within it.
    parts: Vec<Vec<usize>>,
}

/// The same for "#BostonMarathon" and "boston marathon", and for "hat" and "hats".
fn letters(term: &str) -> String {
    let mut letters = term.replace(['#', ' ', '_', '\''], "");
    letters.truncate(letters.strip_suffix('s').map_or(letters.len(), str::len));
    letters
}

/// The words and phrases within a term. A hashtag has none.
fn words_of(term: &str) -> Vec<&str> {
    if term.starts_with('#') { Vec::new() } else { parts(term) }
}

impl<'a> Subjects<'a> {
    fn new(cases: &'a [Case], rules: &'a Rules) -> Self {
        let terms = Vec::from_iter(cases.iter().map(|(it, _)| str::from_utf8(&it.key).unwrap_or_default()));
        let places = BTreeMap::from_iter(terms.iter().copied().zip(0..));
        let within =
            |term: &&str| Vec::from_iter(words_of(term).iter().flat_map(|part| places.get(part)).copied());
        Self { cases, rules, parts: terms.iter().map(within).collect(), terms }
    }

    /// For each term, the longest phrase that accounts for most of its rise, or else itself.
    fn fullest_forms(&self) -> Vec<usize> {
        let mut fullest = Vec::from_iter(0..self.terms.len());
        let excess = |case: usize| self.cases[case].0.excess;
        for (phrase, parts) in self.parts.iter().enumerate() {
            for &part in parts.iter().filter(|&&part| excess(phrase) > 0.5 * excess(part)) {
                if self.terms[phrase].len() > self.terms[fullest[part]].len() {
                    fullest[part] = phrase;
                }
            }
        }
        fullest
    }

    /// For each term without a row, the one that stands for it.
    fn choose(&self, copied: &mut Vec<CopiedText>) -> Vec<Option<Box<[u8]>>> {
        let fullest = self.fullest_forms();
        let key = |case: usize| self.cases[case].0.key.clone();
        let mut rows = BTreeSet::new();
        let mut shown_as = vec![None; self.terms.len()];
        // The rows by their letters, by the candidates within them, and by their words.
        let mut by_letters = BTreeMap::<String, usize>::new();
        let mut by_part = BTreeMap::<usize, usize>::new();
        let mut by_word = BTreeMap::<&str, Vec<usize>>::new();
        // A thousand phrases may share a word, and only those that share a post too are worth comparing.
        let mut by_post = HashMap::<(u32, i64), Vec<usize>>::new();
        for (case, &form) in fullest.iter().enumerate() {
            if !rows.contains(&form) && shown_as[form].is_none() {
                let (candidate, stats) = &self.cases[form];
                let term = self.terms[form];
                let words = words_of(term);
                let met = BTreeSet::from_iter(stats.posts().filter_map(|post| by_post.get(&post)).flatten());
                let neighbours =
                    words.iter().filter(|_| !met.is_empty()).filter_map(|word| by_word.get(word)).flatten();
                let mut neighbours = neighbours.filter(|row| met.contains(row)).copied();
                let row = (by_letters.get(&letters(term)).or(by_part.get(&form)).copied())
                    .or_else(|| self.parts[form].iter().copied().find(|part| rows.contains(part)))
                    .or_else(|| neighbours.find(|&row| stats.goes_with(&self.cases[row].1)));
                let is_approved = self.rules.get(&candidate.key) == Some(&Rule::Approve);
                let least_share = 0.5 * candidate.excess_share;
                let original = || {
                    copied.iter().find(|it| {
                        !is_approved
                            && stats.share_like(it.minhash) >= least_share
                            && it.count as f64 >= 0.5 * candidate.excess
                    })
                };
                shown_as[form] = row.map(key).or_else(|| Some(original()?.row.clone()));
                if shown_as[form].is_none() {
                    rows.insert(form);
                    by_letters.insert(letters(term), form);
                    by_part.extend(self.parts[form].iter().map(|&part| (part, form)));
                    for post in stats.posts() {
                        by_post.entry(post).or_default().push(form);
                    }
                    for word in words {
                        by_word.entry(word).or_default().push(form);
                    }
                    if let Some(minhash) = stats.copied_text() {
                        copied.push(CopiedText { minhash, row: key(form), count: candidate.lower });
                    }
                }
            }
            if case != form && !rows.contains(&case) {
                shown_as[case] = shown_as[form].clone().or(Some(key(form)));
            }
        }
        shown_as
    }
}
