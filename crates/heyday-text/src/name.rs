//! Splits a term's name into words, so that names can be compared by their meaning.

use crate::fold;
use crate::stop_words::STOP_WORDS;

const MAX_MINOR_LETTERS: usize = 3;

/// A name's words, as far as its spelling shows them: "#NBAFinals2026" has "NBA", "Finals" and "2026".
pub fn words_of(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for piece in name.split(['#', '＃', '_', ' ', '-', '・']).filter(|piece| !piece.is_empty()) {
        let letters = Vec::from_iter(piece.char_indices());
        let mut start = 0;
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

/// Whether it only links others, as "of" and "de" do. A name is too short to show its language, so any will do; and at
/// either end such a word may be what matters, as in "#NoDeal" and "#StormBen".
pub fn is_minor_at(words: &[impl AsRef<str>], at: usize) -> bool {
    let word = words[at].as_ref();
    let is_inside = at > 0 && at + 1 < words.len();
    let letters = word.chars().count();
    let is_initials = letters > 1 && word.chars().all(char::is_uppercase);
    is_inside && letters <= MAX_MINOR_LETTERS && !is_initials && STOP_WORDS.is_never_a_subject(&fold(word))
}
