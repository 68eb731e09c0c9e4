//! Words that are too common in their language to say, by themselves, what something is about.
//!
//! The frequencies are those of the Google Books Ngram corpus, for English, French, German, Italian, Russian and
//! Spanish. It writes names and German nouns with capitals, so those are never common.

use std::sync::LazyLock;

use common_words_all::Record;
use common_words_all::generated as books;
use hashbrown::HashMap;

use crate::fold;

/// So many of a language's most frequent words are common if people write them in lower case.
const COMMON: usize = 3_000;
/// These are even with a capital, which they often get at the start of a sentence. A rarer word is then a name.
const VERY_COMMON: usize = 800;

/// It runs in the compiler, so that the rest of each table stays out of the program.
const fn most_frequent(records: &[Record<'static>]) -> [&'static str; COMMON] {
    let mut words = [""; COMMON];
    let mut rank = 0;
    while rank < COMMON {
        words[rank] = records[rank].ngram;
        rank += 1;
    }
    words
}

static LANGUAGES: [[&str; COMMON]; 6] = [
    most_frequent(&books::cwa_1grams_english),
    most_frequent(&books::cwa_1grams_french),
    most_frequent(&books::cwa_1grams_german),
    most_frequent(&books::cwa_1grams_italian),
    most_frequent(&books::cwa_1grams_russian),
    most_frequent(&books::cwa_1grams_spanish),
];

/// Each folded word's best rank in any language.
static RANKS: LazyLock<HashMap<Box<str>, u16>> = LazyLock::new(|| {
    let mut ranks = HashMap::new();
    for words in &LANGUAGES {
        for (word, rank) in words.iter().zip(0..).filter(|(word, _)| word.starts_with(char::is_lowercase)) {
            let best = ranks.entry(fold(word).into()).or_insert(rank);
            *best = rank.min(*best);
        }
    }
    ranks
});

/// Whether a term, in its most usual spelling, is one common word.
pub fn is_common_word(name: &str) -> bool {
    let limit = if name.starts_with(char::is_uppercase) { VERY_COMMON } else { COMMON };
    RANKS.get(&*fold(name)).is_some_and(|&rank| usize::from(rank) < limit)
}
