//! A feed that `heyday send` reads into a server, which stores the cursor too.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use heyday_client::api_client::{ApiClient, FIRST_RETRY_FOR, NOT_HEYDAYS, Outage, Reply};
use heyday_db::{FeedCursor, Rejection};
use heyday_input::Kind;
use serde::Deserialize;
use serde_json::json;

use crate::sink::{Failure, Sink};
use crate::source::Settings;
use crate::writer::{Progress, run};

/// A search for closed accounts reads the server's whole log.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

struct ServerSink {
    client: ApiClient,
    kind: Kind,
    query: [(&'static str, String); 2],
    started: Instant,
}

#[derive(Default, Deserialize)]
struct Receipt {
    errors: Vec<Rejection>,
}

impl ServerSink {
    /// The body of a reply that is no refusal.
    fn body(&self, outcome: Result<Reply, Outage>) -> Result<Vec<u8>, Failure> {
        let may_pass = self.client.was_reached() || self.started.elapsed() < FIRST_RETRY_FOR;
        let reply = match outcome {
            Ok(reply) => reply,
            Err(Outage(cause)) if may_pass => return Err(Failure::Passing(cause)),
            Err(Outage(cause)) => return Err(Failure::Lasting(cause)),
        };
        let cause = || self.client.describe(&reply);
        match reply.status {
            200 | 204 => Ok(reply.body),
            404 => Err(Failure::Lasting(cause() + "; the server may be too old to store a feed's cursor")),
            412 => Err(Failure::Moved(cause())),
            _ => Err(Failure::Lasting(cause())),
        }
    }

    fn post(&self, route: &str, body: &[u8]) -> Result<Vec<u8>, Failure> {
        self.body(self.client.post(&format!("/feeds/v1/{route}"), &self.query, None, body))
    }
}

impl Sink for ServerSink {
    type Rows = Vec<u8>;

    fn cursor(&self) -> Result<FeedCursor, Failure> {
        let body = self.body(self.client.get("/feeds/v1/cursor", &self.query))?;
        serde_json::from_slice(&body)
            .map_err(|_| Failure::Lasting(format!("{}: {NOT_HEYDAYS}", self.client.url())))
    }

    fn prepare(&self, json: Vec<u8>) -> Vec<u8> {
        json
    }

    fn write(&self, rows: &mut Vec<u8>, cursor: &FeedCursor) -> Result<Option<Rejection>, Failure> {
        let route = if self.kind == Kind::Posts { "posts" } else { "events" };
        let reply = self.post(route, &[json!(cursor).to_string().as_bytes(), b"\n", rows].concat())?;
        Ok(serde_json::from_slice::<Receipt>(&reply).unwrap_or_default().errors.into_iter().next())
    }

    fn withdraw_posts_of(&self, users: &BTreeMap<String, i64>) -> Result<(), Failure> {
        self.post("closed", json!({"until": users}).to_string().as_bytes()).map(drop)
    }
}

/// Reads a feed into the server at `url` until `is_over`. A kill loses nothing that the service can replay.
pub fn send(settings: &Settings, url: Option<&str>, token: Option<&str>, is_over: &AtomicBool) -> Result<()> {
    let sink = ServerSink {
        client: ApiClient::new(url, token, REQUEST_TIMEOUT)?,
        kind: settings.source.service.kind(),
        query: [("stream", settings.stream.clone()), ("feed", settings.source.cursor_name())],
        started: Instant::now(),
    };
    run(settings, &sink, &Progress::default(), is_over)
}
