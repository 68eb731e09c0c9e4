//! Telling subjects from ordinary language.
//!
//! When something happens, the words that people say about it rise too: "disgrace", "finally", "gets sent". Such a term
//! has no row unless it is itself the news. Three things give it away: it is frequent in its language, people write it
//! without a capital, or it is a phrase whose words mostly come apart.

use hashbrown::HashSet;
use heyday_text::{Frequency, frequency, link};

use crate::filter::Case;
use crate::samples::{Usage, each_word};

/// To be the news, a term needs this many times the evidence of a name. A word that may well be a name needs less.
const NEWS_STRENGTH: f64 = 4.0;
const DOUBTFUL_STRENGTH: f64 = 2.0;
/// A term is a remark on one of so many leading subjects if this share of its posts has that, beyond doubt.
const LEADING_SUBJECTS: usize = 50;
const REMARK_SHARE: f64 = 1.0 / 3.0;
const REMARK_ODDS: f64 = 4.0;
/// A common word may also be spread over three subjects, with this share of its posts.
const SPREAD_SHARE: f64 = 0.5;
/// A word that is not common is a remark only on a subject so many times its size. "Earthquake" is none on "Chile".
const REMARK_RATIO: u64 = 2;
/// A phrase is a fragment if each of its ends comes without it in more than this share of posts.
const MOST_LOOSENESS: f64 = 0.75;
/// A word of so few capitals may be initials, as "WHO" is.
const LONGEST_INITIALS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wording {
    /// A hashtag, a name or a set phrase.
    Subject,
    /// A common word that people write with a capital: a name such as Rice, or the start of a sentence.
    Capitalised,
    /// In no table of frequent words, but written without a capital.
    RareWord,
    KnownWord,
    CommonWord,
    /// Words that merely follow each other.
    Fragment,
    Chant,
}

/// Whether a spelling has a capital and then lower case. Shouting shows nothing.
fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase)
}

fn has_one_capital(word: &str) -> bool {
    is_capitalised(word) && !word.chars().skip(1).any(char::is_uppercase)
}

/// Whether a phrase is spelled like "Bank of England" or "Apollo 11".
pub(crate) fn is_name(phrase: &str) -> bool {
    let last = phrase.rsplit([' ', '-']).next().unwrap_or(phrase);
    is_capitalised(phrase) && last.starts_with(|c: char| c.is_uppercase() || c.is_ascii_digit())
}

/// Whether it is drawn out, as "gooo" is. Languages hardly ever have one letter three times in a row.
fn is_stretched(word: &str) -> bool {
    let has_triple =
        word.as_bytes().array_windows().any(|[a, b, c]| a.is_ascii_alphabetic() && a == b && b == c);
    has_triple && word.len() > LONGEST_INITIALS && !word.starts_with('#')
}

fn of_word(word: &str, case: &Case) -> Wording {
    if link::is_link(word) {
        return Wording::Subject;
    }
    let Usage { lower_case, upper_case, is_chant, is_often_repeated, .. } = case.usage;
    let has_one_capital = has_one_capital(&case.name);
    // An emote is spelled like "HypeFrog" or "team2024", where a cheering crowd would write "OKAFOR".
    let is_code = word.contains(|c: char| c.is_ascii_digit()) || case.name.contains(char::is_lowercase);
    if (is_chant || is_often_repeated && is_code) && !has_one_capital {
        return Wording::Chant;
    }
    if is_stretched(word) {
        return Wording::CommonWord;
    }
    let is_shouted = lower_case + upper_case > 0.85 && word.chars().count() > LONGEST_INITIALS;
    // Any word gets a capital at the start of a sentence. So the more frequent it is, the less a capital shows.
    let is_plain = |share: f64| lower_case >= share || is_shouted || !case.name.contains(char::is_uppercase);
    match frequency(word) {
        Frequency::VeryCommon if is_plain(0.15) || !has_one_capital => Wording::CommonWord,
        Frequency::Common if is_plain(0.25) => Wording::CommonWord,
        Frequency::VeryCommon | Frequency::Common => Wording::Capitalised,
        Frequency::Known if is_plain(0.4) => Wording::KnownWord,
        Frequency::Rare if lower_case > 0.5 && word.chars().all(char::is_alphabetic) => Wording::RareWord,
        _ => Wording::Subject,
    }
}

