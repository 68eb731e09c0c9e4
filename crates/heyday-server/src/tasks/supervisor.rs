//! Keeping background tasks alive. Without this, one that panics is gone while the health check still passes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinHandle;

const PAUSE: Duration = Duration::from_secs(1);

fn report(task: &str, restarts: &Counter) {
    tracing::error!(task, "a background task failed, and is started again");
    restarts.inc();
}

/// Runs what `start` gives until that returns, starting it again after each panic.
pub(crate) fn spawn<F>(
    task: &'static str,
    restarts: Counter,
    start: impl Fn() -> F + Send + 'static,
) -> JoinHandle<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    tokio::spawn(async move {
        while tokio::spawn(start()).await.is_err_and(|error| error.is_panic()) {
            report(task, &restarts);
            tokio::time::sleep(PAUSE).await;
        }
    })
}

/// The same on this thread.
pub(crate) fn run(task: &'static str, restarts: &Counter, mut work: impl FnMut()) {
    while catch_unwind(AssertUnwindSafe(&mut work)).is_err() {
        report(task, restarts);
        std::thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_or_a_thread_that_panics_is_started_again_and_counted() {
        let restarts = Counter::default();
        let seen = restarts.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let task = move || {
            let seen = seen.clone();
            async move { assert_eq!(seen.get(), 1) }
        };
        runtime.block_on(async { spawn("task", restarts.clone(), task).await }).unwrap();
        run("thread", &restarts, || assert_eq!(restarts.get(), 2));
        assert_eq!(restarts.get(), 2);
    }
}
