//! English for common words of the news that the multilingual model does not know, such as "borrasca" or "canicule".

use std::collections::HashMap;
use std::sync::LazyLock;

use heyday_trend::bare_letters;

const MAX_WORDS: usize = 5;

/// By an entry's letters alone, since a hashtag may have lost its accents and spaces.
static ENGLISH: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let lines = include_str!("glossary.txt").lines().filter_map(|line| line.split_once(": "));
    lines
        .flat_map(|(english, others)| others.split(", ").map(move |other| (bare_letters(other), english)))
        .collect()
});

/// The words, with each longest run that has an entry in English. Nothing if none has.
pub fn glossed(mut words: &[String]) -> Option<String> {
    let (mut text, mut is_changed) = (Vec::new(), false);
    while let Some(first) = words.first() {
        let mut lens = (1..=words.len().min(MAX_WORDS)).rev();
        let entry = lens.find_map(|len| Some((*ENGLISH.get(&bare_letters(&words[..len].concat()))?, len)));
        let (part, len) = entry.unwrap_or((first, 1));
        text.push(part);
        (words, is_changed) = (&words[len..], is_changed || entry.is_some());
    }
    is_changed.then(|| text.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Option<String> {
        glossed(&Vec::from_iter(text.split(' ').map(String::from)))
    }

    #[test]
    fn an_entry_is_found_however_it_is_spelt() {
        for text in ["Alto El Fuego Gaza", "altoelfuego Gaza", "TRÊVE Gaza", "treve Gaza"] {
            assert_eq!(of(text).as_deref(), Some("ceasefire Gaza"), "{text}");
        }
        assert_eq!(of("Real Madrid"), None);
    }

    #[test]
    fn no_entry_is_lost() {
        let text = include_str!("glossary.txt");
        assert_eq!(ENGLISH.len(), text.lines().count() + text.matches(", ").count());
    }
}
