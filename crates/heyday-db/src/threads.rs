//! What a server's long-lived threads and children have in common.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

/// A thread that has panicked would leave acknowledged events uncounted, so the process ends. The log has them.
pub fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}

/// Waits for so long, and says false if the process is stopping.
pub fn rest(len: Duration, is_over: &AtomicBool) -> bool {
    rest_until(len, is_over, || false)
}

/// The same, but no longer than until `is_due`.
pub fn rest_until(most: Duration, is_over: &AtomicBool, is_due: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_over.load(Ordering::SeqCst) {
        if started.elapsed() >= most || is_due() {
            return true;
        }
        std::thread::sleep(POLL);
    }
    false
}

/// For a child process. On Linux it is the same program even after an upgrade.
pub fn own_program() -> std::io::Result<Command> {
    let path = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(path);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, "heyday");
    Ok(command)
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let builder = std::thread::Builder::new().name(name.into());
    builder.spawn(|| abort_on_panic(work)).expect("a thread can be started")
}
