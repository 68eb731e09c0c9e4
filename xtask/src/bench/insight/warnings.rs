//! Early warnings. The data is played minute by minute through the library calls that a server makes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use heyday_core::{Error, Sum};
use heyday_sketch::{Entry, Summary};
use heyday_trend::{
    Baseline, Forecast, Formula, HeldWords, Omission, Past, Plan, Post, Rules, ScopeMask, StreamSamples,
    TrendFilter, WindowCounts, detect_bursts,
};

use super::data::{Data, Row};
use super::{Half, percent, row};

const MINUTE: i64 = 60_000_000;
const HOUR: i64 = 60 * MINUTE;
const ROOM: usize = 1 << 28;
const RECALLS: [f64; 2] = [0.25, 0.5];
/// Cases are grouped by these probabilities.
const BANDS: [f64; 4] = [0.0, 0.05, 0.2, 0.5];

/// Exact counts by the hour, and by the minute.
struct History([BTreeMap<i64, Summary>; 2]);

impl History {
    fn of(rows: &[Row]) -> Result<Self> {
        let by = |micros: i64| {
            let start = move |row: &Row| row.seconds * 1_000_000 / micros * micros;
            let summary = |rows: &[Row]| {
                let mut counts = BTreeMap::<&[u8], u64>::new();
                rows.iter().for_each(|row| {
                    row.items
                        .iter()
                        .for_each(|item| *counts.entry(item.as_bytes()).or_default() += row.weight)
                });
                let entries = counts.iter().filter(|&(_, &count)| count > 0).map(|(&key, &count)| Entry {
                    key,
                    lower: count,
                    upper: count,
                });
                Ok((start(&rows[0]), Summary::from_entries(counts.values().sum(), 0, entries)?))
            };
            rows.chunk_by(|a, b| start(a) == start(b)).map(summary).collect::<Result<_>>()
        };
        Ok(Self([by(HOUR)?, by(MINUTE)?]))
    }

    fn last(&mut self, micros: i64, now: i64) -> Result<Summary> {
        let mut sum = Sum::new(ROOM);
        self.add(now - micros..now, true, &mut sum)?;
        Ok(sum.summary())
    }
}

impl Past for History {
    type Error = Error;

    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64> {
        self.0[usize::from(is_fine)]
            .range(times.start..times.end.max(times.start))
            .next()
            .map(|(&start, _)| start)
    }

    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), Error> {
        self.0[usize::from(is_fine)].range(times).try_for_each(|(_, summary)| sum.add_summary(summary))
    }

    fn count(&mut self, bucket: Range<i64>, is_fine: bool, keys: &[&[u8]]) -> Result<(u64, Vec<u64>), Error> {
        let summary = &self.0[usize::from(is_fine)][&bucket.start];
        Ok((summary.total(), keys.iter().map(|key| summary.get(key).lower).collect()))
    }
}

struct Case {
    /// Its probability, its score, and its score if it has enough users.
    ranks: [f64; 3],
    /// Whether a server would give its probability out.
    is_given: bool,
    has_risen: bool,
}

