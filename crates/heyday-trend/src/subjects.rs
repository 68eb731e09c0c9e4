//! Deciding which rising terms of text are about the same thing, so that each subject gets one row.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use heyday_text::{MinHash, link, parts, without_accents};

use crate::Rules;
use crate::filter::Case;

/// A text that many of a row's posts are copies of.
pub(crate) struct CopiedText {
    minhash: MinHash,
    row: Box<[u8]>,
    count: u64,
    is_held: bool,
}

pub(crate) struct Subjects<'a> {
    cases: &'a [Case],
    rules: &'a Rules,
    terms: Vec<&'a str>,
    letters: Vec<String>,
    /// For each term, the other candidates that lie within it.
    parts: Vec<Vec<usize>>,
}

/// The same for "#BostonMarathon" and "boston marathon", for "hat" and "hats", and for "Muñoz" and "Munoz".
fn letters(term: &str) -> String {
    if link::is_link(term) {
        return term.into();
    }
    let mut letters = without_accents(term).replace(['#', ' ', '_', '\''], "");
    letters.truncate(letters.strip_suffix('s').map_or(letters.len(), str::len));
    // "Australian" goes with "Australia". Shorter words, such as "Ian" and "Asian", are too often something else.
    if letters.ends_with("ian") && letters.len() > 6 {
        letters.pop();
    }
    letters
}

/// The words and phrases within a term. A hashtag has none.
fn words_of(term: &str) -> Vec<&str> {
    if term.starts_with('#') { Vec::new() } else { parts(term) }
}

/// How far a term is above its usual count. `excess` alone may be of the last minutes for one term, and of the whole
/// window for another.
fn rise_of(case: &Case) -> f64 {
    case.figures.excess.max(case.figures.lower as f64 - case.figures.baseline)
}

/// The free words that rise mostly within a held phrase, each with that phrase. Alone they would be pieces of it.
pub(crate) fn parts_of_held(held: &[Case], free: &[Case], rules: &Rules) -> BTreeMap<Box<[u8]>, Box<[u8]>> {
    let mut found = BTreeMap::new();
    if held.is_empty() {
        return found;
    }
    let is_weak = |case: &&Case| !case.stats.stands_alone && !rules.is_approved(&case.figures.key);
    let weak = HashMap::<&str, &Case>::from_iter(free.iter().filter(is_weak).map(|case| (case.term(), case)));
    for phrase in held {
        for part in phrase.term().split(' ').filter_map(|word| weak.get(word)) {
            if phrase.figures.lower as f64 > 0.5 * part.figures.lower as f64 {
                found.entry(part.figures.key.clone()).or_insert_with(|| phrase.figures.key.clone());
            }
        }
    }
    found
}

impl<'a> Subjects<'a> {
    pub fn new(cases: &'a [Case], rules: &'a Rules) -> Self {
        let terms = Vec::from_iter(cases.iter().map(Case::term));
        let places = BTreeMap::from_iter(terms.iter().copied().zip(0..));
        let within =
            |term: &&str| Vec::from_iter(words_of(term).iter().flat_map(|part| places.get(part)).copied());
        let letters = terms.iter().map(|term| letters(term)).collect();
        Self { cases, rules, letters, parts: terms.iter().map(within).collect(), terms }
    }

    /// For each term, the longest phrase that accounts for most of its rise, or else itself.
    fn fullest_forms(&self) -> Vec<usize> {
        let mut fullest = Vec::from_iter(0..self.terms.len());
        // "April Fools" and "April Fool" account for "April" together.
        let mut rises = HashMap::<&str, f64>::new();
        for (case, letters) in self.cases.iter().zip(&self.letters).filter(|it| !it.0.term().starts_with('#'))
        {
            *rises.entry(letters).or_default() += rise_of(case);
        }
        let rise = |case: usize| rises.get(&*self.letters[case]).copied().unwrap_or(0.0);
        for (phrase, parts) in self.parts.iter().enumerate() {
            for &part in parts.iter().filter(|&&part| rise(phrase) > 0.5 * rise(part)) {
                if self.terms[phrase].len() > self.terms[fullest[part]].len() {
                    fullest[part] = phrase;
                }
            }
        }
        fullest
    }

