//! Reads at a steady rate, under writes at a steady rate.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::process::{Server, agent};
use super::traffic::{self, COUNTRIES, Drift, TOWNS, country_woeid, town_woeid};
use crate::random::Random;

const READS_PER_SECOND: u32 = 5_000;
const EVENTS_PER_SECOND: u32 = 300_000;
const READERS: u32 = 100;
const WRITES_PER_SECOND: u32 = 50;
const WINDOWS: [&str; 3] = ["1m", "1h", "1d"];
/// The reads of these first seconds are not counted.
const WARM_UP: Duration = Duration::from_secs(10);

/// Calls `work` at each step, and returns how long after its due time each call ended. A slow reply therefore
/// counts against the requests that it held up too.
fn paced(
    first: Instant,
    step: Duration,
    len: Duration,
    mut work: impl FnMut(Duration) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut delays = Vec::new();
    for offset in (0..).map(|n| step * n).take_while(|&offset| offset < WARM_UP + len) {
        thread::sleep((first + offset).saturating_duration_since(Instant::now()));
        work(offset)?;
        delays.extend((offset >= WARM_UP).then(|| (first + offset).elapsed()));
    }
    Ok(delays)
}

fn percentiles(threads: Vec<ScopedJoinHandle<'_, Result<Vec<Duration>>>>) -> Result<String> {
    let delays: Result<Vec<_>> =
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect();
    let mut delays = delays?.concat();
    delays.sort_unstable();
    let at =
        |share: f64| format!("{:.1} ms", delays[(delays.len() as f64 * share) as usize].as_secs_f64() * 1e3);
    Ok([0.5, 0.99, 0.999].map(at).join(" | "))
}

fn path(place: u64, window: &str) -> String {
    format!("/v1/trending?window={window}&k=30&region={place}")
}

/// The events go on from `millis`, in real time. Reads are for three windows of any place, the busy ones more.
pub fn run(server: &Server, drift: &mut Drift, millis: u64, len: Duration) -> Result<()> {
    // A server that has been read all day has made every list before.
    let (first_reader, places) =
        (agent(), (0..TOWNS).map(town_woeid).chain((0..COUNTRIES).map(country_woeid)));
    for place in places.chain([1]) {
        WINDOWS.iter().try_for_each(|window| server.get(&first_reader, &path(place, window)).map(drop))?;
    }
    let (started, second) = (Instant::now(), Duration::from_secs(1));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (agent, mut body) = (agent(), Vec::new());
            paced(started, second / WRITES_PER_SECOND, len, |offset| {
                body.clear();
                for user in 0..EVENTS_PER_SECOND / WRITES_PER_SECOND {
                    let (item, town) = (drift.item(0), traffic::town(&mut drift.random));
                    traffic::write_event(
                        &mut body,
                        item,
                        town,
                        user.into(),
                        Some(millis + offset.as_millis() as u64),
                    );
                }
                server.post(&agent, "/v1/events", &body)
            })
        });
        let read = move |reader: u32| {
            let (agent, mut random) = (agent(), Random(reader.into()));
            paced(
                started + second * reader / READS_PER_SECOND,
                second * READERS / READS_PER_SECOND,
                len,
                |_| {
                    let places = [
                        1,
                        country_woeid(random.zipf(COUNTRIES + 1) - 1),
                        town_woeid(traffic::town(&mut random)),
                    ];
                    let (place, window) =
                        (places[random.below(3) as usize], WINDOWS[random.below(3) as usize]);
                    server.get(&agent, &path(place, window)).map(drop)
                },
            )
        };
        let readers = Vec::from_iter((0..READERS).map(|reader| scope.spawn(move || read(reader))));
        println!("| Request | Median | 99% | 99.9% |\n|{}", "---|".repeat(4));
        println!(
            "| A list | {} |\n| A batch of events | {} |",
            percentiles(readers)?,
            percentiles(vec![writer])?
        );
        let metrics = String::from_utf8(server.get(&agent(), "/metrics")?)?;
        let served = |age: &str| {
            let name = format!("heyday_answer_age_seconds_bucket{{le=\"{age}\"}} ");
            metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse::<f64>().ok()).context("no ages")
        };
        let (fresh, megabytes) = (100.0 * served("1.0")? / served("+Inf")?, server.peak_megabytes()?);
        println!("\n{fresh:.1}% of the lists were at most a second old. Memory peaked at {megabytes:.0} MB.");
        Ok(())
    })
}
