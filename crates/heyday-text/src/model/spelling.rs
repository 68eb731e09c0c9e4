//! The ways in which a name is put to the model. Its verdict changes with capitals and spaces, and no one way is
//! always best.

use std::collections::BTreeSet;

use tokenizers::Tokenizer;

use crate::{is_minor_at, words_of};

/// Only a word with so many letters may be several.
const SPLIT_LETTERS: std::ops::Range<usize> = 7..48;
/// A hashtag in one case is taken for several words if those have this many letters on average.
const LEAST_MEAN_LETTERS: f64 = 3.2;
/// What a token costs beside its rarity, and what more if it goes on with a word.
const TOKEN_COST: f64 = 2.0;
const ENDING_COST: f64 = 3.0;

pub struct Spellings {
    pub words: Vec<String>,
    pub texts: BTreeSet<String>,
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase)) + letters.as_str()
}

/// The likeliest run of the vocabulary's tokens with these letters, with its spaces and capitals. A common token has
/// a low number.
fn likeliest(word: &str, tokenizer: &Tokenizer) -> Option<String> {
    // The two kinds of vocabulary mark either a word's start or its other parts.
    let (start_mark, ending_mark) =
        if tokenizer.token_to_id("▁the").is_some() { ("▁", "") } else { ("", "##") };
    let letters = word.to_lowercase();
    let ends = Vec::from_iter(letters.char_indices().map(|(at, _)| at).chain([letters.len()]));
    let mut best = vec![Some((0.0, String::new()))];
    for end in 1..ends.len() {
        let mut runs = Vec::new();
        for (start, (cost, text)) in best.iter().enumerate().filter_map(|(at, run)| Some((at, run.as_ref()?)))
        {
            let piece = &letters[ends[start]..ends[end]];
            let mut add = |mark: &str, gap: &str, piece: &str, more: f64| {
                if let Some(id) = tokenizer.token_to_id(&format!("{mark}{piece}")) {
                    let rarity = f64::from(id).ln_1p();
                    runs.push((cost + TOKEN_COST + more + rarity, [text, gap, piece].concat()));
                }
            };
            if start == 0 || end - start > 1 {
                add(start_mark, " ", piece, 0.0);
                add(start_mark, " ", &capitalised(piece), 0.0);
            }
            if start > 0 {
                add(ending_mark, "", piece, ENDING_COST);
            }
        }
        best.push(runs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)));
    }
    Some(best.pop()??.1.trim_start().into())
}

pub fn spellings(name: &str, tokenizer: &Tokenizer) -> Spellings {
    let mut words = Vec::new();
    let mut titled = Vec::new();
    let mut likely = Vec::new();
    let shown = words_of(name);
    for (at, &word) in shown.iter().enumerate() {
        let letters = word.chars().count();
        let split = SPLIT_LETTERS.contains(&letters).then(|| likeliest(word, tokenizer)).flatten();
        let has_one_case = word.chars().all(char::is_lowercase) || word.chars().all(char::is_uppercase);
        let is_several = |split: &&str| {
            let is_plausible = letters as f64 >= LEAST_MEAN_LETTERS * split.split(' ').count() as f64;
            name.starts_with(['#', '＃']) && has_one_case && is_plausible
        };
        words.extend(split.as_deref().filter(is_several).unwrap_or(word).split(' ').map(String::from));
        titled.push(if is_minor_at(&shown, at) { word.to_lowercase() } else { word.into() });
        likely.push(split.unwrap_or_else(|| titled[titled.len() - 1].clone()));
    }
    let lower = words.join(" ").to_lowercase();
    let texts = [capitalised(&lower), lower, titled.join(" "), likely.join(" ")];
    Spellings { texts: texts.into(), words }
}