fn of_phrase(phrase: &str, case: &Case, names: &HashSet<&str>) -> Wording {
    let words = Vec::from_iter(phrase.split(' '));
    let [first, last] = [words[0], words[words.len() - 1]];
    let is_stutter = words.windows(2).any(|pair| pair[0] == pair[1]);
    // "Bora Bora" is a name.
    if is_stutter && (words.len() > 2 || !case.name.split(' ').all(has_one_capital)) {
        return Wording::Chant;
    }
    if is_name(&case.name) {
        return Wording::Subject;
    }
    // "Okafor gets" adds nothing to "Okafor".
    let pads = |name: &str, word: &str| {
        words.len() == 2
            && names.contains(name)
            && !names.contains(word)
            && frequency(word) >= Frequency::Common
    };
    // "Last night" is always popular, and never news.
    let is_stock = case.figures.rise.is_none() && frequency(first).min(frequency(last)) >= Frequency::Common;
    if is_stock || case.usage.looseness > MOST_LOOSENESS || pads(first, last) || pads(last, first) {
        return Wording::Fragment;
    }
    Wording::Subject
}

/// That of each case.
pub(crate) fn wordings(cases: &[Case]) -> Vec<Wording> {
    let mut wordings = vec![Wording::Subject; cases.len()];
    let mut names = HashSet::new();
    for (case, wording) in cases.iter().zip(&mut wordings).filter(|(case, _)| !case.term().contains(' ')) {
        *wording = of_word(case.term(), case);
        if *wording == Wording::Subject && is_capitalised(&case.name) {
            names.insert(case.term());
        }
    }
    for (case, wording) in cases.iter().zip(&mut wordings).filter(|(case, _)| case.term().contains(' ')) {
        *wording = if case.usage.is_chant { Wording::Chant } else { of_phrase(case.term(), case, &names) };
    }
    wordings
}

/// The leading subjects of a list, which ordinary terms may be remarks on.
pub(crate) struct Leaders<'a> {
    cases: Vec<&'a Case>,
    words: Vec<Vec<Vec<u64>>>,
}

impl<'a> Leaders<'a> {
    pub fn of(cases: &'a [Case], wordings: &[Wording]) -> Self {
        let subjects = cases.iter().zip(wordings).filter(|(_, wording)| **wording == Wording::Subject);
        let cases = Vec::from_iter(subjects.map(|(case, _)| case).take(LEADING_SUBJECTS));
        let words_of = |case: &&Case| {
            let mut words = Vec::new();
            each_word(&case.figures.key, |word| words.push(word));
            vec![words]
        };
        Self { words: cases.iter().map(words_of).collect(), cases }
    }

    /// Whether a term is a subject, or else rises so far, in so many posts about nothing else, that it is the news.
    pub fn admit(&self, case: &Case, wording: Wording) -> bool {
        let least_strength = match wording {
            Wording::Subject => return true,
            Wording::Chant => return false,
            Wording::Capitalised | Wording::RareWord => DOUBTFUL_STRENGTH,
            _ => NEWS_STRENGTH,
        };
        // What is only popular has no evidence to show.
        let Some(rise) = case.figures.rise else { return wording == Wording::RareWord };
        rise.strength(case.stats.voices.share) >= least_strength
            && (wording == Wording::Capitalised || !self.has_subject_of(case, wording))
    }

    fn has_subject_of(&self, case: &Case, wording: Wording) -> bool {
        let all_stats = Vec::from_iter(self.cases.iter().map(|subject| &subject.stats));
        let is_subject = |subject: &Case| match wording {
            Wording::CommonWord | Wording::Fragment => true,
            // A hashtag may be on every post of an event, and so on those of each name in it.
            _ if subject.term().starts_with('#') => false,
            _ => subject.figures.lower >= REMARK_RATIO * case.figures.lower,
        };
        let mut shares = Vec::new();
        for (subject, found) in self.cases.iter().zip(case.stats.co_occurrence(&all_stats, &self.words)) {
            if !is_subject(subject) || found.of == 0.0 {
                continue;
            }
            let share = found.with / found.of;
            if share >= REMARK_SHARE && found.odds >= REMARK_ODDS || case.stats.goes_with(&subject.stats) {
                return true;
            }
            shares.push(share);
        }
        // Many shares would add up to anything by their errors alone.
        shares.sort_by(|a, b| b.total_cmp(a));
        wording == Wording::CommonWord && shares.iter().take(3).sum::<f64>() >= SPREAD_SHARE
    }
}
