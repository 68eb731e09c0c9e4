//! Sending a rule's alerts one by one, signed as Standard Webhooks are.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use axum::http::{StatusCode, Uri};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use heyday_engine::MICROS_PER_SECOND;
use heyday_engine::live::Grain;
use heyday_store::{Letter, Notebook, rest, rest_until, wall_clock};
use heyday_trend::fold;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use ureq::Agent;

use super::message::Alert;
use super::{AlertRule, Metrics};
use crate::app::App;

/// Slack takes a message a second.
const PACE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(3_600);
/// An alert is given up after so many, once it is this old.
const MAX_REFUSALS: u32 = 300;
const LEAST_KEPT_MICROS: i64 = 24 * Grain::Hour.micros();
const LEAST_KEY_BYTES: usize = 16;

/// Its address may be a secret too, so no message has it.
pub struct Webhook {
    url: Uri,
    key: Hmac<Sha256>,
    agent: Agent,
}

enum Failure {
    /// It would be the same for any alert. With how long the receiver asks to be left alone.
    Outage(String, Duration),
    Refusal(StatusCode),
}

impl Webhook {
    /// The key is the secret's bytes, or after `whsec_` those that it spells in base64.
    pub fn new(url: Uri, secret: &str, agent: Agent) -> Result<Self> {
        let key = match secret.strip_prefix("whsec_") {
            Some(spelled) => {
                BASE64_STANDARD.decode(spelled).ok().context("after `whsec_`, `secret` must be base64")?
            }
            None => secret.into(),
        };
        ensure!(key.len() >= LEAST_KEY_BYTES, "`secret` must have at least {LEAST_KEY_BYTES} bytes");
        Ok(Self { url, key: Hmac::new_from_slice(&key)?, agent })
    }

    fn signature(&self, id: &str, seconds: i64, body: &str) -> String {
        let code = self.key.clone().chain_update(format!("{id}.{seconds}.{body}")).finalize();
        format!("v1,{}", BASE64_STANDARD.encode(code.into_bytes()))
    }

    fn send(&self, id: &str, body: &str) -> Result<(), Failure> {
        let seconds = wall_clock() / MICROS_PER_SECOND;
        let request = (self.agent.post(&self.url).header(CONTENT_TYPE, "application/json"))
            .header(USER_AGENT, concat!("heyday/", env!("CARGO_PKG_VERSION")))
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", self.signature(id, seconds, body));
        let reply = request.send(body).map_err(|error| Failure::Outage(error.to_string(), Duration::ZERO))?;
        match reply.status().as_u16() {
            200..300 => Ok(()),
            408 | 429 | 502..=504 => {
                let asked = reply
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.trim().parse().ok());
                Err(Failure::Outage(reply.status().to_string(), Duration::from_secs(asked.unwrap_or(0))))
            }
            _ => Err(Failure::Refusal(reply.status())),
        }
    }
}

/// `Metrics::waiting` must have the number that wait.
pub(crate) fn deliver(app: &App, rule: &AlertRule, is_over: &AtomicBool) {
    let (notebook, metrics) = (&app.local().expect("it counts").notebook, &app.metrics.alerts);
    let is_blocked = |stream: &str, name: &str| {
        app.rules(stream).is_ok_and(|(rules, is_text)| {
            rules.is_blocked(if is_text { fold(name) } else { name.into() }.as_bytes(), is_text)
        })
    };
    let (waiting, mut failures) = (metrics.waiting(rule), 0u32);
    let remove = |letter: &Letter, outcome: &str| {
        notebook.remove_letter(letter).map(|()| _ = (waiting.dec(), metrics.outcome(rule, outcome).inc()))
    };
    let try_next = || {
        let Some(letter) = notebook.next_letter(&rule.name)? else { return Ok(None) };
        let Some(alert) = serde_json::from_str::<Alert>(&letter.body)?.without(is_blocked) else {
            return Ok(remove(&letter, "blocked").map(|()| None)?);
        };
        let failure = rule.webhook.send(&letter.id, &alert.to_json()).err();
        match &failure {
            None => remove(&letter, "delivered")?,
            Some(Failure::Outage(..)) => {}
            Some(Failure::Refusal(_))
                if letter.tries < MAX_REFUSALS || alert.age_micros() < LEAST_KEPT_MICROS =>
            {
                notebook.note_refusal(&letter)?
            }
            Some(Failure::Refusal(_)) => {
                tracing::error!(
                    rule = rule.name,
                    alert = letter.body,
                    "the receiver keeps refusing an alert, which is dropped"
                );
                return Ok(remove(&letter, "dropped").map(|()| None)?);
            }
        }
        anyhow::Ok(failure)
    };
    while rest_until(Duration::MAX, is_over, || waiting.get() > 0) {
        let before = waiting.get();
        let Some(failure) =
            try_next().unwrap_or_else(|error| Some(Failure::Outage(error.to_string(), Duration::ZERO)))
        else {
            failures = 0;
            rest(PACE, is_over);
            continue;
        };
        let wait = LONGEST_WAIT.min(PACE * (1 << failures.min(10)));
        let (cause, wait, is_refusal) = match failure {
            Failure::Outage(cause, asked) => (cause, wait.max(asked.min(LONGEST_ASKED_WAIT)), false),
            Failure::Refusal(status) => (status.to_string(), wait, true),
        };
        tracing::warn!(
            rule = rule.name,
            cause,
            seconds = wait.as_secs(),
            "an alert was not delivered, and is tried again"
        );
        metrics.outcome(rule, "failed").inc();
        failures += 1;
        // A new alert does not wait behind one that was refused.
        _ = rest(PACE, is_over) && rest_until(wait - PACE, is_over, || is_refusal && waiting.get() > before);
    }
}

/// At a start, before any is raised.
pub(crate) fn count_waiting(rule: &AlertRule, notebook: &Notebook, metrics: &Metrics) -> Result<()> {
    metrics.waiting(rule).set(notebook.waiting(&rule.name)?.into());
    Ok(())
}
