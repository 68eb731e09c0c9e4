//! The real model, which is downloaded once.

use super::alerts::Receiver;
use super::trends::only_hashtags;
use super::*;

const RISING: &str =
    "rising --text text --terms hashtags --time created_at --output json --stories --embeddings multilingual";

#[test]
fn the_model_joins_languages_and_keeps_rivals_apart() {
    let mut posts = Posts::default();
    let tags = [
        "#WorldCup",
        "#CopaMundial",
        "#HurricaneKatrina",
        "#HuracánRita",
        "#GoLakers",
        "#GoCeltics",
        "#happynewyear",
        "#FelizAñoNuevo",
    ];
    tags.iter().zip(0..).for_each(|(tag, n)| _ = posts.spread(SATURDAY, MINUTE, 100 - 10 * n, tag));
    let folded = [tags[0], tags[2], tags[3], tags[4], tags[5], tags[6]];
    let story = json!({"name": "#WorldCup", "related": ["#CopaMundial"], "lower": 100, "upper": 190});
    let ran = run(RISING, posts.text());
    let list: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(
        (each(&list["items"], "name"), &list["items"][0]["story"]),
        (folded.map(Value::from).into(), &story)
    );

    let folder = "${XDG_CACHE_HOME:-$HOME/.cache}/heyday/models/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
    let server = Server::start(&format!("--clock event --embeddings \"{folder}\""));
    server.send(&only_hashtags(posts));
    eventually(|| {
        server.get("/v1/trends?stories=true").json()["trends"].as_array().unwrap().len() == folded.len()
    });
    assert_eq!(server.trends("stories=true", &folded)["trends"][0]["story"], story);
    assert!(server.metric("memory_bytes") < 200e6);
}

#[test]
fn other_storms_and_words_that_the_model_does_not_know_stay_apart() {
    let tags = "#Hurricanes #HurricaneIrma #OuraganIrma #HurricaneHarvey #StormDennis #RealMadrid #AtléticoMadrid \
        #Heatwave #Canicule #ad #np #ufa #Омск #MAGA #Рига #ᏣᎳᎩ #ᚠᚢᚦ";
    let mut posts = Posts::default();
    tags.split(' ').zip(0..).for_each(|(tag, n)| _ = posts.spread(SATURDAY, MINUTE, 100 - 2 * n, tag));
    let ran = run(&format!("{RISING} -k 20"), posts.text());
    let list: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let joined = ["#HurricaneIrma", "#OuraganIrma", "#Canicule"];
    let folded = Vec::from_iter(tags.split(' ').filter(|tag| !joined.contains(tag)).map(Value::from));
    assert_eq!(each(&list["items"], "name"), folded);
}

#[test]
fn a_model_that_cannot_be_loaded_is_named_and_stops_no_server() {
    let folder = tempfile::tempdir().unwrap();
    let flag = format!("--embeddings {}", folder.path().display());
    assert!(
        refusal(&flag).contains("has no config.json") && refusal("--embeddings ../x").contains("no folder")
    );
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        std::fs::write(folder.path().join(file), "{}").unwrap();
    }
    let ran = run(&format!("rising --text text --time ts {flag}"), r#"{"text": "tea", "ts": 1}"#);
    assert!(!ran.succeeded && ran.stderr.contains("config.json"), "{}", ran.stderr);
    let (receiver, mut posts, file) =
        (Receiver::start(200), Posts::default(), folder.path().join("heyday.toml"));
    std::fs::write(&file, receiver.rule("new", "on = 'trending'")).unwrap();
    let server = Server::start(&format!("{flag} --config {}", file.display()));
    ["#A1", "#B2"].iter().for_each(|tag| _ = posts.spread(now(), 1, 30, tag));
    server.send(&only_hashtags(posts));
    server.trends("", &["#A1", "#B2"]);
    assert_eq!(receiver.taken(2).len(), 2);
}
