//! Where a feed's rows and its cursor are stored.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use heyday_db::{FeedCursor, Rejection, rest};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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
    fn cursor(&self) -> Result<FeedCursor, Failure>;
    /// Stores JSON Lines and the cursor in one step. A repeat of the last call changes nothing. Gives the cause of the
    /// first row that was rejected, if any was.
    fn write(&self, rows: &[u8], cursor: &FeedCursor) -> Result<Option<Rejection>, Failure>;
    /// Each up to a time.
    fn withdraw_posts_of(&self, users: &BTreeMap<String, i64>) -> Result<(), Failure>;
}

/// Tries until the failure is no passing one.
pub(crate) fn retry<T>(is_over: &AtomicBool, attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut pause = FIRST_PAUSE;
    for failures in 1u64.. {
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
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    Err(Failure::Stopped)
}
