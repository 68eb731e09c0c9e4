//! How soon each of a thousand live subscribers sees an event, during ingest.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::process::{Server, agent};
use super::traffic::{COUNTRIES, country_woeid};
use crate::random::Random;

const SUBSCRIBERS: usize = 1_000;
const MARKS: usize = 30;
const EVENTS_PER_SECOND: usize = 200_000;
const WRITES_PER_SECOND: usize = 50;
const PLACES: u64 = 10;

/// When it first saw each mark.
fn subscribe(server: &Server, number: usize, ready: &AtomicUsize) -> Result<Vec<Instant>> {
    let (by, place) = (["count", "rising"][number % 2], country_woeid(number as u64 / 2 % PLACES));
    let reply = agent().get(server.url(&format!("/v1/trending/live?k=12&by={by}&region={place}"))).call();
    ready.fetch_add(1, Ordering::SeqCst);
    let (mut lines, mut seen) = (BufReader::new(reply?.into_body().into_reader()).lines(), Vec::new());
    while seen.len() < MARKS {
        let line = lines.next().context("the list has ended")??;
        let newest = (seen.len()..MARKS).rfind(|mark| line.contains(&format!("\"mark{mark}\"")));
        newest.into_iter().for_each(|mark| seen.resize(mark + 1, Instant::now()));
    }
    Ok(seen)
}

fn ingest(server: &Server, is_over: &AtomicBool) -> Result<f64> {
    let (agent, mut random, started, mut writes) = (agent(), Random(8), Instant::now(), 0);
    while !is_over.load(Ordering::SeqCst) {
        let event = |_| {
            format!(
                r#"{{"item_id":{},"region":{}}}"#,
                random.zipf(1_000_000),
                country_woeid(random.zipf(COUNTRIES + 1) - 1)
            )
        };
        server.post(
            &agent,
            "/v1/events",
            String::from_iter((0..EVENTS_PER_SECOND / WRITES_PER_SECOND).map(event)).as_bytes(),
        )?;
        writes += 1;
        std::thread::sleep(
            (Duration::from_secs(writes) / WRITES_PER_SECOND as u32).saturating_sub(started.elapsed()),
        );
    }
    Ok((writes as usize * EVENTS_PER_SECOND / WRITES_PER_SECOND) as f64 / started.elapsed().as_secs_f64())
}

/// Each mark is a new item, heavy enough to lead every list. Its time is that before it is sent.
fn mark(server: &Server, number: usize) -> Result<Instant> {
    std::thread::sleep(Duration::from_millis(2_100));
    let weight = (1e7 * 1.5f64.powi(number as i32)) as u64;
    let event = |place| {
        format!(r#"{{"item_id":"mark{number}","weight":{weight},"region":{}}}"#, country_woeid(place))
    };
    let sent = Instant::now();
    server.post(&agent(), "/v1/events", String::from_iter((0..PLACES).map(event)).as_bytes()).map(|()| sent)
}

pub fn subscribers() -> Result<()> {
    let (server, ready, is_over) = (&Server::start("wall")?, &AtomicUsize::new(0), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let ingesting = scope.spawn(|| ingest(server, is_over));
        let all = Vec::from_iter(
            (0..SUBSCRIBERS).map(|number| scope.spawn(move || subscribe(server, number, ready))),
        );
        while ready.load(Ordering::SeqCst) < SUBSCRIBERS {
            std::thread::sleep(Duration::from_millis(100));
        }
        let sent = (0..MARKS).map(|number| mark(server, number)).collect::<Result<Vec<_>>>();
        let seen = all
            .into_iter()
            .map(|thread| thread.join().expect("it does not panic"))
            .collect::<Result<Vec<_>>>();
        is_over.store(true, Ordering::SeqCst);
        let (sent, rate) = (sent?, ingesting.join().expect("it does not panic")?);
        let mut delays = Vec::from_iter(
            seen?.into_iter().flat_map(|seen| seen.into_iter().zip(&sent).map(|(seen, &sent)| seen - sent)),
        );
        delays.sort_unstable();
        let [median, most, worst] =
            [0.5, 0.99, 1.0].map(|share| delays[((delays.len() - 1) as f64 * share) as usize].as_secs_f64());
        println!("| Events a second | Median | 99% | The longest | Memory |\n|---|---|---|---|---|");
        println!(
            "| {rate:.0} | {median:.2} s | {most:.2} s | {worst:.2} s | {:.0} MB |",
            server.peak_megabytes()?
        );
        Ok(())
    })
}
