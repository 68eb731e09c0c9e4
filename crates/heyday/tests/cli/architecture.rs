//! Holds what `docs/architecture.md` says that each crate never knows, and the layers of the server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const IO: &[&str] = &["std::fs", "std::io", "std::env", "std::process", "TcpStream"];
const CLOCKS: &[&str] = &["Instant", "SystemTime", "::now()"];
const THREADS: &[&str] = &["std::thread", "tokio"];
const SUMMARIES: &[&str] = &["heyday_sketch"];
const FLAGS: &[&str] = &["clap::"];
const ROUTES: &[&str] = &["axum", "hyper::"];
const HTTP: &[&str] = &["axum", "hyper::", "ureq", "StatusCode"];
const CLIENTS: &[&str] = &["rdkafka", "redis::", "tokio_postgres", "scylla", "datafusion"];

/// In the order of the page's table.
const NEVER_KNOWS: &[(&str, &[&[&str]])] = &[
    ("heyday-sketch", &[IO, CLOCKS, THREADS]),
    ("heyday-core", &[IO, CLOCKS, THREADS]),
    ("heyday-text", &[SUMMARIES, IO, CLOCKS, THREADS]),
    ("heyday-input", &[SUMMARIES, CLOCKS, THREADS]),
    ("heyday-trend", &[IO, CLOCKS, THREADS]),
    ("heyday-query", &[IO, CLOCKS, THREADS]),
    ("heyday-files", &[FLAGS, HTTP, &["heyday_db"]]),
    ("heyday-db", &[FLAGS, HTTP, CLIENTS, &["heyday_input", "Redis", "topk:"]]),
    ("heyday-server", &[FLAGS, CLIENTS]),
    ("heyday-connect", &[FLAGS, ROUTES, &["datafusion"]]),
    ("heyday-archive", &[FLAGS, ROUTES, &["rdkafka", "heyday_connect"]]),
    ("heyday-client", &[FLAGS, ROUTES]),
    ("heyday-feeds", &[FLAGS, ROUTES]),
    ("heyday", &[ROUTES, CLIENTS, &["rusqlite"]]),
];

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each file's code, without its comments and its unit tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut all = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(sources(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            all.push((path, Vec::from_iter(lines.filter(|line| !line.trim().starts_with("//"))).join("\n")));
        }
    }
    all
}

#[test]
fn no_crate_knows_what_the_page_says_it_never_does() {
    let page = fs::read_to_string(crates().join("../docs/architecture.md")).unwrap();
    let in_page =
        page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |")).map(|(name, _)| name);
    assert!(
        in_page.filter(|name| crates().join(name).is_dir()).eq(NEVER_KNOWS.iter().map(|(name, _)| *name))
    );
    assert_eq!(fs::read_dir(crates()).unwrap().count(), NEVER_KNOWS.len());

    for (place, (name, unknown)) in NEVER_KNOWS.iter().enumerate() {
        let manifest = fs::read_to_string(crates().join(name).join("Cargo.toml")).unwrap();
        for (later, _) in &NEVER_KNOWS[place + 1..] {
            assert!(
                !manifest.lines().any(|line| line.split([' ', '.']).next() == Some(later)),
                "{name} uses {later}"
            );
        }
        for (path, code) in sources(&crates().join(name).join("src")) {
            let is_model = path.starts_with(crates().join("heyday-text/src/model"));
            for word in unknown[..if is_model { 1 } else { unknown.len() }].concat() {
                assert!(!code.contains(word), "{} has `{word}`", path.display());
            }
        }
    }
}

/// The paths of a `use`, such as `crate::a` and `crate::b::C` for `crate::{a, b::C}`.
fn paths_of(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for c in tree.chars().chain([',']).filter(|c| !c.is_whitespace()) {
        match c {
            '{' => prefixes.push(std::mem::take(&mut path)),
            ',' | '}' => {
                if !path.is_empty() {
                    paths.push(prefixes.concat() + &std::mem::take(&mut path));
                }
                if c == '}' {
                    prefixes.pop();
                }
            }
            _ => path.push(c),
        }
    }
    paths
}

#[test]
fn the_servers_modules_import_each_other_in_no_circle() {
    let root = crates().join("heyday-server/src");
    let module_of = |path: &Path| {
        let names = path.strip_prefix(&root).unwrap().with_extension("");
        Vec::from_iter(
            names.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod"),
        )
    };
    let files = BTreeMap::from_iter(sources(&root).into_iter().map(|(path, code)| (module_of(&path), code)));
    // An import leads from one child of the two modules' common parent to another, or to that parent's own file.
    let mut imports = BTreeSet::new();
    for (from, code) in &files {
        for path in code.split("\nuse ").skip(1).flat_map(|rest| paths_of(rest.split(';').next().unwrap())) {
            let mut to = from.clone();
            for (at, name) in path.split("::").enumerate() {
                match name {
                    "crate" => to.clear(),
                    "super" => drop(to.pop()),
                    "self" => {}
                    _ if at > 0 && files.contains_key(&[&to[..], &[name.into()]].concat()) => {
                        to.push(name.into())
                    }
                    _ => break,
                }
            }
            assert!(
                !to.is_empty(),
                "{from:?} imports {path} through the crate's root, which hides where it is"
            );
            let common = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let [from, to] = [from, &to].map(|module| module[..module.len().min(common + 1)].join("::"));
            if from != to {
                imports.insert((from, to));
            }
        }
    }
    assert!(imports.contains(&("http".into(), "app".into())));
    loop {
        let importers = BTreeSet::from_iter(imports.iter().map(|(from, _)| from.clone()));
        if imports.extract_if(.., |(_, to)| !importers.contains(to)).count() == 0 {
            break;
        }
    }
    assert!(imports.is_empty(), "these imports lead into a circle: {imports:?}");
}
