//! Where a feed's rows and its cursor are stored.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use heyday_db::{FeedCursor, Rejection, rest};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

#[derive(Debug)]
pub(crate) enum Failure {
    /// Trying again may help.
    Passing(String),
    Lasting(String),
    /// The stored cursor is not the one that this write follows.
    Moved(String),
    Stopped,
}

pub(crate) trait Sink: Sync {
    type Rows: Send;

    fn cursor(&self) -> Result<FeedCursor, Failure>;
    /// Does what it can with some JSON Lines before their turn to be written.
    fn prepare(&self, json: Vec<u8>) -> Self::Rows;
    /// Stores rows and the cursor in one step. A repeat of the last call changes nothing. Gives the cause of the
    /// first row that was rejected, if any was.
    fn write(&self, rows: &mut Self::Rows, cursor: &FeedCursor) -> Result<Option<Rejection>, Failure>;
    /// Each up to a time.
    fn withdraw_posts_of(&self, users: &BTreeMap<String, i64>) -> Result<(), Failure>;
}

/// Tries until the failure is no passing one.
pub(crate) fn retry<T>(
    is_over: &AtomicBool,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    for (failures, pause) in (1_u64..).zip(BACKOFF.build()) {
        match attempt() {
            Err(Failure::Passing(cause)) if failures.is_power_of_two() && failures > 2 => {
                tracing::warn!(cause, "a feed's events cannot be stored; still trying");
            }
            Err(Failure::Passing(_)) => {}
            outcome => return outcome,
        }
        if !rest(pause, is_over) {
            break;
        }
    }
    Err(Failure::Stopped)
}
