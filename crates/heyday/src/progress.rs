use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::source::Source;

/// A shorter read shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// A bar on standard error, if that is a terminal. It clears itself when dropped.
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
        Self {
            bar: bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear),
            is_due: false,
        }
    }

    pub fn show(&mut self, read_bytes: u64) {
        if !self.is_due && self.bar.elapsed() > DELAY {
            self.is_due = true;
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(read_bytes);
    }
}
