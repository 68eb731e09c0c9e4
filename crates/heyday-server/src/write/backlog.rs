use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;

use crate::problem::Problem;

/// The memory of the writes that are under way.
pub(crate) struct Backlog {
    bytes: AtomicUsize,
    max_bytes: usize,
}

/// One write's part of the backlog, until it is dropped.
pub(super) struct Ticket {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Backlog {
    pub fn new(max_bytes: usize) -> Self {
        Self { bytes: AtomicUsize::new(0), max_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}

impl Ticket {
    pub fn new(backlog: Arc<Backlog>) -> Self {
        Self { backlog, bytes: 0 }
    }

    /// A write that is alone always has room.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Problem> {
        let before = self.backlog.bytes.fetch_add(bytes, Ordering::Relaxed);
        let is_alone = before == self.bytes;
        self.bytes += bytes;
        if is_alone || before + bytes <= self.backlog.max_bytes {
            return Ok(());
        }
        self.shrink_to(0);
        let why = "too many writes are under way; try again in a moment, or raise --memory";
        Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why))
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        self.backlog.bytes.fetch_sub(freed, Ordering::Relaxed);
        self.bytes -= freed;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
