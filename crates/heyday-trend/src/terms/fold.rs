//! The one form that all spellings of a term share.

use icu_casemap::CaseMapper;
use icu_normalizer::ComposingNormalizer;

/// They belong to the name that follows, with or without a full stop, and are no subject alone.
pub(super) const TITLES: [&str; 6] = ["dr", "mr", "mrs", "mt", "prof", "st"];

/// The key that a term of text has, however it is spelled. It folds case and width, and keeps accents. White space
/// or a hyphen between words becomes one space, and a last "'s" goes.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    fold_into(text, &mut folded);
    folded
}

/// `out` is empty, or holds a hashtag's sign.
pub(super) fn fold_into(text: &str, out: &mut String) {
    let start = out.len();
    for word in text.split_whitespace() {
        if out.len() > start {
            out.push(' ');
        }
        fold_word_into(word, out);
    }
    if out.starts_with('#') {
        return;
    }
    if out.contains(['-', '.']) {
        let words = Vec::from_iter(out.split([' ', '-']).filter(|word| !word.is_empty()));
        let plain = |(&word, n): (&_, usize)| match str::strip_suffix(word, '.') {
            Some(title) if TITLES.contains(&title) && n < words.len() => title,
            _ => word,
        };
        let joined = Vec::from_iter(words.iter().zip(1..).map(plain)).join(" ");
        if !joined.is_empty() {
            *out = joined;
        }
    }
    out.truncate(without_possessive(out).len());
}

pub(super) fn without_possessive(mut word: &str) -> &str {
    while let Some(stem) = word.strip_suffix("'s").filter(|stem| !stem.is_empty() && !stem.ends_with(' ')) {
        word = stem;
    }
    word
}

#[inline]
pub(super) fn fold_word_into(word: &str, out: &mut String) {
    let start = out.len();
    if word.is_ascii() {
        out.push_str(word);
        return out[start..].make_ascii_lowercase();
    }
    let nfkc = ComposingNormalizer::new_nfkc();
    let plain = nfkc.normalize(word);
    // A space can come from a spacing accent, and the others are invisible.
    let folded = CaseMapper::new().fold_string(&plain).replace([' ', '\u{ad}', '\u{fe0e}', '\u{fe0f}'], "");
    // Folding can undo a composition, so it is normalised again.
    out.extend(nfkc.normalize(&folded).chars().map(|c| if c == '’' { '\'' } else { c }));
}
