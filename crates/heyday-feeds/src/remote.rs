//! A feed that `heyday send` reads into a server, which stores the cursor too.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use heyday_client::http;
use heyday_db::{FeedCursor, Rejection};
use heyday_input::Kind;
use serde::Deserialize;
use serde_json::json;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use crate::sink::{Failure, Sink};
use crate::source::Settings;
use crate::writer::{Progress, run};

/// A server that was never reached is more likely a wrong address than a restart.
const FIRST_RETRY_FOR: Duration = Duration::from_secs(10);
/// A search for closed accounts reads the server's whole log.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

struct ServerSink<'a> {
    settings: &'a Settings,
    agent: Agent,
    url: String,
    token: Option<String>,
    started: Instant,
    was_reached: AtomicBool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: Option<String>,
    errors: Vec<Rejection>,
}

impl ServerSink<'_> {
    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let request =
            request.query("stream", &self.settings.stream).query("feed", self.settings.source.cursor_name());
        match &self.token {
            Some(token) => request.header("authorization", token),
            None => request,
        }
    }

    /// The body of a reply that is no refusal.
    fn body(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>, Failure> {
        let url = &self.url;
        let (status, body) = match sent
            .and_then(|mut it| Ok((it.status().as_u16(), it.body_mut().read_to_vec()?)))
        {
            Ok(reply) => reply,
            Err(error)
                if self.was_reached.load(Ordering::Relaxed) || self.started.elapsed() < FIRST_RETRY_FOR =>
            {
                return Err(Failure::Passing(format!("{url}: {error}")));
            }
            Err(error) => {
                return Err(Failure::Lasting(format!("{url}: {error}; start `heyday serve`, or give --to")));
            }
        };
        self.was_reached.store(true, Ordering::Relaxed);
        let cause = || {
            let reply: Reply = serde_json::from_slice(&body).unwrap_or_default();
            format!(
                "{url}: status {status}: {}",
                reply.error.as_deref().unwrap_or("the reply is not heyday's")
            )
        };
        match status {
            200 | 204 => Ok(body),
            401 => Err(Failure::Lasting(cause() + "; give it with --token or HEYDAY_TOKEN")),
            404 => Err(Failure::Lasting(cause() + "; the server may be too old to store a feed's cursor")),
            408 | 429 | 500.. => Err(Failure::Passing(cause())),
            412 => Err(Failure::Moved(cause())),
            _ => Err(Failure::Lasting(cause())),
        }
    }

    fn post(&self, route: &str, body: &[u8]) -> Result<Vec<u8>, Failure> {
        self.body(self.prepare(self.agent.post(format!("{}/feeds/v1/{route}", self.url))).send(body))
    }
}

impl Sink for ServerSink<'_> {
    fn cursor(&self) -> Result<FeedCursor, Failure> {
        let body = self.body(self.prepare(self.agent.get(format!("{}/feeds/v1/cursor", self.url))).call())?;
        serde_json::from_slice(&body)
            .map_err(|_| Failure::Lasting(format!("{}: the reply is not heyday's", self.url)))
    }

    fn write(&self, rows: &[u8], cursor: &FeedCursor) -> Result<Option<Rejection>, Failure> {
        let route = if self.settings.source.service.kind() == Kind::Posts { "posts" } else { "events" };
        let reply = self.post(route, &[json!(cursor).to_string().as_bytes(), b"\n", rows].concat())?;
        Ok(serde_json::from_slice::<Reply>(&reply).unwrap_or_default().errors.into_iter().next())
    }

    fn withdraw_posts_of(&self, users: &BTreeMap<String, i64>) -> Result<(), Failure> {
        self.post("closed", json!({"until": users}).to_string().as_bytes()).map(drop)
    }
}

/// Reads a feed into the server at `url` until `is_over`. A kill loses nothing that the service can replay.
pub fn send(settings: &Settings, url: Option<&str>, token: Option<&str>, is_over: &AtomicBool) -> Result<()> {
    let (url, uri) = http::server_url(url)?;
    let sink = ServerSink {
        settings,
        agent: http::agent(&uri, FIRST_RETRY_FOR, REQUEST_TIMEOUT),
        url,
        token: token.map(|token| format!("Bearer {}", token.trim())),
        started: Instant::now(),
        was_reached: AtomicBool::new(false),
    };
    run(settings, &sink, &Progress::default(), is_over)
}
