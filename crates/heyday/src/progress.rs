//! Progress bars on standard error. They are drawn only on a terminal, and clear themselves when dropped.

use std::time::Duration;

use heyday_files::Source;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A shorter read shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// A bar for the bytes that have been read.
pub struct Progress {
    bar: ProgressBar,
    is_due: bool,
}

impl Progress {
    pub fn new(sources: &[Source], message: &'static str) -> Self {
        let size: Option<u64> = sources.iter().map(|source| source.size).sum();
        let template = match size {
            Some(_) => "{msg} {wide_bar} {percent:>3}%  {decimal_bytes_per_sec}  {eta} left",
            None => "{msg} {spinner} {decimal_bytes}  {decimal_bytes_per_sec}",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
        Self { bar, is_due: false }
    }

    pub fn show(&mut self, read_bytes: u64) {
        if !self.is_due && self.bar.elapsed() > DELAY {
            self.is_due = true;
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(read_bytes);
    }
}

/// A bar for work that goes in steps of several parts. Without a terminal, long work gets a line now and then.
#[cfg(feature = "exact")]
pub struct Steps {
    bar: ProgressBar,
    last_line: std::sync::Mutex<std::time::Instant>,
}

#[cfg(feature = "exact")]
impl Steps {
    const LINE_EVERY: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg:16} {wide_bar} {percent:>3}%  {elapsed}")
            .expect("the template is valid");
        let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, last_line: std::time::Instant::now().into() }
    }

    pub fn show(&self, step: &'static str, done: usize, parts: usize) {
        self.bar.set_message(step);
        self.bar.update(|state| {
            state.set_len(parts as u64);
            state.set_pos(done as u64);
        });
        if self.bar.is_hidden()
            && let Ok(mut last_line) = self.last_line.lock()
            && last_line.elapsed() >= Self::LINE_EVERY
        {
            crate::output::note(format_args!("{}: {}%", step.to_lowercase(), 100 * done / parts));
            *last_line = std::time::Instant::now();
        }
    }
}
