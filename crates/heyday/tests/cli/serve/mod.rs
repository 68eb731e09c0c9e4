//! Real servers on loopback, each with a folder and a port of its own.

mod access;
mod aggregates;
mod agreement;
mod alerts;
mod configuration;
mod dashboard;
mod demo;
mod dimensions;
mod durability;
mod editing;
#[cfg(feature = "embeddings")]
mod embeddings;
#[cfg(feature = "exact")]
mod exact;
mod experiments;
mod explain;
#[cfg(unix)]
mod feeds;
mod formats;
mod insight;
mod limits;
mod links;
mod lists;
mod manual;
mod mastodon_api;
mod moderation;
mod operations;
mod otlp;
mod people;
mod public;
mod questions;
mod send;
#[cfg(all(feature = "full", target_os = "linux"))]
mod services;
mod trends;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};

use crate::posts::{DAY, HOUR, MINUTE, Posts, SATURDAY, each};
use crate::run;

const JWT_SECRET: &str = "a-secret-that-is-shared-with-the-issuer";

struct Server {
    child: Child,
    messages: BufReader<ChildStderr>,
    address: String,
    folder: TempDir,
    flags: String,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Reply {
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    fn refuses(&self, status: u16, cause: &str) {
        let error = self.json()["error"].as_str().map(str::to_owned);
        assert!(
            self.status == status && error.is_some_and(|error| error.contains(cause)),
            "{} {}",
            self.status,
            self.text
        );
    }
}

/// `prelude` is shell text to run first, such as a variable or a limit. The flags may start with `api` or `worker`.
fn launch(folder: &TempDir, prelude: &str, flags: &str) -> (Child, BufReader<ChildStderr>, String) {
    let (mut command, role) = (Command::new("sh"), if flags.starts_with(['a', 'w']) { "" } else { "serve" });
    command.args(["-c", &format!("{prelude}\nexec \"$0\" {role} {flags}"), env!("CARGO_BIN_EXE_heyday")]);
    let mut child = command
        .current_dir(folder)
        .env("HEYDAY_LISTEN", "127.0.0.1:0")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap());
    let mut said = messages.by_ref().lines().map(|line| line.unwrap());
    let url = said.find_map(|line| {
        serde_json::from_str::<Value>(&line).expect(&line)["url"].as_str().map(str::to_owned)
    });
    (child, messages, url.unwrap().replace("http://", ""))
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never came true");
        std::thread::sleep(Duration::from_millis(40));
    }
}

impl Server {
    fn start(flags: &str) -> Self {
        Self::start_after("", flags)
    }

    fn configured(toml: &str) -> Self {
        Self::start_after(&format!("cat >heyday.toml <<'END'\n{toml}\nEND"), "--config heyday.toml")
    }

    fn start_after(prelude: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (child, messages, address) = launch(&folder, prelude, flags);
        Self { child, messages, address, folder, flags: flags.into() }
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("heyday-data")
    }

    fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }

    fn restart(&mut self) {
        self.kill();
        (self.child, self.messages, self.address) = launch(&self.folder, "", &self.flags);
    }

    fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let agent: ureq::Agent =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let response = match method {
            "POST" | "PUT" => agent.run(request.body(body.as_ref()).unwrap()),
            _ => agent.run(request.body(()).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], "")
    }

    fn post(&self, query: &str, body: impl AsRef<[u8]>) -> Reply {
        self.call("POST", &format!("/v1/events?{query}"), &[], body)
    }

    #[track_caller]
    fn send(&self, posts: &Posts) -> Value {
        let reply = self.call("POST", "/v1/posts", &[], posts.text());
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.json()
    }

    /// The trends, once these are their names.
    #[track_caller]
    fn trends(&self, query: &str, names: &[&str]) -> Value {
        let (mut reply, started) = (Value::Null, Instant::now());
        eventually(|| {
            reply = self.get(&format!("/v1/trends?{query}")).json();
            each(&reply["trends"], "name") == names || started.elapsed() > Duration::from_secs(30)
        });
        assert_eq!(each(&reply["trends"], "name"), names, "{reply}");
        reply
    }

    /// The reply, once it is as wanted.
    #[track_caller]
    fn once(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let (mut reply, started) = (Value::Null, Instant::now());
        eventually(|| {
            reply = self.get(path).json();
            is_wanted(&reply) || started.elapsed() > Duration::from_secs(90)
        });
        assert!(is_wanted(&reply), "{path}: {reply}");
        reply
    }

    #[track_caller]
    fn moderate(&self, action: &str, body: Value) {
        let reply = self.call("POST", &format!("/v1/moderation/{action}"), &[], body.to_string());
        assert_eq!(reply.status, 204, "{}", reply.text);
    }

    fn checkpoint(&self) {
        assert_eq!(self.call("POST", "/v1/admin/checkpoint", &[], "").status, 204);
    }

    /// Has everything counted, and every list made anew.
    fn settle(&self) {
        self.checkpoint();
        self.moderate("clear", json!({"term": "none"}));
    }

    /// The list, once it has this total.
    #[track_caller]
    fn list(&self, query: &str, total: u64) -> Value {
        let (mut list, started) = (Value::Null, Instant::now());
        eventually(|| {
            list = self.get(&format!("/v1/trending?{query}")).json();
            assert!(list["total"].is_u64() && started.elapsed() < Duration::from_secs(90), "{list}");
            list["total"] == total
        });
        list
    }

    fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").text;
        text.lines().find_map(|line| line.strip_prefix(&format!("heyday_{name} "))?.parse().ok()).expect(name)
    }

    /// A connection that has sent this text.
    fn connect(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }
}

#[cfg(feature = "exact")]
impl Server {
    /// The sum of all series that start so.
    fn sum(&self, name: &str) -> f64 {
        let (text, name) = (self.get("/metrics").text, format!("heyday_{name}"));
        text.lines()
            .filter(|line| line.starts_with(&name))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{} said:\n{}", self.flags, rest_of(&mut self.messages));
        }
    }
}

fn rest_of(mut stream: impl Read) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn events(item: &str, how_many: usize) -> String {
    format!("{}\n", json!({"item_id": item})).repeat(how_many)
}

fn counts(list: &Value) -> Vec<(&str, u64)> {
    let items = list["items"].as_array().unwrap().iter();
    items.map(|item| (item["item_id"].as_str().unwrap(), item["count"].as_u64().unwrap())).collect()
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// The message of a server that must not start.
#[track_caller]
fn refusal(flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let data =
        if flags.contains("--data") { String::new() } else { format!("--data {}", folder.path().display()) };
    let mut child = crate::start(&format!(
        "serve {flags} {data} {}",
        if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" }
    ));
    let first = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(!first.contains("\"ready\"") && !first.contains("panicked"), "{first}");
    first
}