fn cases(data: &Data, half: Half) -> Result<Vec<Case>> {
    let (mut history, mut stream_samples, mut forecast, rules) =
        (History::of(&data.rows)?, StreamSamples::default(), Forecast::default(), Rules::default());
    let (mut rows, mut warned, mut risen) =
        (data.rows.iter().peekable(), Vec::new(), BTreeMap::<Box<[u8]>, Vec<i64>>::new());
    let (step, mut baseline) = (data.step_minutes * MINUTE, (0..0, Baseline::default()));
    let last =
        if half == Half::Earlier { data.split_seconds } else { data.rows[data.rows.len() - 1].seconds };
    for now in
        (data.rows[0].seconds * 1_000_000 / HOUR * HOUR + 3 * HOUR..last * 1_000_000).step_by(step as usize)
    {
        while let Some(row) = rows.next_if(|row| row.seconds * 1_000_000 < now) {
            let post = Post { time: row.seconds * 1_000_000, user: row.user.as_bytes(), ..Post::default() };
            data.is_text.then(|| {
                stream_samples.add(&post, row.items.iter().map(|item| (item.as_bytes(), &[][..], true)))
            });
        }
        let latest = Some(now - Plan::LATEST_MICROS..now);
        let plan = Plan {
            window: now - HOUR..now,
            latest,
            period_micros: HOUR,
            fine_micros: MINUTE,
            is_weighted: !data.is_text,
            items: 32_768..32_768,
            sum_bytes: ROOM,
        };
        if baseline.0 != plan.periods() {
            let noise = Baseline::noise_of_periods(&plan, &mut history)?;
            baseline = (plan.periods(), Baseline::learn(&plan, &mut history, noise)?);
        }
        let (window, latest) = (history.last(HOUR, now)?, history.last(Plan::LATEST_MICROS, now)?);
        let newest = (step == MINUTE).then(|| history.last(Plan::NEWEST_MICROS, now)).transpose()?;
        let counts = WindowCounts {
            window: &window,
            latest: Some(&latest),
            newest: newest.as_ref(),
            is_text: data.is_text,
        };
        let mut filter = TrendFilter {
            stream_samples: &mut stream_samples,
            rules: &rules,
            times: plan.window,
            scope: ScopeMask::default(),
            is_text: data.is_text,
            min_users: 3,
            signals: &[],
            held_words: &HeldWords::USUAL,
        };
        let trend_list =
            filter.trend_list(detect_bursts(counts, &baseline.1, Formula::default(), &rules, 1_000), 1_000);
        let outlook = filter.outlook(counts, &baseline.1, &trend_list);
        forecast.observe(now, &outlook);
        let shown_as = trend_list
            .omitted
            .into_iter()
            .filter(|(_, why)| matches!(why, Omission::ShownAs(_)))
            .map(|(key, _)| key);
        for key in trend_list.rising.into_iter().map(|trend| trend.figures.key).chain(shown_as) {
            risen.entry(key).or_default().push(now);
        }
        if half.has(now, data.split_seconds * 1_000_000) {
            warned.extend(forecast.warnings(now, &outlook, true).into_iter().map(|(it, probability)| {
                let ranks = [probability, it.score, if it.has_users { it.score } else { 0.0 }];
                (now, it.key.clone(), ranks, forecast.stands_by(probability, true))
            }));
        }
    }
    let case = |(now, key, ranks, is_given): (i64, Box<[u8]>, [f64; 3], bool)| {
        let next = risen.get(&key).and_then(|times| times.get(times.partition_point(|&time| time <= now)));
        Case { ranks, is_given, has_risen: next.is_some_and(|&time| time <= now + Forecast::HORIZON_MICROS) }
    };
    Ok(warned.into_iter().map(case).collect())
}

fn precisions(cases: &mut [Case], rank: usize) -> [f64; 2] {
    cases.sort_by(|a, b| b.ranks[rank].total_cmp(&a.ranks[rank]));
    let hits = Vec::from_iter((0..cases.len()).filter(|&at| cases[at].has_risen));
    RECALLS
        .map(|recall| (recall * hits.len() as f64) as usize)
        .map(|hit| hits.get(hit).map_or(0.0, |&at| (hit + 1) as f64 / (at + 1) as f64))
}

/// For each band, the mean probability and the share that rose.
fn calibration(cases: &[Case]) -> String {
    let band = |number: usize| {
        let its = Vec::from_iter(
            cases.iter().filter(|case| BANDS.partition_point(|&least| least <= case.ranks[0]) == number + 1),
        );
        let said = its.iter().map(|case| case.ranks[0]).sum::<f64>() / its.len() as f64;
        let seen = its.iter().filter(|case| case.has_risen).count() as f64 / its.len() as f64;
        (its.len() >= 30).then(|| format!("{:.1}% → {:.1}%", 100.0 * said, 100.0 * seen))
    };
    Vec::from_iter((0..BANDS.len()).filter_map(band)).join(", ")
}

pub fn measure(folder: &Path, half: Half) -> Result<()> {
    for data in [Data::tweets(folder, false)?, Data::tweets(folder, true)?, Data::volumes(folder)?] {
        let mut cases = cases(&data, half)?;
        let [ours, plain, with_users] = [0, 1, 2].map(|rank| precisions(&mut cases, rank));
        let theirs = [0, 1].map(|at| plain[at].max(with_users[at]));
        let name =
            format!("{}, {} cases that rose", data.name, cases.iter().filter(|case| case.has_risen).count());
        let all = cases.len();
        cases.retain(|case| case.is_given);
        let [given, bands] = [percent(cases.len(), all), calibration(&cases)];
        let figures =
            format!("precision {:.2} and {:.2}; given for {given}; said → seen: {bands}", ours[0], ours[1]);
        row("Early warning", &name, &figures, &format!("By score: {:.2} and {:.2}", theirs[0], theirs[1]));
    }
    Ok(())
}
