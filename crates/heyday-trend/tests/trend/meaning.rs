//! Joining by meaning, with a model whose words are given.

use std::sync::Arc;

use heyday_trend::*;

/// Each word with its axis and its weight in a name.
const WORDS: [(&str, usize, f32); 11] = [
    ("hurricane", 0, 5.0),
    ("huracan", 0, 5.0),
    ("katrina", 1, 1.0),
    ("rita", 2, 1.0),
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
    fn sense(&self, name: &str) -> Option<Arc<Sense>> {
        let (words, mut vector) = (words_of(name), vec![0.0; 9]);
        for word in &words {
            let &(_, axis, weight) = WORDS.iter().find(|known| known.0 == fold(word)).unwrap();
            vector[axis] += weight;
        }
        let words = words.into_iter().map(String::from).collect();
        (name != self.unknown).then(|| Arc::new(Sense { words, vectors: Vectors::new([vector]) }))
    }
}

fn stories(names: &[&str], unknown: &'static str) -> Vec<u32> {
    let mut trends =
        Vec::from_iter(names.iter().map(|&name| Trend { name: Some(name.into()), ..Trend::default() }));
    join_by_meaning(&mut trends, &Model { unknown });
    trends.iter().map(|trend| trend.story).collect()
}

#[test]
fn a_hashtag_is_split_where_its_spelling_shows_words() {
    assert_eq!(words_of("#NBAFinals2026"), ["NBA", "Finals", "2026"]);
    assert_eq!(words_of("#ÉlectionsEuropéennes"), ["Élections", "Européennes"]);
    assert_eq!(words_of("＃go_team"), ["go", "team"]);
    assert_eq!(words_of("#ワールドカップ"), ["ワールドカップ"]);
}

#[test]
fn initials_and_english_subjects_are_not_minor() {
    assert_eq!(["Of", "del", "à", "DE", "War", "Cup"].map(is_minor), [true, true, true, false, false, false]);
}

#[test]
fn a_weighty_word_does_not_hide_that_the_others_differ() {
    assert_eq!(stories(&["#HurricaneKatrina", "#HuracánRita", "#HuracánKatrina"], ""), [1, 0, 1]);
}

#[test]
fn a_name_without_a_year_joins_only_one_year() {
    assert_eq!(stories(&["#WorldCup", "#CopaDelMundo2022", "#CopaDelMundo2026"], ""), [1, 1, 0]);
}

#[test]
fn nothing_joins_until_all_of_its_words_are_known() {
    let names = ["#WorldCup", "#CopaDelMundo"];
    assert_eq!(["", "Mundo", names[1]].map(|unknown| stories(&names, unknown)), [[1, 1], [0, 0], [0, 0]]);
}

#[test]
fn what_is_left_of_a_vector_is_at_right_angles_to_what_was_taken() {
    let of = |parts: [f32; 3]| Vectors::new([parts.repeat(5)]);
    let (own, taken) = (of([1.0, 2.0, 3.0]), [of([1.0, 0.0, 0.0]), of([1.0, 1.0, 0.0]), of([2.0, 0.0, 0.0])]);
    assert!(own.without(&taken.each_ref()).likeness(&of([0.0, 0.0, 1.0])) > 0.9999);
    assert_eq!(own.without(&[&own]).likeness(&own), 0.0);
}
