//! English swear words and slurs.
//!
//! Only whole words match. Looking inside words, or for words that sound alike, would catch Arsène, Assad and Fukushima.

use std::sync::LazyLock;

use hashbrown::HashSet;
use stfu::word_lists::word;

use crate::{fold, words_of};

/// The library's families of words that are crude in any context. Its others, such as those of "gay" and "breast", are
/// often the news.
const FAMILIES: [&[&str]; 35] = [
    &word::ARSE,
    &word::ASS,
    &word::BASTARD,
    &word::BELLEND,
    &word::BITCH,
    &word::BLOWJOB,
    &word::BOLLOCKS,
    &word::COCK,
    &word::CUNT,
    &word::DICK,
    &word::DILDO,
    &word::FAGGOT,
    &word::FUCK,
    &word::GOOK,
    &word::JIZZ,
    &word::KIKE,
    &word::MOTHERFUCKER,
    &word::NIGGA,
    &word::NIGGER,
    &word::NIGGERS,
    &word::PAKI,
    &word::PISS,
    &word::PRICK,
    &word::PUSSY,
    &word::RAGHEAD,
    &word::RETARD,
    &word::SHIT,
    &word::SLUT,
    &word::SPIC,
    &word::TITS,
    &word::TRANNY,
    &word::TWAT,
    &word::WANK,
    &word::WETBACK,
    &word::WHORE,
];

/// What those families have that is an ordinary word or name, in English or in another language.
const HARMLESS: &str = "bbc bj dix fack feg fick forked fugger kike knickers mfs nicka nuggets puss retard \
    retardo sheet spik tard";

/// No harmless word has these letters, so they count inside a hashtag or a stretched word too.
const ANYWHERE: &str = "fuck";

static CRUDE: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut words = HashSet::from_iter(FAMILIES.into_iter().flatten().map(|word| fold(word)));
    for word in HARMLESS.split(' ') {
        words.remove(word);
    }
    words
});

/// Whether a term, as it is spelled, has such a word. A hashtag's words are those that its capitals show.
pub fn is_crude(name: &str) -> bool {
    let folded = fold(name);
    let is_listed = |word: &str| CRUDE.contains(&fold(word));
    folded.contains(ANYWHERE)
        || folded.trim_start_matches('#').split(' ').any(is_listed)
        || name.starts_with('#') && words_of(name).into_iter().any(is_listed)
}
