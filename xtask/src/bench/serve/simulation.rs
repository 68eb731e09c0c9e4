//! Days of traffic, fed as fast as the server takes them, with the checkpoints that real time would bring.

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::mixed;
use super::process::{Server, agent};
use super::traffic::{self, COUNTRIES, Drift, TOWNS, country_of, country_woeid, town_woeid};
use super::truth::{Quality, judge};
use crate::bench::streams::FIRST_MINUTE;

const DAY_MILLIS: u64 = 86_400_000;
const HOUR_MILLIS: u64 = 3_600_000;
const BATCH: u64 = 10_000;
/// What 30 s hold, at 500 million events a day.
const EVENTS_BETWEEN_CHECKPOINTS: u64 = 173_611;
const K: usize = 30;

/// Gives `see` each event's hour, town and item. The last events are left to the log.
fn feed(
    server: &Server,
    drift: &mut Drift,
    millis: Range<u64>,
    events: u64,
    mut see: impl FnMut(u64, u64, u64) + Send,
) -> Result<()> {
    let (sender, bodies) = mpsc::sync_channel(20);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            (0..events).step_by(BATCH as usize).try_for_each(|first| {
                let mut body = Vec::with_capacity(100 * BATCH as usize);
                for n in first..events.min(first + BATCH) {
                    let time = millis.start
                        + (u128::from(n) * u128::from(millis.end - millis.start) / u128::from(events)) as u64;
                    let (item, town) = (drift.item(time / HOUR_MILLIS), traffic::town(&mut drift.random));
                    traffic::write_event(
                        &mut body,
                        item,
                        town,
                        n % 3_000_000,
                        Some(FIRST_MINUTE * 60_000 + time),
                    );
                    see(time / HOUR_MILLIS, town, item);
                }
                sender.send((first, body))
            })
        });
        let agent = agent();
        for (first, body) in bodies {
            if first % EVENTS_BETWEEN_CHECKPOINTS < BATCH {
                server.post(&agent, "/v1/admin/checkpoint", b"")?;
            }
            server.post(&agent, "/v1/events", &body)?;
        }
        Ok(())
    })
}

/// The precision and the proven items of each place, from each town's true counts.
fn judge_places(server: &Server, window: &str, towns: &[Vec<u32>]) -> Result<Vec<Quality>> {
    let sum_of = |is_in: &dyn Fn(u64) -> bool| {
        let mut sum = vec![0; towns[0].len()];
        for town in (0..TOWNS).filter(|&town| is_in(town)) {
            sum.iter_mut().zip(&towns[town as usize]).for_each(|(sum, count)| *sum += count);
        }
        sum
    };
    let places = (0..TOWNS).map(|town| (town_woeid(town), sum_of(&|other| other == town)));
    let places =
        places.chain((0..COUNTRIES).map(|n| (country_woeid(n), sum_of(&|town| country_of(town) == n))));
    let judge_place = |(woeid, truth): (u64, Vec<u32>)| {
        judge(&server.list(&format!("{window}&k={K}&region={woeid}"))?, K, &truth)
    };
    places.chain([(1, sum_of(&|_| true))]).map(judge_place).collect()
}

/// Each place's mean over the windows, in a row of the table.
fn print_row(name: &str, windows: &[Vec<Quality>]) {
    let mean = |place: usize, figure: fn(&Quality) -> f64| {
        windows.iter().map(|places| figure(&places[place])).sum::<f64>() / windows.len() as f64
    };
    let [precisions, proven] = [|it: &Quality| it.precision, |it: &Quality| it.proven as f64]
        .map(|figure| Vec::from_iter((0..windows[0].len()).map(|place| mean(place, figure))));
    let [precision, proven] = [&precisions, &proven].map(|all| all.iter().sum::<f64>() / all.len() as f64);
    let worst = precisions.iter().copied().fold(1.0, f64::min);
    println!("| {name} | {precision:.4} | {worst:.4} | {proven:.1} |");
}

