//! The figures of `docs/benchmarks.md`. Each speed is a ratio against a peer, taken in alternating runs.

mod cap;
mod clickhouse;
mod files;
mod heap;
mod inputs;
pub mod insight;
mod library;
mod logs;
mod plot;
mod serve;
mod streams;

use anyhow::{Result, ensure};

use self::plot::Panel;

const PARTS: [&str; 27] = [
    "inputs",
    "files",
    "logs",
    "scale",
    "cpu",
    "library",
    "ingest",
    "serve",
    "day",
    "mixed",
    "questions",
    "subscribers",
    "isolation",
    "cap",
    "tenfold",
    "posts",
    "feed",
    "backlog",
    "bursts",
    "campaigns",
    "flink",
    "workers",
    "mergers",
    "freshness",
    "archiving",
    "recount",
    "billion",
];
const ROUNDS: usize = 5;
const K: usize = 1_000;
/// Generated input and the peers' installation.
const FOLDER: &str = "target/bench";

pub fn run(parts: &[&str]) -> Result<()> {
    ensure!(parts.iter().all(|part| PARTS.contains(part)), "choose from {}", PARTS.join(", "));
    std::fs::create_dir_all(FOLDER)?;
    let mut panels: Vec<Panel> = Vec::new();
    for part in PARTS.into_iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        println!("\n## {part}\n");
        match part {
            "files" => panels.push(files::against_clickhouse()?),
            "inputs" => inputs::against_clickhouse()?,
            "ingest" => serve::against_a_summing_table()?,
            "mergers" => serve::mergers()?,
            "logs" => logs::run()?,
            "scale" => files::scale()?,
            "cpu" => files::against_portable()?,
            "serve" => serve::against_peers()?,
            "day" => serve::day()?,
            "mixed" => serve::reads_under_writes()?,
            "questions" => serve::questions()?,
            "subscribers" => serve::subscribers()?,
            "isolation" => serve::isolation()?,
            "cap" => cap::full_hour(),
            "posts" => serve::posts()?,
            "feed" => serve::feed()?,
            "backlog" => serve::backlog()?,
            "bursts" => serve::bursts()?,
            "campaigns" => serve::campaigns()?,
            "flink" => serve::against_flink()?,
            "workers" => serve::workers()?,
            "freshness" => serve::freshness()?,
            "archiving" => serve::archiving()?,
            "recount" => serve::recount()?,
            "billion" => serve::billion()?,
            "tenfold" => serve::tenfold()?,
            _ => panels.push(library::against_crates()?),
        }
    }
    if panels.len() == 2 {
        std::fs::write("docs/speed-and-precision.svg", plot::svg(&panels)?)?;
    }
    Ok(())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs both in turn, and returns the median seconds of each and the median ratio of the peer's to ours.
fn race(mut ours: impl FnMut() -> Result<f64>, mut peer: impl FnMut() -> Result<f64>) -> Result<[f64; 3]> {
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(|_| Ok([ours()?, peer()?])).collect::<Result<_>>()?;
    let of = |figure: fn(&[f64; 2]) -> f64| median(rounds.iter().map(figure));
    Ok([of(|round| round[0]), of(|round| round[1]), of(|round| round[1] / round[0])])
}
