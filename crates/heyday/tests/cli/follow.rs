//! These wait for a result, never for a time, and fail only after a minute without it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout};

use serde_json::{Value, json};

use crate::{start, top};

struct Following {
    child: Child,
    lists: Lines<BufReader<ChildStdout>>,
}

impl Following {
    fn start(flags: &str) -> Self {
        let mut child = start(&format!("top --follow --every 1s --output json {flags}"));
        Self { lists: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    #[track_caller]
    fn wait_for(&mut self, expected: Value) {
        let mut counts = Value::Null;
        for line in self.lists.by_ref().take(60) {
            let list: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let items = list["items"].as_array().unwrap().iter();
            counts = items.map(|item| (item["item_id"].as_str().unwrap(), item["count"].clone())).collect();
            if counts == expected {
                return;
            }
        }
        panic!("the last list was {counts}, not {expected}");
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn a_log_is_followed_through_both_kinds_of_rotation() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.csv");
    let mut old = File::create(&path).unwrap();
    write!(old, "n,k\n1,a\n1,ha").unwrap();
    let mut following = Following::start(&format!("--key k {}", path.display()));
    following.wait_for(json!({"a": 1}));

    fs::rename(&path, folder.path().join("app.csv.1")).unwrap();
    fs::write(&path, "k,n\nb,1\n").unwrap();
    following.wait_for(json!({"a": 1, "b": 1}));
    writeln!(old, "lf").unwrap();
    following.wait_for(json!({"a": 1, "b": 1, "half": 1}));

    // Emptied and at once longer than before, with no header this time.
    fs::write(&path, "c,1\nc,1\nc,1\n").unwrap();
    following.wait_for(json!({"a": 1, "b": 1, "half": 1, "c": 3}));
}

#[test]
fn a_window_drains_when_the_stream_falls_silent() {
    let mut following = Following::start("--window 2s");
    following.child.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    following.wait_for(json!({"a": 1}));
    following.wait_for(json!({}));
}

#[test]
fn old_and_future_rows_leave_the_live_window_alone() {
    let rows =
        "{\"k\":\"old\",\"t\":\"2015-01-01\"}\n{\"k\":\"ahead\",\"t\":\"2999-01-01\"}\n{\"k\":\"arrived\"}\n";
    let ran = top("--follow --key k --time t --window 1h", rows);
    assert!(
        ran.stdout.lines().all(|line| line.ends_with("\t1\tarrived")) && !ran.stdout.is_empty(),
        "{}",
        ran.stdout
    );
    assert!(ran.stderr.contains("ahead of the clock") && ran.stderr.contains("older than the window: 1"));
}

#[test]
fn a_title_or_an_open_quote_holds_nothing_back() {
    let mut following = Following::start("--key k");
    for (text, expected) in
        [("Export\n", json!({})), ("k,note\na,\"oops\nb,x\nb,y\n", json!({"a": 1, "b": 2}))]
    {
        following.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        following.wait_for(expected);
    }
}

#[test]
fn a_rotated_table_without_a_header_loses_no_row() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.csv");
    fs::write(&path, "user,act\nann,login\n").unwrap();
    let mut following = Following::start(&format!("--key 1 {}", path.display()));
    following.wait_for(json!({"ann": 1}));
    fs::write(&path, "bob,login\n").unwrap();
    following.wait_for(json!({"ann": 1, "bob": 1}));
}
