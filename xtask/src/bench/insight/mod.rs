//! `cargo xtask insight`: each of the methods of `docs/insight.md` against its simple baseline.
//!
//! All data is split by time. Methods are tuned with `--earlier`, and the figures that are published are of the later part.

mod data;
mod experiments;
mod load;
mod origins;
mod peaks;
mod stories;
mod warnings;

use std::path::Path;

use anyhow::{Result, ensure};

const PARTS: [&str; 6] = ["stories", "peaks", "warnings", "origins", "experiments", "load"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Half {
    Earlier,
    Later,
}

impl Half {
    /// The earlier part still teaches what learns as it goes.
    fn has<T: PartialOrd>(self, time: T, split: T) -> bool {
        (time < split) == (self == Self::Earlier)
    }

    /// For generated traffic.
    fn seed(self) -> u64 {
        70 + self as u64
    }
}

fn row(feature: &str, data: &str, ours: &str, baseline: &str) {
    println!("| {feature} | {data} | {ours} | {baseline} |");
}

fn percent(part: usize, all: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / all.max(1) as f64)
}

pub fn run(folder: &str, arguments: &[&str]) -> Result<()> {
    let (flags, parts): (Vec<&str>, Vec<&str>) =
        arguments.iter().partition(|&&argument| argument == "--earlier");
    ensure!(parts.iter().all(|part| PARTS.contains(part)), "choose from {}", PARTS.join(", "));
    let (folder, half) = (Path::new(folder), if flags.is_empty() { Half::Later } else { Half::Earlier });
    std::fs::create_dir_all(super::FOLDER)?;
    super::serve::build("embeddings")?;
    println!("| Feature | Data | heyday | Baseline |\n|---|---|---|---|");
    PARTS.into_iter().filter(|part| parts.is_empty() || parts.contains(part)).try_for_each(
        |part| match part {
            "stories" => stories::measure(half),
            "peaks" => peaks::measure(folder, half),
            "warnings" => warnings::measure(folder, half),
            "origins" => origins::measure(half),
            "experiments" => experiments::measure(half),
            _ => load::measure(),
        },
    )
}
