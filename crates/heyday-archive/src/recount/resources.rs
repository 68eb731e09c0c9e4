//! How a recount divides its memory and its threads. The program and each thread have a fixed allowance, and
//! the rest goes to Bloom filters, spill buffers and DataFusion's operators.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;

use super::SpillFile;

/// The program, and for each thread a row group as it is read or written.
const PROGRAM_BYTES: usize = 64_000_000;
const THREAD_BYTES: usize = 48_000_000;
/// More rows to a partition would be slower, since their table would leave the processor's cache.
const PARTITION_ROWS: u64 = 400_000;
const MAX_PARTITIONS: u64 = 4_096;

/// What a recount may use.
pub struct Resources<'a> {
    pub memory_bytes: usize,
    pub threads: usize,
    /// For temporary files.
    pub scratch: PathBuf,
    /// Gets the step's name, and how many of how many parts are done.
    pub progress: &'a (dyn Fn(&'static str, usize, usize) + Sync),
}

impl Resources<'_> {
    pub const LEAST_BYTES: usize = 256_000_000;

    fn threads(&self) -> usize {
        self.threads.min((self.memory_bytes - PROGRAM_BYTES) / (2 * THREAD_BYTES)).max(1)
    }

    pub(super) fn working_bytes(&self) -> usize {
        self.memory_bytes - PROGRAM_BYTES - self.threads() * THREAD_BYTES
    }

    /// For one thread's spill writer.
    pub(crate) fn writer_bytes(&self) -> usize {
        self.working_bytes() / 4 / self.threads()
    }

    /// DataFusion takes more than it accounts for.
    fn operator_bytes(&self) -> usize {
        self.working_bytes() / 3 / self.threads()
    }

    /// What one thread's operators may hold. Past that they spill.
    pub(crate) fn context(&self) -> Result<Arc<TaskContext>> {
        let bytes = self.operator_bytes();
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(bytes)))
            .with_temp_file_path(&self.scratch)
            .with_max_temp_directory_size(u64::MAX)
            .with_max_spill_merge_fan_in(16)
            .build_arc()?;
        let config = SessionConfig::new().with_sort_spill_reservation_bytes(bytes / 16);
        Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
    }

    pub(crate) fn spill_file_for(&self, rows: u64) -> Result<Arc<SpillFile>> {
        let partitions =
            rows.div_ceil(PARTITION_ROWS.min(self.operator_bytes() as u64 / 256)).clamp(1, MAX_PARTITIONS);
        SpillFile::new(partitions as usize, &self.scratch)
    }

    /// Each thread runs `work`, which takes parts by their numbers until none is left.
    pub(crate) fn in_parallel<T: Send>(
        &self,
        step: &'static str,
        parts: usize,
        work: impl Fn(&mut dyn Iterator<Item = usize>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let take = || {
            let part = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&part| part < parts)?;
            (self.progress)(step, part, parts);
            Some(part)
        };
        let run =
            || work(&mut std::iter::from_fn(take)).inspect_err(|_| next.store(parts, Ordering::Relaxed));
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.threads().min(parts)).map(|_| scope.spawn(run)));
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|it| resume_unwind(it))).collect()
        })
    }
}
