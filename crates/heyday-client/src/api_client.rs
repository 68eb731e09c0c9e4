//! Requests to one heyday server, and which of their failures are worth another try.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use crate::http;

const USUAL_URL: &str = "http://127.0.0.1:7400";
/// A server that was never reached is more likely a wrong address than a restart.
pub const FIRST_RETRY_FOR: Duration = Duration::from_secs(10);
pub const NOT_HEYDAYS: &str = "the reply is not heyday's";

pub struct ApiClient {
    agent: Agent,
    url: String,
    authorization: Option<String>,
    was_reached: AtomicBool,
}

/// A reply that another try would not change.
pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

/// The cause of a failure that may be temporary, so that the request is worth retrying.
pub struct Outage(pub String);

impl Reply {
    /// What the server says is wrong.
    pub fn cause(&self) -> String {
        #[derive(Deserialize)]
        struct Problem {
            error: String,
        }
        serde_json::from_slice(&self.body).map_or(NOT_HEYDAYS.into(), |problem: Problem| problem.error)
    }
}

impl ApiClient {
    /// `to` is what `--to` was given, which may lack its scheme or have a route.
    pub fn new(to: Option<&str>, token: Option<&str>, timeout: Duration) -> Result<Self> {
        let base = to.unwrap_or(USUAL_URL).trim_end_matches('/');
        let base = base.trim_end_matches("/v1/events").trim_end_matches("/v1/posts");
        let url = format!("{}{base}", if base.contains("://") { "" } else { "http://" });
        let uri = http::parse_url(&url).filter(|uri| uri.query().is_none());
        let uri = uri.context("--to must be the server's URL, such as http://127.0.0.1:7400")?;
        Ok(Self {
            agent: http::agent(&uri, FIRST_RETRY_FOR, timeout),
            url,
            authorization: token.map(|token| format!("Bearer {}", token.trim())),
            was_reached: AtomicBool::new(false),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::Relaxed)
    }

    pub fn get(&self, path: &str, query: &[(&str, String)]) -> Result<Reply, Outage> {
        self.receive(self.prepare(self.agent.get(format!("{}{path}", self.url)), query).call())
    }

    /// `key` is its idempotency key.
    pub fn post(
        &self,
        path: &str,
        query: &[(&str, String)],
        key: Option<&str>,
        body: &[u8],
    ) -> Result<Reply, Outage> {
        let mut request = self.prepare(self.agent.post(format!("{}{path}", self.url)), query);
        if let Some(key) = key {
            request = request.header("idempotency-key", key);
        }
        self.receive(request.content_type("application/x-ndjson").send(body))
    }

    /// The message for a reply that is not the wanted one.
    pub fn describe(&self, reply: &Reply) -> String {
        let advice = if reply.status == 401 { "; give it with --token or HEYDAY_TOKEN" } else { "" };
        format!("{}: status {}: {}{advice}", self.url, reply.status, reply.cause())
    }

    fn prepare<B>(&self, request: RequestBuilder<B>, query: &[(&str, String)]) -> RequestBuilder<B> {
        let request = request.query_pairs(query.iter().map(|(name, value)| (*name, value.as_str())));
        match &self.authorization {
            Some(value) => request.header("authorization", value),
            None => request,
        }
    }

    fn receive(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Reply, Outage> {
        let outage = |error: ureq::Error| {
            let advice = if self.was_reached() { "" } else { "; start `heyday serve`, or give --to" };
            Outage(format!("{}: {error}{advice}", self.url))
        };
        let mut response = sent.map_err(outage)?;
        self.was_reached.store(true, Ordering::Relaxed);
        let body = response.body_mut().read_to_vec().map_err(outage)?;
        let reply = Reply { status: response.status().as_u16(), body };
        match reply.status {
            408 | 429 | 500.. => Err(Outage(self.describe(&reply))),
            _ => Ok(reply),
        }
    }
}
