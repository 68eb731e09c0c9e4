//! The one form that all spellings of a term share.

use icu_casemap::CaseMapper;
use icu_normalizer::ComposingNormalizer;

/// Folds case and width, keeps accents, and makes one space of any white space.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    fold_into(text, &mut folded);
    folded
}

pub(super) fn fold_into(text: &str, out: &mut String) {
    for (word, n) in text.split_whitespace().zip(0..) {
        if n > 0 {
            out.push(' ');
        }
        fold_word_into(word, out);
    }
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
