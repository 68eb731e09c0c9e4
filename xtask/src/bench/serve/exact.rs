//! The archive's cost to a server, and recounts beside DuckDB. Needs GNU `time`.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_services::{Service, duckdb};
use tempfile::TempDir;

use super::peers::post_all;
use super::process::{Server, agent, build};
use super::traffic;
use crate::bench::{FOLDER, median, race};
use crate::output_of;
use crate::random::{Random, scramble};

const BATCH: u64 = 5_000;
const DAY: &str = "2026-03-01";
const DAY_MILLIS: [u64; 2] = [1_772_323_200_000, 86_400_000];

fn wait_until_archived(server: &Server) -> Result<()> {
    while server.metric("unarchived_bytes")? > 0.0 {
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

pub fn archiving() -> Result<()> {
    build("full")?;
    let (mut random, mut user) = (Random(4), 0);
    let body = |_| {
        let mut body = Vec::new();
        for _ in 0..BATCH {
            user += 1;
            traffic::write_event(&mut body, random.zipf(10_000_000), traffic::town(&mut random), user, None);
        }
        body
    };
    let bodies = Vec::from_iter((0..400).map(body));
    let all = Vec::from_iter(bodies.iter().cycle().take(20 * bodies.len()));
    let (events, mut peaks) = ((all.len() as u64 * BATCH) as f64, Vec::new());
    let with_archive = || {
        let archive = TempDir::new_in(FOLDER)?;
        let server =
            Server::start_as("serve", &format!("--archive {} --archive-every 1s", archive.path().display()))?;
        let started = Instant::now();
        post_all(&server, "/v1/events", &all).and_then(|()| wait_until_archived(&server))?;
        peaks.push(server.peak_megabytes()?);
        Ok(started.elapsed().as_secs_f64())
    };
    let without = || {
        let (server, started) = (Server::start_as("serve", "")?, Instant::now());
        post_all(&server, "/v1/events", &all).map(|()| started.elapsed().as_secs_f64())
    };
    let [with, without, ratio] = race(with_archive, without)?;
    let [with, without] = [with, without].map(|seconds| events / seconds / 1e6);
    println!(
        "{with:.2} million events/s until all are archived, against {without:.2} without: {:.0}% less",
        100.0 * (1.0 - ratio)
    );
    println!("{:.0} MB with the archive", median(peaks));
    Ok(())
}

/// A day's events, as a server has archived them. A fifth bring a new item, the rest go by rank, and one in a hundred is
/// an earlier one again.
fn archive_of(events: u64) -> Result<String> {
    let folder = format!("{FOLDER}/archive-{events}");
    if Path::new(&folder).exists() {
        return Ok(folder);
    }
    let archive = TempDir::new_in(FOLDER)?;
    let flags =
        "--clock event --recount-by spark --archive-every 10s --history 1h --minute-history 1h --archive";
    let (server, agent) =
        (Server::start_as("serve", &format!("{flags} {}", archive.path().display()))?, agent());
    for first in (0..events).step_by(BATCH as usize) {
        let mut body = Vec::new();
        for number in first..first + BATCH {
            let number =
                if number % 100 == 99 { number - 1 - scramble(number) % number.min(100_000) } else { number };
            let mut random = Random(scramble(number));
            let item = if number % 5 == 0 { number / 5 } else { random.zipf(events / 5) };
            let (time, user) = (DAY_MILLIS[0] + number * DAY_MILLIS[1] / events, random.below(events / 10));
            write!(
                body,
                r#"{{"item_id":"v{:011x}","event_id":"{:016x}","#,
                scramble(item) >> 16,
                scramble(number)
            )?;
            writeln!(body, r#""user_id":{user},"ts":{time}}}"#)?;
        }
        server.post(&agent, "/v1/events", &body)?;
    }
    wait_until_archived(&server)?;
    drop(server);
    std::fs::rename(archive.keep(), &folder)?;
    Ok(folder)
}

/// The seconds that it took, its peak in MB, and what it printed.
fn measure(command: &Command) -> Result<(f64, f64, String)> {
    let (peak, mut timed) = (tempfile::NamedTempFile::new()?, Command::new("/usr/bin/time"));
    timed.args(["-f", "%M", "-o"]).arg(peak.path()).arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (started, said) = (Instant::now(), output_of(&mut timed)?);
    let kibibytes: f64 = std::fs::read_to_string(peak.path())?.trim().parse()?;
    Ok((started.elapsed().as_secs_f64(), kibibytes * 1_024.0 / 1e6, said))
}

fn recount_of(archive: &str) -> Result<(f64, f64, String)> {
    std::fs::remove_dir_all(format!("{archive}/exact")).ok();
    let line = ["recount", "--archive", archive, "--day", DAY, "--memory", "2GB", "--temp-dir", FOLDER];
    measure(Command::new("target/release/heyday").args(line))
}

/// DuckDB is spared the choice among repeats, which are all alike here, and does not sort its table.
fn duckdb_of(archive: &str, table: &str) -> Result<(f64, f64, String)> {
    let rows =
        format!("FROM read_parquet('{archive}/events/*/day={DAY}/*/*.parquet') WHERE verdict = 'counted'");
    let counts = format!(
        "SELECT item_id, '*' AS scope, sum(weight)::BIGINT AS count FROM (SELECT DISTINCT event_id, item_id, weight {rows})
         GROUP BY item_id"
    );
    let settings = format!(
        "SET memory_limit = '2GB'; SET temp_directory = '{FOLDER}/duckdb'; SET preserve_insertion_order = false"
    );
    let command = duckdb::command(&format!(
        "{settings}; SET enable_progress_bar = false; COPY ({counts}) TO '{table}'"
    ));
    // It now and then runs out of memory, and only a run that ends is timed.
    measure(&command).or_else(|_| measure(&command)).or_else(|_| measure(&command))
}

pub fn recount() -> Result<()> {
    build("full")?;
    Service::DuckDb.install()?;
    let (archive, theirs) = (archive_of(100_000_000)?, format!("{FOLDER}/duckdb.parquet"));
    let (mut runs, mut ours) = (Vec::new(), String::new());
    for _ in 0..3 {
        let ((own, peak, table), (its, its_peak, _)) = (recount_of(&archive)?, duckdb_of(&archive, &theirs)?);
        runs.push([own, peak, its, its_peak, its / own]);
        ours = table;
    }
    let [own, peak, its, its_peak, ratio] = std::array::from_fn(|at| median(runs.iter().map(|run| run[at])));
    let figures = |table: &str| {
        duckdb::query(&format!(
            "SELECT count(*), sum(count), bit_xor(hash(item_id, scope, count)) FROM '{table}'"
        ))
    };
    let rows = figures(&format!("{}/*.parquet", ours.trim()))?;
    ensure!(rows == figures(&theirs)?, "the tables differ");
    let rows = rows.split('\t').next().context("no rows")?;
    println!(
        "{rows} rows: {own:.1} s in {peak:.0} MB, against DuckDB's {its:.1} s in {its_peak:.0} MB: {ratio:.2}x as fast"
    );
    Ok(())
}

/// It needs 60 GB of disk.
pub fn billion() -> Result<()> {
    build("full")?;
    let archive = archive_of(1_000_000_000)?;
    let (seconds, peak, _) = recount_of(&archive)?;
    println!("{seconds:.0} s in {peak:.0} MB");
    Ok(std::fs::remove_dir_all(archive)?)
}