pub fn day() -> Result<()> {
    const HOURS: u64 = 24;
    const KEYS: u32 = 200_000;
    const JUDGED_HOURS: u64 = 8;
    let (mut server, mut drift, events) = (Server::start("event")?, Drift::new(KEYS), 500_000_000);
    let blank = || vec![vec![0u32; 4 * KEYS as usize]; TOWNS as usize];
    let (mut whole_day, mut last_hours) = (blank(), vec![Vec::<(u16, u32)>::new(); JUDGED_HOURS as usize]);
    feed(&server, &mut drift, 0..DAY_MILLIS, events, |hour, town, item| {
        whole_day[town as usize][item as usize] += 1;
        last_hours
            .get_mut((HOURS - 1 - hour) as usize)
            .into_iter()
            .for_each(|events| events.push((town as u16, item as u32)));
    })?;
    let (cost, megabytes) = (server.processor_seconds()? / events as f64, server.peak_megabytes()?);
    let restart = server.restart()?;

    println!("| Window | Mean precision | The worst place's | Mean proven, of {K} |\n|{}", "---|".repeat(4));
    let (mut judged_hours, mut days) = (Vec::new(), Vec::new());
    for (back, events) in (0..HOURS).zip(last_hours) {
        let end = FIRST_MINUTE * 60 + (HOURS - back) * 3_600;
        days.push(judge_places(&server, &format!("window=1d&at={end}"), &whole_day)?);
        let mut towns = blank();
        for (town, item) in events {
            towns[usize::from(town)][item as usize] += 1;
            whole_day[usize::from(town)][item as usize] -= 1;
        }
        judged_hours.push(judge_places(&server, &format!("window=1h&at={end}"), &towns)?);
    }
    print_row("Hour", &judged_hours);
    print_row("Day", &days);
    drop(whole_day);
    println!(
        "\n{:.2} µs of processor time an event, {megabytes:.0} MB, {:.1} GB of history; ready {restart:.1} s after a kill.",
        cost * 1e6,
        server.history_gigabytes()?
    );
    ninety_days(&server, &mut drift)
}

/// Ninety such days would take as many times as long to feed. But the history then has only more of the same parts, so
/// this measures each, by letting the one day age, and multiplies it by how many are kept.
fn ninety_days(server: &Server, drift: &mut Drift) -> Result<()> {
    let first_day = format!("start < {}", FIRST_MINUTE * 60 + DAY_MILLIS / 1_000);
    let segments = |seconds: u32| {
        server
            .ask_history(&format!("SELECT total(bytes) FROM packs WHERE seconds = {seconds} AND {first_day}"))
    };
    let rollups = || server.ask_history("SELECT total(length(bytes)) FROM rollups");
    let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let overhead =
        server.ask_history(used)? / (server.ask_history("SELECT total(bytes) FROM packs")? + rollups()?);
    let minutes = segments(60)?;
    // The retention clock follows only events from many different hours, and compaction takes a few rounds.
    let mut age = |days: Range<u64>| {
        let hours = 24 * days.start..24 * days.end;
        for hour in hours.step_by(6) {
            feed(server, drift, hour * HOUR_MILLIS..(hour + 6) * HOUR_MILLIS, 60, |_, _, _| ())?;
        }
        anyhow::Ok(())
    };
    age(1..14)?;
    let (recent_hours, rollup) = (segments(3_600)?, rollups()?);
    age(14..45)?;
    let old_hours = segments(3_600)?;

    println!("\n| Part | A day of it | Days kept | In all |\n|{}", "---|".repeat(4));
    let mut all = 0.0;
    for (part, bytes, days) in [
        ("Minutes", minutes, 26.0 / 24.0),
        ("Hours of the last 29 days", recent_hours, 29.0),
        ("Older hours", old_hours, 68.0),
        ("Rollups", rollup, 97.0 * 17.0 / 16.0),
    ] {
        let bytes = bytes * overhead;
        all += bytes * days;
        println!("| {part} | {:.0} MB | {days:.1} | {:.1} GB |", bytes / 1e6, bytes * days / 1e9);
    }
    println!("\nThat makes {:.1} GB for 90 days.", all / 1e9);
    Ok(())
}

/// Two million events an hour fill an hour's segment, and the last hour comes at the full rate.
pub fn reads_under_writes() -> Result<()> {
    let (server, mut drift) = (Server::start("event")?, Drift::new(200_000));
    feed(&server, &mut drift, 0..DAY_MILLIS - HOUR_MILLIS, 46_000_000, |_, _, _| ())?;
    feed(&server, &mut drift, DAY_MILLIS - HOUR_MILLIS..DAY_MILLIS, 21_000_000, |_, _, _| ())?;
    mixed::run(&server, &mut drift, FIRST_MINUTE * 60_000 + DAY_MILLIS, Duration::from_secs(70))
}

pub fn tenfold() -> Result<()> {
    println!(
        "| Days | Keys an hour | Events | Processor time an event | Memory | History |\n|{}",
        "---|".repeat(6)
    );
    for (days, keys) in [(1, 200_000), (1, 2_000_000), (10, 200_000)] {
        let (server, events) = (Server::start("event")?, days * 25_000_000);
        feed(&server, &mut Drift::new(keys), 0..days * DAY_MILLIS, events, |_, _, _| ())?;
        server.list("window=7d&k=1000")?;
        let (cost, megabytes) = (server.processor_seconds()? / events as f64 * 1e6, server.peak_megabytes()?);
        let (millions, gigabytes) = (events / 1_000_000, server.history_gigabytes()?);
        println!(
            "| {days} | {keys} | {millions} million | {cost:.2} µs | {megabytes:.0} MB | {gigabytes:.1} GB |"
        );
    }
    Ok(())
}
