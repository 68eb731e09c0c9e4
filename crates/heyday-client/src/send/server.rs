//! Posts events to a server so that each counts once. A request that may have failed is tried again with the same
//! idempotency key, and one that is too large is split in two.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use backon::{BlockingRetryable, ExponentialBuilder};
use serde::Deserialize;
use ureq::Agent;

use super::{DEFAULT_RETRY_FOR, Lines, Target, Totals};
use crate::http;

/// A server that was never reached is more likely a wrong address than a restart.
const FIRST_RETRY_FOR: Duration = Duration::from_secs(10);
/// Well within the hour that a server holds a key for.
const MAX_RETRY_FOR: Duration = Duration::from_secs(3_000);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: Option<String>,
    accepted: Option<u64>,
    rejected: u64,
    late: u64,
    expired: u64,
    filtered: u64,
    unscoped: u64,
    errors: Vec<Rejection>,
}

#[derive(Deserialize)]
struct Rejection {
    index: usize,
    error: String,
}

pub struct ServerSettings<'a> {
    pub url: Option<&'a str>,
    pub stream: Option<&'a str>,
    pub are_posts: bool,
    pub token: Option<&'a str>,
    /// How long to go on trying one request.
    pub retry_for: Option<Duration>,
    /// Told once of each request that has been failing for a second.
    pub on_delay: fn(&str),
}

pub struct Server {
    agent: Agent,
    url: String,
    query: Vec<(&'static str, String)>,
    token: Option<String>,
    retry_for: Option<Duration>,
    on_delay: fn(&str),
    was_reached: Cell<bool>,
    totals: Totals,
}

impl Target for Server {
    /// The first that the stream has, or else the last. Every request then needs it.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String> {
        let (last, others) = names.split_last().expect("there is a name");
        for &name in others {
            self.query.push(("needs_scope", name.into()));
            if self.post_with_retries(b"")?.0 == 200 {
                return Ok(name.into());
            }
            self.query.pop();
        }
        self.query.push(("needs_scope", (*last).into()));
        Ok((*last).into())
    }

    fn take(&mut self, lines: &Lines) -> Result<()> {
        if lines.ends.is_empty() { Ok(()) } else { self.send(lines, 0..lines.ends.len()) }
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }
}

impl Server {
    pub fn new(settings: ServerSettings<'_>) -> Result<Self> {
        let ServerSettings { url, stream, are_posts, token, retry_for, on_delay } = settings;
        let (base, uri) = http::server_url(url)?;
        let route = if are_posts { "posts" } else { "events" };
        let url = format!("{base}/v1/{route}");
        ensure!(
            retry_for <= Some(MAX_RETRY_FOR),
            "--retry-for may be 50m at most, since a server holds a key for an hour"
        );

        let token = token.map(|token| format!("Bearer {}", token.trim()));
        let agent = http::agent(&uri, FIRST_RETRY_FOR, REQUEST_TIMEOUT);
        let query = vec![("stream", stream.unwrap_or(route).into())];
        let totals = Totals::default();
        Ok(Self { agent, url, query, token, retry_for, on_delay, was_reached: Cell::new(false), totals })
    }

    fn send(&mut self, lines: &Lines, events: Range<usize>) -> Result<()> {
        let (status, reply) = self.post_with_retries(lines.slice(events.clone()))?;
        let cause = reply.error.as_deref().unwrap_or("the reply is not heyday's");
        match (status, reply.accepted) {
            (413, _) if events.len() > 1 => {
                let middle = events.start.midpoint(events.end);
                self.send(lines, events.start..middle)?;
                return self.send(lines, middle..events.end);
            }
            (413, _) => {
                self.totals.rejected += 1;
                self.totals.add_example(lines.slice(events), cause);
                return Ok(());
            }
            (200 | 400, Some(accepted)) => self.totals.accepted += accepted,
            (401, _) => bail!("{}: {cause}; give it with --token or HEYDAY_TOKEN", self.url),
            _ => bail!("{}: status {status}: {cause}", self.url),
        }
        self.totals.rejected += reply.rejected;
        self.totals.late += reply.late;
        self.totals.expired += reply.expired;
        self.totals.filtered += reply.filtered;
        self.totals.unscoped += reply.unscoped;
        for Rejection { index, error } in reply.errors.iter().filter(|bad| bad.index < events.len()) {
            self.totals.add_example(lines.slice(events.start + index..events.start + index + 1), error);
        }
        Ok(())
    }

    /// Tries again after anything that may pass, always with the same key.
    fn post_with_retries(&self, body: &[u8]) -> Result<(u16, Reply)> {
        let key = uuid::Uuid::new_v4().to_string();
        let started = Instant::now();
        let usual = || if self.was_reached.get() { DEFAULT_RETRY_FOR } else { FIRST_RETRY_FOR };
        let retry_for = || self.retry_for.unwrap_or_else(usual);
        let attempt = || match self.post(body, &key) {
            Ok((status @ (408 | 429 | 500..), reply)) => {
                Err(format!("{}: status {status}: {}", self.url, reply.error.unwrap_or_default()))
            }
            Ok(response) => Ok(response),
            Err(error) => Err(format!("{}: {error}", self.url)),
        };
        let mut has_told = false;
        attempt
            .retry(BACKOFF)
            .when(|_| started.elapsed() < retry_for())
            .notify(|cause, _| {
                if !has_told && started.elapsed() > Duration::from_secs(1) {
                    has_told = true;
                    (self.on_delay)(&format!("{cause}; still trying"));
                }
            })
            .call()
            .map_err(|cause| anyhow!("{cause}; gave up after {} s (--retry-for)", retry_for().as_secs()))
    }

    fn post(&self, body: &[u8], key: &str) -> Result<(u16, Reply), ureq::Error> {
        let query = self.query.iter().map(|(name, value)| (*name, value.as_str()));
        let mut request = self.agent.post(&self.url).query_pairs(query).header("idempotency-key", key);
        if let Some(token) = &self.token {
            request = request.header("authorization", token);
        }
        let mut response = request.content_type("application/x-ndjson").send(body)?;
        self.was_reached.set(true);
        let reply = serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
        Ok((response.status().as_u16(), reply))
    }
}
