//! Tuning the allocator, so that memory that was freed does not count against `--memory`.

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
