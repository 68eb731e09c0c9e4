//! Runs a consumer's main loop beside its background threads, so that all of them stop when any one does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use heyday_db::rest_until;

/// Runs until its flag is set.
pub(super) type BackgroundTask<'a> = &'a (dyn Fn(&AtomicBool) -> Result<()> + Sync);

/// Runs `main` until `is_over`, and the tasks until `main` has returned. A task that fails stops `main` too, since
/// going on without it would give wrong answers.
pub(super) fn run_with_tasks(
    is_over: &AtomicBool,
    tasks: &[BackgroundTask<'_>],
    main: impl FnOnce(&AtomicBool) -> Result<()>,
) -> Result<()> {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }

    let must_stop = &AtomicBool::new(false);
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _stop = SetOnDrop(must_stop);
            rest_until(Duration::MAX, is_done, || is_over.load(Ordering::SeqCst));
        });
        let threads = Vec::from_iter(tasks.iter().map(|task| {
            scope.spawn(move || {
                let _stop = SetOnDrop(must_stop);
                task(is_done)
            })
        }));
        let done = SetOnDrop(is_done);
        let mut outcome = main(must_stop);
        drop(done);
        for thread in threads {
            let ended = thread.join().unwrap_or_else(|_| Err(anyhow!("a background task panicked")));
            outcome = outcome.and(ended);
        }
        outcome
    })
}
