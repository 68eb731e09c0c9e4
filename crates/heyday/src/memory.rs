//! How `--memory` is divided.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};

const MIN_BYTES: u64 = 16_000_000;
/// The program itself, its stacks and its output buffer.
const PROGRAM_BYTES: usize = 6_000_000;
/// What posts add to that: dictionaries, stop words and their code.
const POSTS_PROGRAM_BYTES: usize = 4_000_000;
const MIN_BYTES_FOR_POSTS: u64 = 24_000_000;
/// A thread's blocks, batch and buffers, beside its tally.
const THREAD_BUFFER_BYTES: usize = 2_500_000;
const MIN_THREAD_BYTES: usize = 8_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub threads: usize,
    /// For each thread's tally.
    pub tally_bytes: usize,
    /// For adding up a window, once the tallies are gone.
    pub rank_bytes: usize,
    pub list_bytes: usize,
    /// For the cap, for spellings and evidence, and for rows that are being put in order.
    pub post_bytes: usize,
    /// How much of the temporary data stays in memory, and the unit in which it moves.
    pub spill_bytes: usize,
    pub page_bytes: usize,
    pub zstd_window_bytes: usize,
}

impl Budget {
    /// Call it before starting any thread.
    pub fn new(cap_bytes: u64, threads: Option<NonZeroUsize>, has_posts: bool) -> Result<Self> {
        ensure!(cap_bytes >= MIN_BYTES, "--memory must be at least 16MB");
        ensure!(
            !has_posts || cap_bytes >= MIN_BYTES_FOR_POSTS,
            "--memory must be at least 24MB for text or users"
        );
        let program_bytes = PROGRAM_BYTES + if has_posts { POSTS_PROGRAM_BYTES } else { 0 };
        let cap = usize::try_from(cap_bytes.min(1 << 40)).unwrap_or(usize::MAX / 2);
        limit_what_is_kept(cap / 48, None);
        let (spill_bytes, zstd_window_bytes) = (cap / 12, 1 << (cap / 7).ilog2().min(30));
        // A tenth is left for what the allocator holds on to.
        let working = (cap - program_bytes - spill_bytes - zstd_window_bytes) / 10 * 9;
        let post_bytes = if has_posts { working / 3 } else { 0 };
        let working = working - post_bytes;
        let wanted = threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let threads = wanted.min(working / MIN_THREAD_BYTES).clamp(1, 256);
        Ok(Self {
            threads,
            tally_bytes: working / threads - THREAD_BUFFER_BYTES,
            rank_bytes: (working / 2).min(1 << 30),
            list_bytes: (working / 4).min(1 << 29),
            post_bytes,
            spill_bytes,
            page_bytes: (cap / 2_048).min(1 << 20),
            zstd_window_bytes,
        })
    }
}

/// Makes the allocator give freed buffers of `large_bytes` or more back to the system, and share `arenas` among
/// all threads. Call it before starting any thread.
///
/// By default glibc learns to keep ever larger ones, up to 32 MB each, and a thread cannot reuse what another
/// has kept. That passed the cap by a tenth where this stays a third under it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn limit_what_is_kept(large_bytes: usize, arenas: Option<usize>) {
    let bytes = large_bytes.min(32 << 20) as libc::c_int;
    // SAFETY: `mallopt` only sets a number, and no other thread has been started yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, bytes);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes * 2);
        if let Some(arenas) = arenas {
            libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int);
        }
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn limit_what_is_kept(_: usize, _: Option<usize>) {}

/// Call it before starting any thread.
#[cfg(feature = "exact")]
pub fn limit_for_recount(cap_bytes: usize) {
    limit_what_is_kept(cap_bytes / 64, None);
    give_back_near(cap_bytes);
}

/// From now on, whenever the process is near its cap, the allocator gives back the free pages amid its heaps.
///
/// Under heavy writes and reads of distinct keys, those came to a sixth of the cap.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn give_back_near(cap_bytes: usize) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_millis(100));
            if heyday_server::is_near_cap(cap_bytes) {
                // SAFETY: `malloc_trim` takes the allocator's locks, and touches only memory that is free.
                unsafe { libc::malloc_trim(0) };
            }
        }
    });
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn give_back_near(_: usize) {}
