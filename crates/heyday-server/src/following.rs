//! Whether a process knows the moderators' commands that replicas share. Until it does, it shows no term.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::problem::{Problem, Result};

const POLL: Duration = Duration::from_millis(10);
/// For so long after the start, a request waits for the commands rather than being refused.
const START_PATIENCE: Duration = Duration::from_secs(5);

/// How a process stands with the shared log.
pub(crate) struct Following {
    started: Instant,
    pub is_loaded: AtomicBool,
    /// Numbers from before a recovery cannot be compared with those after it.
    pub recoveries: AtomicU64,
}

impl Following {
    pub fn new(has_log: bool) -> Self {
        Self { started: Instant::now(), is_loaded: AtomicBool::new(!has_log), recoveries: AtomicU64::new(0) }
    }

    /// Whether every command from before the start is in force. Until then, any list could show a blocked term.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_loaded() {
            return Ok(());
        }
        Err(Problem::unavailable("moderators' commands have not been read from the store `postgres` yet"))
    }

    /// The same, but just after the start it waits for them.
    pub async fn wait(&self) -> Result<()> {
        while !self.is_loaded() && self.started.elapsed() < START_PATIENCE {
            sleep(POLL).await;
        }
        self.check()
    }
}