    /// For each term without a row, the one that stands for it.
    pub fn choose(&self, copied: &mut Vec<CopiedText>) -> Vec<Option<Box<[u8]>>> {
        let fullest = self.fullest_forms();
        let key = |case: usize| self.cases[case].figures.key.clone();
        let mut rows = BTreeSet::new();
        let mut shown_as = vec![None; self.terms.len()];
        // The rows by their letters, by the candidates within them, and by their words.
        let mut by_letters = BTreeMap::<&str, usize>::new();
        let mut by_part = BTreeMap::<usize, usize>::new();
        let mut by_word = BTreeMap::<&str, Vec<usize>>::new();
        // A thousand phrases may share a word, and only those that share a post too are worth comparing.
        let mut by_post = HashMap::<(u32, i64), Vec<usize>>::new();
        for (case, &form) in fullest.iter().enumerate() {
            if !rows.contains(&form) && shown_as[form].is_none() {
                let Case { figures: candidate, stats, hold, .. } = &self.cases[form];
                let term = self.terms[form];
                let words = words_of(term);
                let met = BTreeSet::from_iter(stats.posts().filter_map(|post| by_post.get(&post)).flatten());
                let neighbours =
                    words.iter().filter(|_| !met.is_empty()).filter_map(|word| by_word.get(word)).flatten();
                let mut neighbours = neighbours.filter(|row| met.contains(row)).copied();
                let row = (by_letters.get(&*self.letters[form]).or(by_part.get(&form)).copied())
                    .or_else(|| self.parts[form].iter().copied().find(|part| rows.contains(part)))
                    .or_else(|| neighbours.find(|&row| stats.goes_with(&self.cases[row].stats)));
                // "Fool's Day" overlaps "April Fool", which has gone to the row of "April Fools".
                let overlapped = || {
                    let mut others = self.parts[form].iter().map(|&part| fullest[part]);
                    let other =
                        others.find(|&it| shown_as[it].is_some() && stats.goes_with(&self.cases[it].stats));
                    shown_as[other?].clone()
                };
                let is_approved = self.rules.is_approved(&candidate.key);
                let least_share = 0.5 * candidate.excess_share;
                let original = || {
                    copied.iter().find(|it| {
                        let is_free = is_approved || it.is_held && stats.stands_alone;
                        !is_free
                            && stats.share_like(it.minhash) >= least_share
                            && it.count as f64 >= 0.5 * candidate.excess
                    })
                };
                shown_as[form] = row.map(key).or_else(overlapped).or_else(|| Some(original()?.row.clone()));
                if shown_as[form].is_none() {
                    rows.insert(form);
                    by_letters.insert(&self.letters[form], form);
                    by_part.extend(self.parts[form].iter().map(|&part| (part, form)));
                    for post in stats.posts() {
                        by_post.entry(post).or_default().push(form);
                    }
                    for word in words {
                        by_word.entry(word).or_default().push(form);
                    }
                    if let Some(minhash) = stats.copied_text() {
                        copied.push(CopiedText {
                            minhash,
                            row: key(form),
                            count: candidate.lower,
                            is_held: hold.is_some(),
                        });
                    }
                }
            }
            if case != form && !rows.contains(&case) {
                shown_as[case] = shown_as[form].clone().or(Some(key(form)));
            }
        }
        self.join_other_forms(&mut shown_as);
        shown_as
    }

    /// A term without a row brings its other forms along: "#DiegoCosta" goes where "Diego Costa" went.
    fn join_other_forms(&self, shown_as: &mut [Option<Box<[u8]>>]) {
        let mut rows = HashMap::<&str, Box<[u8]>>::new();
        for (case, row) in shown_as.iter().enumerate() {
            if let Some(row) = row {
                rows.entry(&self.letters[case]).or_insert_with(|| row.clone());
            }
        }
        let ranks = HashMap::<&[u8], usize>::from_iter(self.cases.iter().map(|it| &*it.figures.key).zip(0..));
        // From the last, so that a row which moves later takes all of its terms with it.
        for case in (0..shown_as.len()).rev() {
            let Some(row) = rows.get(&*self.letters[case]).filter(|_| shown_as[case].is_none()) else {
                continue;
            };
            let key = &self.cases[case].figures.key;
            if ranks.get(&**row).is_some_and(|&rank| rank < case) && !self.rules.is_approved(key) {
                for other in shown_as.iter_mut().flatten().filter(|other| *other == key) {
                    other.clone_from(row);
                }
                shown_as[case] = Some(row.clone());
            }
        }
    }
}
