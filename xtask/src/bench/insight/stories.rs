//! Model-labelled pairs of terms. Each pair rises alone in a scope of its own, and never within one post.

use anyhow::{Context, Result, ensure};
use heyday_trend::fold;
use serde_json::{Value, json};

use super::{Half, row};

const SPLIT_YEAR: &str = "2016";

fn figures(verdicts: &[(bool, bool)]) -> String {
    let count = |wanted: (bool, bool)| verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64;
    let (right, wrong, missed) = (count((true, true)), count((false, true)), count((true, false)));
    match right + wrong {
        0.0 => "joins none".into(),
        joined => format!("precision {:.2}, recall {:.2}", right / joined, right / (right + missed)),
    }
}

pub fn measure(half: Half) -> Result<()> {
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
    (0..pairs.len()).try_for_each(|number| list(number).map(drop))?;
    // Names are embedded in the order that they were asked for.
    super::load::wait_for_story(&server, "last", ["#Earthquake", "#Terremoto"])?;
    server.settle(&agent)?;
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
