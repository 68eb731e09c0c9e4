//! Ten million events a second through workers, mergers and a server. Two cores cannot carry that in real time, so each
//! stage works off a backlog by itself, and its processor time is set against the time that the events span.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_services::Service;
use heyday_services::kafka::{BROKERS, line_producer, make_topic};

use super::process::{Server, Services, agent, build};
use super::topic::Topic;
use super::traffic::{self, Drift, TOWNS, town_woeid};
use super::truth::judge;

const KEYS: u32 = 200_000;
const START_MILLIS: u64 = 1_772_373_600_000;
const SECONDS: u64 = 10;
/// With one each, filling the topic would take most of an hour. `bench workers` has the cost of small records.
const EVENTS_PER_RECORD: u64 = 1_000;
const MERGERS: usize = 2;

/// The true counts of the world, and of the quietest town.
type Truth = [Vec<u64>; 2];

fn fill(topic: &Topic, rate: u64, is_viral: bool) -> Result<Truth> {
    let mut producer = line_producer(&topic.0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let mut pipe = BufWriter::with_capacity(1 << 20, producer.stdin.take().context("it has a pipe")?);
    let mut drift = Drift::new(KEYS);
    let mut truth = [(); 2].map(|()| vec![0; KEYS as usize]);
    let mut record = Vec::new();
    for n in 0..rate * SECONDS {
        let item = if is_viral && n % 2 == 0 { 0 } else { drift.item(0) };
        let (town, user) = (traffic::town(&mut drift.random), drift.random.below(10_000_000));
        truth[0][item as usize] += 1;
        truth[1][item as usize] += u64::from(town == TOWNS - 1);
        traffic::write_event(&mut record, item, town, user, Some(START_MILLIS + n * 1_000 / rate));
        if (n + 1) % EVENTS_PER_RECORD == 0 {
            pipe.write_all(&record)?;
            record.clear();
        } else {
            record.pop();
        }
    }
    drop(pipe);
    ensure!(producer.wait()?.success(), "the producer failed");
    Ok(truth)
}

fn wait_until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        ensure!(started.elapsed() < Duration::from_secs(900), "the backlog does not end");
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}

/// Runs so many processes until their group has no lag. Returns their processor time and the memory of the largest.
fn work_off(flags: &str, processes: usize) -> Result<[f64; 2]> {
    let all = (0..processes).map(|_| Server::start_as("worker", flags)).collect::<Result<Vec<_>>>()?;
    let is_idle = |process: &Server| {
        let metrics = String::from_utf8(process.get(&agent(), "/metrics")?)?;
        let has = |name: &str, is_wanted: fn(&str) -> bool| {
            metrics.lines().filter(|line| line.starts_with(name)).any(is_wanted)
        };
        let is_above_0 = |line: &str| !line.ends_with(" 0");
        anyhow::Ok(has("heyday_kafka_records_total", is_above_0) && !has("heyday_kafka_lag{", is_above_0))
    };
    wait_until(|| all.iter().try_fold(true, |are_idle, process| Ok(are_idle && is_idle(process)?)))?;
    all.iter().try_fold([0.0, 0.0], |[seconds, megabytes]: [f64; 2], process| {
        Ok([seconds + process.processor_seconds()?, megabytes.max(process.peak_megabytes()?)])
    })
}

fn proven(server: &Server, scope: &str, truth: &[u64]) -> Result<u64> {
    Ok(judge(&server.list(&format!("window=1h&k=100&{scope}"))?, 100, truth)?.proven)
}

/// The cells of a server that counts a topic, and writes all of it to its history.
fn serve(common: &str, topic: &str, truth: &Truth) -> Result<String> {
    let server = Server::start_as("serve", &format!("{common} --kafka-group {topic} --kafka-topic {topic}"))?;
    let events = truth[0].iter().sum::<u64>();
    wait_until(|| Ok(server.list("window=1h&k=100").is_ok_and(|list| list["total"] == events)))?;
    server.settle(&agent())?;
    let cores = server.processor_seconds()? / SECONDS as f64;
    let world = proven(&server, "", &truth[0])?;
    let town = proven(&server, &format!("region={}", town_woeid(TOWNS - 1)), &truth[1])?;
    Ok(format!("{cores:.2} | {:.0} MB | {world} | {town}", server.peak_megabytes()?))
}

pub fn mergers() -> Result<()> {
    build("connect")?;
    let _services = Services::start(&[Service::Kafka])?;
    println!(
        "| Events a second | Cores: workers | Mergers | A merger's memory | Server | Its memory | Proven of 100: world | Town |"
    );
    println!("|{}", "---|".repeat(8));
    for (millions, is_viral) in [(1, false), (3, false), (3, true), (10, false)] {
        let topic = Topic::new()?;
        let name = &topic.0;
        make_topic(&format!("{name}.summaries"), MERGERS as u32, 1)?;
        make_topic(&format!("{name}.summaries.merged"), 1, 1)?;
        let truth = fill(&topic, millions * 1_000_000, is_viral)?;
        let common = format!("--clock event --kafka-brokers {BROKERS}");
        let [workers, _] =
            work_off(&format!("{common} --kafka-topic {name} --kafka-group {name}-workers"), 1)?;
        let [mergers, megabytes] = work_off(
            &format!("{common} --kafka-topic {name} --kafka-group {name}-mergers --merge"),
            MERGERS,
        )?;
        let [workers, mergers] = [workers, mergers].map(|seconds| seconds / SECONDS as f64);
        let rate = format!("{millions} million{}", if is_viral { ", half for one item" } else { "" });
        let behind = serve(&common, &format!("{name}.summaries.merged"), &truth)?;
        println!("| {rate} | {workers:.2} | {mergers:.2} | {megabytes:.0} MB | {behind} |");
        if millions == 10 {
            let direct = serve(&common, &format!("{name}.summaries"), &truth)?;
            println!("| The same without mergers | {workers:.2} | | | {direct} |");
        }
    }
    Ok(())
}
