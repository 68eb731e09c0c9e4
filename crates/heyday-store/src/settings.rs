use heyday_engine::live::Retention;

/// What "now" is for a stream's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Wall,
    /// The time of its newest event.
    Event,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub clock: Clock,
    /// The streams that exist without a write.
    pub streams: Vec<String>,
    pub max_streams: usize,
    pub max_scopes: usize,
    pub max_idempotency_keys: usize,
    pub checkpoint_micros: i64,
    pub retention: Retention,
    pub history_bytes: u64,
    pub log_micros: i64,
    pub log_bytes: u64,
    /// The whole process's cap. The methods below divide it.
    pub memory_bytes: usize,
}

/// The program itself, its stacks and SQLite's caches.
const PROGRAM_BYTES: usize = 24_000_000;

impl Settings {
    fn working_bytes(&self) -> usize {
        self.memory_bytes - PROGRAM_BYTES.min(self.memory_bytes / 4)
    }

    /// For open cells. As much again may be frozen for a checkpoint.
    pub(crate) fn open_bytes(&self) -> usize {
        self.working_bytes() / 9
    }

    pub(crate) fn bucket_bytes(&self) -> usize {
        self.open_bytes() / 3
    }

    /// For what has been acknowledged but not counted yet.
    pub(crate) fn queue_bytes(&self) -> usize {
        self.open_bytes() / 4
    }

    /// For adding up one scope.
    pub(crate) fn sum_bytes(&self) -> usize {
        self.working_bytes() / 20
    }

    pub(crate) fn sum_cache_bytes(&self) -> usize {
        self.working_bytes() / 12
    }

    pub fn reply_cache_bytes(&self) -> usize {
        self.memory_bytes / 32
    }

    /// For requests that are being received, parsed or logged.
    pub fn backlog_bytes(&self) -> usize {
        self.memory_bytes / 8
    }

    /// For the errors in replies that may have to be given again.
    pub(crate) fn rejection_bytes(&self) -> usize {
        self.memory_bytes / 64
    }

    /// A segment is read whole, and the log is trimmed by whole segments.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.log_bytes / 8).min(self.memory_bytes as u64 / 16).min(32 << 20)
    }
}
