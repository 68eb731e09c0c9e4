//! Live feeds, from stand-ins on loopback.

mod bluesky;
mod faults;
mod mastodon;
mod wikipedia;

use std::sync::Arc;

use heyday_services::stand_in::{Fault, Frame, Protocol, Script, StandIn};

use super::*;

struct Service {
    stand_in: StandIn,
    script: Arc<Script>,
    name: &'static str,
}

fn micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl Service {
    fn start(protocol: Protocol) -> Self {
        let script = Arc::new(Script::default());
        let name = ["bluesky", "mastodon", "wikipedia"][protocol as usize];
        Self { stand_in: StandIn::start(protocol, script.clone()).unwrap(), script, name }
    }

    fn flag(&self) -> String {
        format!("--from {}={}", self.name, self.stand_in.url)
    }

    fn await_requests(&self, how_many: usize) {
        eventually(|| self.stand_in.requests().len() >= how_many);
    }

    /// Returns once it is connected.
    fn server(&self, flags: &str) -> Server {
        let server = Server::start(&format!("{} {flags}", self.flag()));
        self.await_requests(1);
        server
    }

    fn push_at(&self, time: i64, event: &'static str, data: impl Into<Vec<u8>>) {
        self.script.frames().push(Frame { time, event, data: data.into() });
    }

    /// Sends what `make` gives for the present time.
    fn push(&self, make: impl FnOnce(i64) -> Value) {
        let time = micros().max(self.script.frames().last().map_or(0, |last| last.time + 1));
        self.push_at(time, "message", make(time).to_string());
    }
}

impl Server {
    /// The items of a list of the last day, once they are these.
    #[track_caller]
    fn await_counts(&self, query: &str, expected: &[(&str, u64)]) {
        self.once(&format!("/v1/trending?window=1d&k=100&{query}"), |list| {
            list["items"].is_array() && counts(list) == expected
        });
    }

    fn feed(&self) -> Value {
        self.get("/dashboard/overview").json()["feeds"][0].clone()
    }

    /// The first further message that has this text.
    fn message(&mut self, text: &str) -> Value {
        let mut lines = self.messages.by_ref().lines().map(|line| line.unwrap());
        serde_json::from_str(&lines.find(|line| line.contains(text)).unwrap()).unwrap()
    }
}

#[test]
fn flags_that_cannot_work_are_refused() {
    assert!(refusal("--from twitter").contains("bluesky, wikipedia or mastodon=URL"));
    assert!(refusal("--from mastodon").contains("name the server"));
    assert!(refusal("--stream a").contains("one --from"));
    assert!(refusal("--from bluesky=ws://127.0.0.1:1 --from bluesky=ws://127.0.0.1:2").contains("twice"));
    assert!(refusal("--from wikipedia=http://127.0.0.1:1 --stream posts").contains("another with --stream"));
    for flags in ["--key a", "a.csv", "--where a=b", "--posts"] {
        let ran = run(&format!("send --from bluesky=ws://127.0.0.1:1 {flags}"), "");
        assert!(!ran.succeeded && ran.stderr.contains("cannot be used with"), "{}", ran.stderr);
    }
}
