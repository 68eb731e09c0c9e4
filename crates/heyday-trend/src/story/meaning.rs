//! Joins into stories the terms that say the same in other words or another language, by their embeddings.

use std::collections::BTreeSet;
use std::sync::Arc;

use heyday_text::{Embedder, Embedding, fold, is_minor_at};

use super::Groups;
use crate::Trend;

/// Only so many of a list's first rows are embedded.
const EMBEDDED_ROWS: usize = 100;
/// The least cosine of two names.
const COSINE: f32 = 0.82;
/// Names with the very same word are often of one language, and then their other words are no translations.
const COSINE_WITH_COMMON_WORD: f32 = 0.88;
/// Single words of one kind, such as two towns, come closer than phrases do.
const COSINE_OF_SINGLE_WORDS: f32 = 0.92;
/// Two names share the pairs of words with this cosine, or else their closest pair.
const SHARED_WORD: f32 = 0.85;
/// A name is a part of a longer one if that has each of its words at this cosine.
const SAME_WORD: f32 = 0.95;
/// Without their shared words, two names must keep this cosine, and lose no more than that.
const COSINE_OF_REST: f32 = 0.6;
const MOST_LOST: f32 = 0.25;

struct Meaning {
    embedding: Arc<Embedding>,
    numbers: BTreeSet<String>,
}

/// One of a name's words that is neither minor nor a number.
struct Word {
    folded: String,
    embedding: Arc<Embedding>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Apart,
    /// The model has yet to say what some word means.
    Unknown,
    Same,
    /// As "#Hurricane" is to "#HurricaneIrma", and the other way round.
    Broader,
    Narrower,
}

/// In digits, or at the end as in "#GroupB" and "#SuperBowlLIX".
fn is_number_at(words: &[String], at: usize) -> bool {
    let word = &words[at];
    let is_mark =
        word.len() == 1 && word.starts_with(char::is_uppercase) || word.chars().all(|c| "IVXL".contains(c));
    word.starts_with(char::is_numeric) || is_mark && at > 0 && at + 1 == words.len()
}

impl Word {
    /// That of the closest of the others.
    fn cosine(&self, others: &[Self]) -> f32 {
        others.iter().map(|other| self.embedding.vectors.cosine(&other.embedding.vectors)).fold(0.0, f32::max)
    }
}

impl Meaning {
    fn new(embedding: Arc<Embedding>) -> Self {
        let numbers = (0..embedding.words.len()).filter(|&at| is_number_at(&embedding.words, at));
        Self { numbers: numbers.map(|at| fold(&embedding.words[at])).collect(), embedding }
    }

    fn words(&self, embedder: &dyn Embedder) -> Option<Vec<Word>> {
        let all = &self.embedding.words;
        let main = (0..all.len()).filter(|&at| !is_number_at(all, at) && !is_minor_at(all, at));
        // "l'OTAN" is "OTAN", and "Women's" is "Women".
        let main = main.filter_map(|at| all[at].split(['\'', '’']).max_by_key(|part| part.len()));
        // All are asked for, even after one that is not known yet.
        let word = |word| Some(Word { embedding: embedder.embedding(word)?, folded: fold(word) });
        Vec::from_iter(main.map(word)).into_iter().collect()
    }

    fn relation_to(&self, other: &Self, embedder: &dyn Embedder) -> Relation {
        let same_if = |holds: bool| if holds { Relation::Same } else { Relation::Apart };
        // To a model, one number is much like another.
        let numbers_agree = self.numbers.is_subset(&other.numbers) || other.numbers.is_subset(&self.numbers);
        let (own, theirs) = (&self.embedding, &other.embedding);
        let cosine = own.vectors.cosine(&theirs.vectors);
        if !numbers_agree || cosine < COSINE {
            return Relation::Apart;
        }
        if own.words.len() == 1 && theirs.words.len() == 1 {
            return same_if(cosine >= COSINE_OF_SINGLE_WORDS);
        }
        let (Some(a), Some(b)) = (self.words(embedder), other.words(embedder)) else {
            return Relation::Unknown;
        };
        for (part, whole, relation) in [(&a, &b, Relation::Broader), (&b, &a, Relation::Narrower)] {
            if part.len() < whole.len() && part.iter().all(|word| word.cosine(whole) >= SAME_WORD) {
                return relation;
            }
        }
        let bar = a.iter().map(|word| word.cosine(&b)).fold(0.0, f32::max).min(SHARED_WORD);
        let [in_a, in_b] = [(&a, &b), (&b, &a)].map(|(words, others)| {
            let shared = words.iter().filter(|word| word.cosine(others) >= bar);
            Vec::from_iter(shared.map(|word| &word.embedding.vectors))
        });
        if in_a.len() == a.len() || in_b.len() == b.len() {
            return Relation::Same;
        }
        // A word may have been swapped. "Hurricane" drowns out "Katrina" and "Rita", unless it is taken away.
        let shared = [in_a, in_b].concat();
        let rest = own.vectors.without(&shared).cosine(&theirs.vectors.without(&shared));
        let has_common_word = a.iter().any(|a| b.iter().any(|b| a.folded == b.folded));
        let is_close = !has_common_word || cosine >= COSINE_WITH_COMMON_WORD;
        same_if(is_close && rest >= COSINE_OF_REST.max(cosine - MOST_LOST))
    }
}

/// Goes on from the stories that the rows have. A row joins the first subject that it means the same as,
/// so similar names make no chains.
pub fn join_by_meaning(trends: &mut [Trend], embedder: &dyn Embedder) {
    let names = trends.iter().take(EMBEDDED_ROWS).map_while(|trend| trend.name.as_deref());
    if names.clone().count() < 2 {
        return;
    }
    let embeddings = Vec::from_iter(names.map(|name| embedder.embedding(name)));
    // Each subject's first row, and its narrowest name.
    let mut groups = Groups::of(trends);
    let mut subjects = Vec::<(usize, Meaning)>::new();
    'rows: for (row, embedding) in embeddings.into_iter().enumerate() {
        trends[row].awaits_model = embedding.is_none();
        let Some(meaning) = embedding.map(Meaning::new) else { continue };
        for (first, subject) in &mut subjects {
            let relation = meaning.relation_to(subject, embedder);
            // A broad name that has a story may have it with another storm.
            let is_free =
                |broad: usize| groups.members(broad).len() == 1 || groups.0[row] == groups.0[*first];
            match relation {
                // One word may be broad without being a part, as "#Hurricanes" is.
                Relation::Same if subject.embedding.words.len() == 1 && meaning.embedding.words.len() > 1 => {
                    subject.embedding = meaning.embedding;
                }
                Relation::Same => {}
                Relation::Broader if is_free(row) => {}
                Relation::Narrower if is_free(*first) => subject.embedding = meaning.embedding,
                Relation::Unknown => {
                    trends[row].awaits_model = true;
                    trends[*first].awaits_model = true;
                    continue;
                }
                _ => continue,
            }
            groups.join(*first, row);
            // Or "#WorldCup" would join those of two years.
            subject.numbers.extend(meaning.numbers);
            continue 'rows;
        }
        subjects.push((row, meaning));
    }
    groups.mark(trends);
}
