//! Terms that say the same in other words or another language.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Groups;
use crate::{Trend, fold};

/// Only so many of a list's first rows are embedded.
const EMBEDDED_ROWS: usize = 100;
/// The least cosine. A word in common lifts it by itself, as for "Go Lakers" and "Go Celtics", so such terms need more.
const LIKENESS: f32 = 0.84;
const LIKENESS_WITH_COMMON_WORD: f32 = 0.9;

pub trait Embedder: Send + Sync {
    /// For each name a vector of length 1, unless it is not known yet.
    fn vectors(&self, names: &[&str]) -> Vec<Option<Arc<[f32]>>>;
}

/// A name's words, as far as its spelling shows them: "#NBAFinals2026" has "NBA", "Finals" and "2026".
pub fn words_of(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for piece in name.split(['#', '＃', '_', ' ', '-', '・']).filter(|piece| !piece.is_empty()) {
        let (letters, mut start) = (Vec::from_iter(piece.char_indices()), 0);
        for (at, &[(_, before), (end, letter)]) in letters.array_windows().enumerate() {
            let is_lower_next = letters.get(at + 2).is_some_and(|(_, next)| next.is_lowercase());
            let is_capital =
                letter.is_uppercase() && (before.is_lowercase() || before.is_uppercase() && is_lower_next);
            if is_capital || before.is_numeric() != letter.is_numeric() {
                words.push(&piece[std::mem::replace(&mut start, end)..end]);
            }
        }
        words.push(&piece[start..]);
    }
    words
}

struct Meaning<'a> {
    vector: &'a [f32],
    words: BTreeSet<String>,
    numbers: BTreeSet<String>,
}

impl<'a> Meaning<'a> {
    fn new(name: &str, vector: &'a [f32]) -> Self {
        let (numbers, words) =
            words_of(name).into_iter().map(fold).partition(|word| word.starts_with(char::is_numeric));
        Self { vector, words, numbers }
    }

    fn is_same(&self, other: &Self) -> bool {
        let least = if self.words.is_disjoint(&other.words) { LIKENESS } else { LIKENESS_WITH_COMMON_WORD };
        // To a model, one number is much like another.
        let numbers_agree = self.numbers.is_subset(&other.numbers) || other.numbers.is_subset(&self.numbers);
        numbers_agree && self.vector.iter().zip(other.vector).map(|(a, b)| a * b).sum::<f32>() >= least
    }
}

/// Goes on from the stories that the rows have. A row joins the first that it means the same as, so likeness makes no chains.
pub fn join_by_meaning(trends: &mut [Trend], embedder: &dyn Embedder) {
    let names = Vec::from_iter(trends.iter().take(EMBEDDED_ROWS).map_while(|trend| trend.name.as_deref()));
    if names.len() < 2 {
        return;
    }
    let (vectors, mut groups) = (embedder.vectors(&names), Groups::of(trends));
    let mut firsts = Vec::<(usize, Meaning<'_>)>::new();
    for (row, vector) in
        vectors.iter().enumerate().filter_map(|(row, vector)| Some((row, vector.as_deref()?)))
    {
        let meaning = Meaning::new(names[row], vector);
        match firsts.iter_mut().find(|(_, first)| first.is_same(&meaning)) {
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
