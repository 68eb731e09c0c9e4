//! The real model, which is downloaded once.

use std::net::TcpListener;
use std::sync::mpsc;

use super::alerts::Receiver;
use super::trends::only_hashtags;
use super::*;

const COMMIT: &str = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42";
const RISING: &str =
    "rising --text text --terms hashtags --time created_at --output json --stories --embeddings multilingual";

#[test]
fn the_model_joins_languages_and_keeps_rivals_apart() {
    let mut posts = Posts::with_past(SATURDAY);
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
    let mut posts = Posts::with_past(SATURDAY);
    tags.split(' ').zip(0..).for_each(|(tag, n)| _ = posts.spread(SATURDAY, MINUTE, 100 - 2 * n, tag));
    let ran = run(&format!("{RISING} -k 20"), posts.text());
    let list: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let joined = ["#HurricaneIrma", "#OuraganIrma"];
    let folded = Vec::from_iter(tags.split(' ').filter(|tag| !joined.contains(tag)).map(Value::from));
    assert_eq!(each(&list["items"], "name"), folded);
}

/// A hub that answers everything with the description of a commit, whose weights have a SHA-256 of zeros. It gives its
/// address, and each request's path.
fn damaged_hub() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, paths) = mpsc::channel();
    let weights = json!({"rfilename": "model.safetensors", "lfs": {"sha256": "0".repeat(64)}});
    let files = json!([{"rfilename": "config.json"}, {"rfilename": "tokenizer.json"}, weights]);
    let body = json!({"sha": COMMIT, "siblings": files}).to_string();
    let reply =
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            sender.send(head[0].split(' ').nth(1).unwrap().to_owned()).unwrap();
            client.write_all(reply.as_bytes()).unwrap();
        }
    });
    (address, paths)
}

#[test]
fn a_download_is_of_one_commit_and_a_file_with_another_digest_is_refused() {
    let (address, paths) = damaged_hub();
    let cache = tempfile::tempdir().unwrap();
    let posts = crate::file(".jsonl", r#"{"text": "tea", "ts": 1}"#);
    let cached =
        cache.path().join("heyday/models/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2");
    std::fs::create_dir_all(&cached).unwrap();
    std::fs::write(cached.join("config.json"), "{}").unwrap();
    for (model, digest) in [("multilingual", "6300193c"), ("owner/name", "0000"), ("owner/name@v1", "0000")] {
        // The second try must not find the file in the cache.
        for _ in 0..2 {
            let mut command = Command::new(env!("CARGO_BIN_EXE_heyday"));
            command
                .args(["rising", "--text", "text", "--time", "ts", "--embeddings", model])
                .arg(posts.path());
            command.env("HF_ENDPOINT", format!("http://{address}")).env("XDG_CACHE_HOME", cache.path());
            let output = command.env("NO_PROXY", "127.0.0.1").output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && said.contains(&format!("instead of {digest}")), "{said}");
            let files = Vec::from_iter(paths.try_iter().filter(|path| !path.starts_with("/api/")));
            assert!(!files.is_empty() && files.iter().all(|path| path.contains(COMMIT)), "{files:?}");
        }
    }
}

#[test]
fn a_model_that_cannot_be_loaded_is_named_and_stops_no_server() {
    let folder = tempfile::tempdir().unwrap();
    let flag = format!("--embeddings {}", folder.path().display());
    assert!(
        refusal(&flag).contains("has no config.json")
            && refusal("--embeddings ../no/such/folder").contains("no folder")
    );
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        std::fs::write(folder.path().join(file), "{}").unwrap();
    }
    let ran = run(&format!("rising --text text --time ts {flag}"), r#"{"text": "tea", "ts": 1}"#);
    assert!(!ran.succeeded && ran.stderr.contains("config.json"), "{}", ran.stderr);
    let (receiver, mut posts, file) =
        (Receiver::start(200), Posts::with_past(now()), folder.path().join("heyday.toml"));
    std::fs::write(&file, receiver.rule("new", "on = 'trending'")).unwrap();
    let server = Server::start(&format!("{flag} --config {}", file.display()));
    ["#A1", "#B2"].iter().for_each(|tag| _ = posts.spread(now(), 1, 30, tag));
    server.send(&only_hashtags(posts));
    server.trends("", &["#A1", "#B2"]);
    assert_eq!(receiver.taken(2).len(), 2);
}
