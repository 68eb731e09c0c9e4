//! One try at sending an alert, and what the receiver's answer means.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::http::header::{CONTENT_TYPE, USER_AGENT};
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use heyday_core::MICROS_PER_SECOND;
use heyday_db::wall_clock;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::Sha256;
use ureq::Agent;

use crate::alerts::format::Format;
use crate::alerts::message::Alert;

const LEAST_KEY_BYTES: usize = 16;
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(3_600);

/// Its address may be a secret too, so no message has it.
pub struct Webhook {
    url: Uri,
    format: Format,
    /// Chat services check no signature.
    key: Option<Hmac<Sha256>>,
    agent: Agent,
    /// Nothing is sent before this. It is locked for the length of a try.
    pub(crate) next_turn: Mutex<Instant>,
}

pub(crate) enum Outcome {
    Delivered,
    /// It would be the same for any alert.
    Outage(String),
    /// It may be this alert's fault.
    Refusal(StatusCode),
}

/// As Standard Webhooks' libraries read it.
fn key(secret: Option<&str>) -> Result<Hmac<Sha256>> {
    let how =
        "`secret` must be base64, with or without `whsec_` in front; `openssl rand -base64 32` makes one";
    let secret = secret.context(how)?;
    let spelled = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
    let key = BASE64_STANDARD_NO_PAD.decode(spelled).ok().context(how)?;
    ensure!(key.len() >= LEAST_KEY_BYTES, "`secret` must be the base64 of at least {LEAST_KEY_BYTES} bytes");
    Ok(Hmac::new_from_slice(&key)?)
}

/// How long the receiver asks to be left alone.
fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    // Discord says with each success how much of its limit is left.
    let is_used_up = header("x-ratelimit-remaining") == Some("0");
    let asked = header("retry-after").or(header("x-ratelimit-reset-after").filter(|_| is_used_up))?;
    let seconds = match jiff::fmt::rfc2822::parse(asked) {
        Ok(date) => date.timestamp().duration_since(Timestamp::now()).as_secs_f64(),
        Err(_) => asked.parse().ok()?,
    };
    Some(Duration::try_from_secs_f64(seconds).ok()?.min(LONGEST_ASKED_WAIT))
}

impl Webhook {
    /// Without a `format`, the URL tells it.
    pub fn new(url: Uri, format: Option<&str>, secret: Option<&str>, agent: Agent) -> Result<Self> {
        let format = format.map_or_else(|| Ok(Format::of(&url)), Format::named)?;
        let key = if format == Format::Standard { Some(key(secret)?) } else { None };
        Ok(Self { url: format.endpoint(url)?, format, key, agent, next_turn: Mutex::new(Instant::now()) })
    }

    /// Chat services limit each channel, however many rules write to it.
    pub(crate) fn shares_limit_with(&self, other: &Self) -> bool {
        self.format != Format::Standard && self.url == other.url
    }

    /// With how long the receiver asks to be left alone.
    pub(crate) fn send(&self, id: &str, alert: &Alert) -> (Outcome, Duration) {
        let body = self.format.body(alert);
        let mut request = (self.agent.post(&self.url).header(CONTENT_TYPE, "application/json"))
            .header(USER_AGENT, concat!("heyday/", env!("CARGO_PKG_VERSION")))
            .header("webhook-id", id);
        if let Some(key) = &self.key {
            let seconds = wall_clock() / MICROS_PER_SECOND;
            let code = key.clone().chain_update(format!("{id}.{seconds}.{body}")).finalize();
            let signature = format!("v1,{}", BASE64_STANDARD.encode(code.into_bytes()));
            request = request.header("webhook-timestamp", seconds).header("webhook-signature", signature);
        }
        let reply = match request.send(&body) {
            Ok(reply) => reply,
            Err(error) => return (Outcome::Outage(error.to_string()), Duration::ZERO),
        };
        let outcome = match reply.status().as_u16() {
            200..300 => Outcome::Delivered,
            408 | 429 | 502..=504 => Outcome::Outage(reply.status().to_string()),
            _ => Outcome::Refusal(reply.status()),
        };
        (outcome, asked_wait(reply.headers()).unwrap_or_default())
    }
}
