//! Waiting out failures. Brokers and registries come back, so an error is retried for as long as the process
//! runs, unless it is marked as [`Fatal`].

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::BlockingRetryable;

use super::rest;

const PAUSE: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Trying again cannot help, or would lose events.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Fatal(pub String);

/// Keeps a lasting failure from flooding the log.
#[derive(Default)]
pub(super) struct WarningThrottle(Option<Instant>);

impl WarningThrottle {
    pub fn allows(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= WARN_EVERY);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}

/// `None` if the process stopped before an attempt succeeded.
pub(super) fn retry_until_stopped<T>(
    doing: &str,
    is_over: &AtomicBool,
    attempt: impl FnMut() -> Result<T>,
) -> Result<Option<T>> {
    // The library's sleeper cannot borrow `is_over`, so the back-off itself waits, and ends at a stop.
    let backoff = std::iter::from_fn(|| rest(PAUSE, is_over).then_some(Duration::ZERO));
    let mut warnings = WarningThrottle::default();
    let retry = attempt.retry(backoff).when(|error| {
        let is_transient = !error.is::<Fatal>();
        if is_transient && warnings.allows() {
            tracing::warn!(error = format!("{error:#}"), "cannot {doing}; trying again");
        }
        is_transient
    });
    match retry.call() {
        Err(error) if !error.is::<Fatal>() => Ok(None),
        outcome => outcome.map(Some),
    }
}
