//! Joining by meaning, with a model whose words are given.

use std::sync::Arc;

use heyday_text::{Embedder, Embedding, Vectors, fold, is_minor_at, words_of};
use heyday_trend::*;

/// Each word with its axis and its weight in a name.
const WORDS: [(&str, usize, f32); 14] = [
    ("hurricane", 0, 5.0),
    ("huracán", 0, 5.0),
    ("katrina", 1, 1.0),
    ("rita", 2, 1.0),
    ("don", 7, 1.0),
    ("lix", 6, 0.1),
    ("b", 6, 0.1),
    ("world", 3, 1.0),
    ("mundo", 3, 1.0),
    ("cup", 4, 1.0),
    ("copa", 4, 1.0),
    ("del", 5, 0.1),
    ("2022", 6, 0.1),
    ("2026", 6, 0.1),
];

struct Model {
    unknown: &'static str,
}

impl Embedder for Model {
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>> {
        let (words, mut vector) = (words_of(name), vec![0.0; 9]);
        for word in &words {
            let &(_, axis, weight) = WORDS.iter().find(|known| known.0 == fold(word)).unwrap();
            vector[axis] += weight;
        }
        let words = words.into_iter().map(String::from).collect();
        (name != self.unknown).then(|| Arc::new(Embedding { words, vectors: Vectors::new([vector]) }))
    }
}

/// Each row comes with the story that co-occurrence gave it.
fn joined(rows: &[(&str, u32)], unknown: &'static str) -> Vec<Trend> {
    let trend = |&(name, story): &(&str, u32)| Trend { name: Some(name.into()), story, ..Trend::default() };
    let mut trends = Vec::from_iter(rows.iter().map(trend));
    join_by_meaning(&mut trends, &Model { unknown });
    trends
}

fn stories(names: &[&str]) -> Vec<u32> {
    joined(&Vec::from_iter(names.iter().map(|&name| (name, 0))), "").iter().map(|trend| trend.story).collect()
}

#[test]
fn a_hashtag_is_split_where_its_spelling_shows_words() {
    assert_eq!(words_of("#NBAFinals2026"), ["NBA", "Finals", "2026"]);
    assert_eq!(words_of("#ÉlectionsEuropéennes"), ["Élections", "Européennes"]);
    assert_eq!(words_of("＃go_team"), ["go", "team"]);
    assert_eq!(words_of("#ワールドカップ"), ["ワールドカップ"]);
}

#[test]
fn only_a_link_between_other_words_is_minor() {
    let words = ["No", "Of", "del", "à", "DE", "War", "Cup", "Ben"];
    assert_eq!(Vec::from_iter((0..words.len()).filter(|&at| is_minor_at(&words, at))), [1, 2, 3]);
}

#[test]
fn a_weighty_word_does_not_hide_that_the_others_differ() {
    assert_eq!(
        stories(&["#HurricaneKatrina", "#HuracánRita", "#HuracánKatrina", "#HurricaneDon"]),
        [1, 0, 1, 0]
    );
}

#[test]
fn a_broad_name_joins_no_two_narrow_ones() {
    assert_eq!(
        stories(&["#Hurricane", "#HurricaneKatrina", "#HuracánRita", "#HuracánKatrina"]),
        [1, 1, 0, 1]
    );
    for (rows, expected) in [
        ([("#Hurricane", 1), ("#HuracánRita", 0), ("#HurricaneKatrina", 1)], [1, 0, 1]),
        ([("#HuracánRita", 0), ("#HurricaneKatrina", 2), ("#Hurricane", 2)], [0, 2, 2]),
    ] {
        assert_eq!(Vec::from_iter(joined(&rows, "").iter().map(|trend| trend.story)), expected);
    }
}

#[test]
fn a_name_without_a_number_joins_only_one_number() {
    assert_eq!(stories(&["#WorldCup", "#CopaDelMundo2022", "#CopaDelMundo2026"]), [1, 1, 0]);
    assert_eq!(stories(&["#WorldCupLIX", "#WorldCupB"]), [0, 0]);
}

#[test]
fn a_row_waits_until_all_of_its_words_are_known() {
    let state = |unknown| {
        let trends = joined(&[("#WorldCup", 0), ("#CopaDelMundo", 0)], unknown);
        Vec::from_iter(trends.iter().map(|trend| (trend.story, trend.awaits_model)))
    };
    assert_eq!(state(""), [(1, false), (1, false)]);
    assert_eq!(state("Mundo"), [(0, true), (0, true)]);
    assert_eq!(state("#CopaDelMundo"), [(0, false), (0, true)]);
}

#[test]
fn what_is_left_of_a_vector_is_at_right_angles_to_what_was_taken() {
    let of = |parts: [f32; 3]| Vectors::new([parts.repeat(5)]);
    let (own, taken) = (of([1.0, 2.0, 3.0]), [of([1.0, 0.0, 0.0]), of([1.0, 1.0, 0.0]), of([2.0, 0.0, 0.0])]);
    assert!(own.without(&taken.each_ref()).cosine(&of([0.0, 0.0, 1.0])) > 0.9999);
    assert_eq!(own.without(&[&own]).cosine(&own), 0.0);
}
