//! The time to a peak, at every fifth minute at which a listed trend is not fading.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::data::{Data, Row, rising};
use super::{Half, percent, row};
use crate::bench::streams::FIRST_MINUTE;
use crate::random::Random;

/// A trend is over after so many minutes off the list.
const QUIET: f64 = 15.0;

/// All times are minutes.
struct Moment {
    now: f64,
    /// The estimate and its range, if they are given.
    ahead: Option<[f64; 3]>,
}

#[derive(Default)]
struct Run {
    start: f64,
    end: f64,
    /// Its volume, and its time.
    peak: (u64, f64),
    moments: Vec<Moment>,
}

fn minutes(time: &Value) -> Result<f64> {
    Ok(time.as_str().context("no time")?.parse::<jiff::Timestamp>()?.as_second() as f64 / 60.0)
}

/// In order of their ends.
fn runs(data: &Data) -> Result<Vec<Run>> {
    let user = if data.is_text { "--user user" } else { "" };
    let flags =
        format!("--key items --weight weight {user} --window 1h --every {}m -k 100", data.step_minutes);
    let mut by_item = BTreeMap::<String, Vec<Run>>::new();
    for list in rising(data.rows.iter().filter(|row| !row.items.is_empty()).map(Row::to_json), &flags)? {
        for item in list["items"].as_array().context("no items")? {
            let (now, life, runs) = (
                minutes(&list["window_end"])?,
                &item["life_cycle"],
                by_item.entry(item["item_id"].to_string()).or_default(),
            );
            let start = minutes(&life["started_at"])?;
            if runs.last().is_none_or(|run| now - run.end > QUIET) {
                runs.push(Run { start, ..Run::default() });
            }
            let (run, volume) =
                (runs.last_mut().expect("there is one"), life["peak_volume"].as_u64().context("no peak")?);
            run.end = now;
            if volume > run.peak.0 {
                run.peak = (volume, minutes(&life["peak_at"])?);
            }
            let seconds =
                [&life["time_to_peak_s"], &life["time_to_peak_range_s"][0], &life["time_to_peak_range_s"][1]];
            if now % 5.0 == 0.0 && life["phase"] != "fading" {
                let ahead =
                    seconds[0].is_number().then(|| seconds.map(|it| it.as_f64().unwrap_or(0.0) / 60.0));
                run.moments.push(Moment { now, ahead });
            }
        }
    }
    let mut runs = Vec::from_iter(by_item.into_values().flatten());
    runs.sort_by(|a, b| a.end.total_cmp(&b.end));
    Ok(runs)
}

/// Two weeks with a burst every 20 minutes. Each climbs for 10 to 90 minutes to between 30 and 3,000 a minute, and dies
/// away more slowly.
fn generated() -> Data {
    let (mut random, mut rows, days) = (Random(Half::Later.seed()), Vec::new(), 14);
    let mut add = |minute: u64, item: String, weight: u64| {
        rows.push(Row {
            seconds: (FIRST_MINUTE + minute) as i64 * 60,
            user: String::new(),
            items: vec![item],
            weight,
        });
    };
    (0..days * 1_440).for_each(|minute| add(minute, "all else".into(), 20_000));
    for burst in 0..days * 72 - 30 {
        let (climb, height, sharpness) =
            (random.between(10.0, 90.0), random.between(30.0, 3_000.0), random.between(1.5, 5.0));
        for minute in 1..(6.0 * climb) as u64 {
            let age = minute as f64 / climb;
            let count = random.poisson(height * (age * (1.0 - age).exp()).powf(sharpness));
            (count > 0).then(|| add(20 * burst + minute, burst.to_string(), count));
        }
    }
    Data {
        name: "Generated",
        rows,
        split_seconds: (FIRST_MINUTE + 7 * 1_440) as i64 * 60,
        step_minutes: 1,
        is_text: false,
    }
}

pub fn measure(folder: &Path, half: Half) -> Result<()> {
    for data in [Data::tweets(folder, false)?, Data::volumes(folder)?, generated()] {
        let (runs, mut errors, mut within, mut trends) = (runs(&data)?, Vec::<[f64; 2]>::new(), 0, 0);
        let mut moments = 0;
        for run in runs.iter().filter(|run| half.has(run.start, data.split_seconds as f64 / 60.0)) {
            trends += 1;
            for &Moment { now, ahead } in &run.moments {
                moments += 1;
                let Some([estimate, soonest, latest]) = ahead else { continue };
                let truth = (run.peak.1 - now).max(0.0);
                errors.push([(estimate - truth).abs(), truth]);
                within += usize::from((soonest..=latest).contains(&truth));
            }
        }
        let name = format!("{}, {trends} trends", data.name);
        if errors.is_empty() {
            row("Time to peak", &name, "never given", "");
            continue;
        }
        let [ours, theirs] =
            [0, 1].map(|side| errors.iter().map(|both| both[side]).sum::<f64>() / errors.len() as f64);
        let [given, within] = [percent(errors.len(), moments), percent(within, errors.len())];
        let figures = format!("given for {given}; mean error {ours:.1} min; the range holds {within}");
        row("Time to peak", &name, &figures, &format!("The peak is now: {theirs:.1} min"));
    }
    Ok(())
}
