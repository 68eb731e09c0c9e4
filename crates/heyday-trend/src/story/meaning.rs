//! Terms that say the same in other words or another language.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Embedder, Groups, Sense};
use crate::{Trend, fold, is_minor};

/// Only so many of a list's first rows are embedded.
const EMBEDDED_ROWS: usize = 100;
/// The least cosine of two names.
const LIKENESS: f32 = 0.82;
/// Names with the very same word are often of one language, and then their other words are no translations.
const LIKENESS_WITH_COMMON_WORD: f32 = 0.88;
/// Single words of one kind, such as two towns, come closer than phrases do.
const LIKENESS_OF_SINGLE_WORDS: f32 = 0.92;
/// Two names share the pairs of words with this cosine, or else their closest pair.
const SHARED_WORD: f32 = 0.85;
/// Without their shared words, two names must keep this cosine, and lose no more than that.
const LIKENESS_OF_REST: f32 = 0.6;
const MOST_LOST: f32 = 0.25;

struct Meaning {
    sense: Arc<Sense>,
    numbers: BTreeSet<String>,
}

/// One of a name's words that is neither minor nor a number.
struct Word {
    folded: String,
    sense: Arc<Sense>,
}

fn is_number(word: &str) -> bool {
    word.starts_with(char::is_numeric)
}

impl Word {
    /// That of the closest of the others.
    fn likeness(&self, others: &[Self]) -> f32 {
        others.iter().map(|other| self.sense.vectors.likeness(&other.sense.vectors)).fold(0.0, f32::max)
    }
}

impl Meaning {
    fn new(sense: Arc<Sense>) -> Self {
        let numbers = sense.words.iter().filter(|word| is_number(word)).map(|word| fold(word)).collect();
        Self { sense, numbers }
    }

    fn words(&self, embedder: &dyn Embedder) -> Option<Vec<Word>> {
        let words = self.sense.words.iter().flat_map(|word| word.split(['\'', '’']));
        let words = words.filter(|word| !word.is_empty() && !is_number(word) && !is_minor(word));
        // All are asked for, even after one that is not known yet.
        let words =
            Vec::from_iter(words.map(|word| Some(Word { sense: embedder.sense(word)?, folded: fold(word) })));
        words.into_iter().collect()
    }

    fn is_same(&self, other: &Self, embedder: &dyn Embedder) -> bool {
        // To a model, one number is much like another.
        let numbers_agree = self.numbers.is_subset(&other.numbers) || other.numbers.is_subset(&self.numbers);
        let (own, theirs) = (&self.sense, &other.sense);
        let likeness = own.vectors.likeness(&theirs.vectors);
        if !numbers_agree || likeness < LIKENESS {
            return false;
        }
        if own.words.len() == 1 && theirs.words.len() == 1 {
            return likeness >= LIKENESS_OF_SINGLE_WORDS;
        }
        let (Some(a), Some(b)) = (self.words(embedder), other.words(embedder)) else { return false };
        let bar = a.iter().map(|word| word.likeness(&b)).fold(0.0, f32::max).min(SHARED_WORD);
        let [in_a, in_b] = [(&a, &b), (&b, &a)].map(|(words, others)| {
            let shared = words.iter().filter(|word| word.likeness(others) >= bar);
            Vec::from_iter(shared.map(|word| &word.sense.vectors))
        });
        if in_a.len() == a.len() || in_b.len() == b.len() {
            return true;
        }
        // A word may have been swapped. "Hurricane" drowns out "Katrina" and "Rita", unless it is taken away.
        let shared = [in_a, in_b].concat();
        let rest = own.vectors.without(&shared).likeness(&theirs.vectors.without(&shared));
        let has_common_word = a.iter().any(|a| b.iter().any(|b| a.folded == b.folded));
        rest >= LIKENESS_OF_REST.max(likeness - MOST_LOST)
            && (!has_common_word || likeness >= LIKENESS_WITH_COMMON_WORD)
    }
}

/// Goes on from the stories that the rows have. A row joins the first that it means the same as, so likeness makes no chains.
pub fn join_by_meaning(trends: &mut [Trend], embedder: &dyn Embedder) {
    let names = Vec::from_iter(trends.iter().take(EMBEDDED_ROWS).map_while(|trend| trend.name.as_deref()));
    if names.len() < 2 {
        return;
    }
    let (mut groups, mut firsts) = (Groups::of(trends), Vec::<(usize, Meaning)>::new());
    for (row, name) in names.into_iter().enumerate() {
        let Some(meaning) = embedder.sense(name).map(Meaning::new) else { continue };
        match firsts.iter_mut().find(|(_, first)| first.is_same(&meaning, embedder)) {
            Some((first, known)) => {
                groups.join(*first, row);
                // Or "#WorldCup" would join those of two years.
                known.numbers.extend(meaning.numbers);
            }
            None => firsts.push((row, meaning)),
        }
    }
    groups.mark(trends);
}
