//! Model-labelled pairs of terms, and generated ones that share posts.

use anyhow::{Context, Result, ensure};
use heyday_text::fold;
use serde_json::{Value, json};

use super::data::rising;
use super::{Half, row};
use crate::bench::streams::FIRST_MINUTE;
use crate::random::Random;

const SPLIT_YEAR: &str = "2025";

fn figures(verdicts: &[(bool, bool)]) -> String {
    let count = |wanted: (bool, bool)| verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64;
    let (right, wrong, missed) = (count((true, true)), count((false, true)), count((true, false)));
    match right + wrong {
        0.0 => "joins none".into(),
        joined => format!("precision {:.2}, recall {:.2}", right / joined, right / (right + missed)),
    }
}

/// Pairs of tags in posts of 10 to 40 words. The second of a pair has 20 to 200 posts, and the first up to 20 times as
/// many. In every other pair, 50 to 100% of the second's posts have the first; otherwise up to 10% do.
fn by_co_occurrence(half: Half) -> Result<()> {
    let (mut random, mut verdicts) = (Random(half.seed()), Vec::new());
    for _ in 0..10 {
        let mut rows = Vec::new();
        for pair in 0..20 {
            let (few, share) = (
                random.between(20.0, 200.0),
                if pair % 2 == 0 { 0.5 + random.unit() / 2.0 } else { random.unit() / 10.0 },
            );
            for post in 0..(few * (1.0 + random.between(1.0, 20.0))) as u64 {
                let tags = match (post < few as u64, random.unit() < share) {
                    (true, true) => format!("#a{pair}x #b{pair}x"),
                    (true, false) => format!("#b{pair}x"),
                    (false, _) => format!("#a{pair}x"),
                };
                let words = String::from_iter(
                    (0..10 + random.below(31)).map(|_| format!(" w{}", random.below(1 << 40))),
                );
                rows.push(json!({"ts": 60 * FIRST_MINUTE + random.below(600), "user": rows.len(), "text": tags + &words}));
            }
        }
        let list =
            rising(rows.into_iter(), "--text text --user user -k 200")?.pop().context("there is no list")?;
        let items = list["items"].as_array().context("no items")?;
        let story = |tag: String| {
            items.iter().find(|item| item["name"] == tag).and_then(|item| item["story"]["name"].as_str())
        };
        let stories =
            Vec::from_iter((0..20).flat_map(|pair| ["a", "b"].map(|side| story(format!("#{side}{pair}x")))));
        let pairs = (0..40).flat_map(|b| (0..b).map(move |a| (a, b)));
        verdicts.extend(
            pairs.map(|(a, b)| (a % 4 == 0 && b == a + 1, stories[a].is_some() && stories[a] == stories[b])),
        );
    }
    row(
        "Stories, by co-occurrence",
        "Generated, 200 pairs",
        &figures(&verdicts),
        "Same folded spelling: joins none",
    );
    Ok(())
}

pub fn measure(half: Half) -> Result<()> {
    by_meaning(half)?;
    by_co_occurrence(half)
}

/// Each pair rises alone in a scope of its own, and never within one post.
fn by_meaning(half: Half) -> Result<()> {
    let pairs = include_str!("pairs.tsv").lines().skip(1).map(|line| Vec::from_iter(line.split('\t')));
    let pairs = Vec::from_iter(
        pairs
            .filter(|pair| half.has(pair[0], SPLIT_YEAR))
            .map(|pair| (pair[1] == "same", [pair[3], pair[5]])),
    );
    let (server, agent) = (super::load::with_model("--clock event")?, crate::bench::serve::agent());
    let post = |(number, term): (usize, &str), user: usize| {
        let (hashtags, phrases) =
            if term.starts_with('#') { (vec![term], vec![]) } else { (vec![], vec![term]) };
        json!({"user_id": format!("{number} {term} {user}"), "hashtags": hashtags, "phrases": phrases, "woeid": format!("pair{number}")})
    };
    let terms = pairs.iter().enumerate().flat_map(|(number, (_, terms))| terms.map(|term| (number, term)));
    let posts = Value::from_iter(terms.flat_map(|term| (0..20).map(move |user| post(term, user))));
    server.post(&agent, "/v1/posts", posts.to_string().as_bytes())?;
    server.settle(&agent)?;

    let list = |number: usize| server.json(&agent, &format!("/v1/trends?woeid=pair{number}"));
    // Names are embedded in the order that they were asked for, and then the words of those that are alike.
    for last in [["#Library", "#Biblioteca"], ["#Bicycle", "#Bicicleta"]] {
        (0..pairs.len()).try_for_each(|number| list(number).map(drop))?;
        super::load::wait_for_story(&server, &last[0][1..], last)?;
        server.settle(&agent)?;
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (number, &(is_same, [a, b])) in pairs.iter().enumerate() {
        let list = list(number)?;
        let trends = list["trends"].as_array().context("there is no list")?;
        ensure!(!trends.is_empty() && trends[0]["label"] != "popular", "{a} is not rising");
        ours.push((is_same, trends.len() == 1 || trends[0]["story"].is_object()));
        theirs.push((is_same, fold(a) == fold(b)));
    }
    let data = format!("{} model-labelled pairs", pairs.len());
    row(
        "Stories, with the model",
        &data,
        &figures(&ours),
        &format!("Same folded spelling: {}", figures(&theirs)),
    );
    Ok(())
}
