//! Posts events to a server so that each counts once. A request that may have failed is tried again with the same
//! idempotency key, and one that is too large is split in two.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use backon::{BlockingRetryable, ExponentialBuilder};
use serde::Deserialize;

use super::{DEFAULT_RETRY_FOR, Lines, Target, Totals};
use crate::api_client::{ApiClient, FIRST_RETRY_FOR, Outage, Reply};

/// Well within the hour that a server holds a key for.
const MAX_RETRY_FOR: Duration = Duration::from_secs(3_000);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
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
    client: ApiClient,
    path: String,
    query: Vec<(&'static str, String)>,
    retry_for: Option<Duration>,
    on_delay: fn(&str),
    totals: Totals,
}

impl Target for Server {
    /// The first that the stream has, or else the last. Every request then needs it.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String> {
        let (last, others) = names.split_last().expect("there is a name");
        for &name in others {
            self.query.push(("needs_scope", name.into()));
            if self.post_with_retries(b"")?.status == 200 {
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
        let client = ApiClient::new(url, token, REQUEST_TIMEOUT)?;
        let route = if are_posts { "posts" } else { "events" };
        ensure!(
            retry_for <= Some(MAX_RETRY_FOR),
            "--retry-for may be 50m at most, since a server holds a key for an hour"
        );

        let query = vec![("stream", stream.unwrap_or(route).into())];
        Ok(Self {
            client,
            path: format!("/v1/{route}"),
            query,
            retry_for,
            on_delay,
            totals: Totals::default(),
        })
    }

    fn send(&mut self, lines: &Lines, events: Range<usize>) -> Result<()> {
        let reply = self.post_with_retries(lines.slice(events.clone()))?;
        let receipt: Receipt = serde_json::from_slice(&reply.body).unwrap_or_default();
        match (reply.status, receipt.accepted) {
            (413, _) if events.len() > 1 => {
                let middle = events.start.midpoint(events.end);
                self.send(lines, events.start..middle)?;
                return self.send(lines, middle..events.end);
            }
            (413, _) => {
                self.totals.rejected += 1;
                self.totals.add_example(lines.slice(events), &reply.cause());
                return Ok(());
            }
            (200 | 400, Some(accepted)) => self.totals.accepted += accepted,
            _ => bail!("{}", self.client.describe(&reply)),
        }
        self.totals.rejected += receipt.rejected;
        self.totals.late += receipt.late;
        self.totals.expired += receipt.expired;
        self.totals.filtered += receipt.filtered;
        self.totals.unscoped += receipt.unscoped;
        for Rejection { index, error } in receipt.errors.iter().filter(|bad| bad.index < events.len()) {
            self.totals.add_example(lines.slice(events.start + index..events.start + index + 1), error);
        }
        Ok(())
    }

    /// Tries again after anything that may pass, always with the same key.
    fn post_with_retries(&self, body: &[u8]) -> Result<Reply> {
        let key = uuid::Uuid::new_v4().to_string();
        let started = Instant::now();
        let usual = || if self.client.was_reached() { DEFAULT_RETRY_FOR } else { FIRST_RETRY_FOR };
        let retry_for = || self.retry_for.unwrap_or_else(usual);
        let attempt = || self.client.post(&self.path, &self.query, Some(&key), body);
        let mut has_told = false;
        attempt
            .retry(BACKOFF)
            .when(|_| started.elapsed() < retry_for())
            .notify(|Outage(cause), _| {
                if !has_told && started.elapsed() > Duration::from_secs(1) {
                    has_told = true;
                    (self.on_delay)(&format!("{cause}; still trying"));
                }
            })
            .call()
            .map_err(|Outage(cause)| {
                anyhow!("{cause}; gave up after {} s (--retry-for)", retry_for().as_secs())
            })
    }
}
