//! `heyday replay`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use heyday_archive::{Replay, Replayed};
use heyday_core::{CountPlan, HOUR, MICROS_PER_SECOND, Resolution, Windows};
use heyday_db::{Clock, Db, Folder, Settings};
use heyday_files::RunLabels;
use heyday_query::{Answer, Query, Starts, Subject, TopList};
use heyday_server::check_stream_name;
use heyday_trend::Precedents;

use super::ReplayFlags;
use crate::cli::Output;
use crate::folder;
use crate::output::{Printer, Style, grouped, note};
use crate::progress::Steps;
use crate::serve::{self, ConfigFile, Streams};

pub fn replay(flags: ReplayFlags, file: &ConfigFile) -> Result<()> {
    let known = Streams::new(&flags.process, Some(&flags.events), file)?;
    let period = flags.period.period()?;
    let archive = flags.place.open()?;
    let has_list = flags.data.is_none() || flags.window.is_some() || flags.score.is_some();
    let is_window = |micros: i64| micros % HOUR == 0 && micros <= Resolution::Hour.longest_window_micros();
    ensure!(flags.window.is_none_or(is_window), "--window must be whole hours, up to 7d");
    let streams = match &flags.stream {
        Some(stream) if let Err(cause) = check_stream_name(stream) => bail!("--stream: {cause}"),
        Some(stream) if has_list => vec![stream.clone()],
        Some(stream) => {
            let links = heyday_core::link_stream::of(stream);
            let has_links = archive.streams()?.contains(&links);
            [stream.clone()].into_iter().chain(has_links.then_some(links)).collect()
        }
        None if has_list => vec!["events".into()],
        None => archive.streams()?,
    };
    // A trial is about its own events, however old they are.
    let clock = if flags.data.is_some() { flags.events.clock } else { Clock::Event };
    let settings = serve::store_settings(&flags.storage, clock, &known, streams.iter().map(String::as_str))?;
    // An hour could not be replaced once its day had been compacted.
    let settings = Arc::new(Settings { hourly_micros: i64::MAX / 2, ..settings });
    serve::begin(&flags.process, known.memory_bytes);
    let temporary = tempfile::tempdir()?;
    let data = flags.data.as_deref().unwrap_or(temporary.path());
    let db = Db::open(Arc::new(Folder::lock(data)?), settings.clone())
        .map_err(|error| folder::with_advice(error.into(), data))?;

    let replay_all = || {
        let mut last_hour = None;
        for stream in &streams {
            let steps = Steps::new();
            let replay = Replay {
                stream,
                period: period.clone(),
                policy: flags.rejudge.then(|| settings.policy(stream)),
                replaces: flags.replace,
                memory_bytes: known.memory_bytes,
                progress: &|done, hours| steps.show("Replaying", done, hours),
            };
            let Some(replayed) = replay.run(&archive, &db)? else { continue };
            drop(steps);
            report(stream, &replayed);
            last_hour = Some(replayed.last_hour);
        }
        let last_hour = last_hour.with_context(|| match &streams[..] {
            [stream] => format!("the archive has no events of the stream `{stream}` in that time"),
            _ => "the archive has no events in that time".into(),
        })?;
        if has_list { print(&flags, &streams[0], last_hour + 1, &db) } else { Ok(()) }
    };
    let outcome = replay_all();
    db.close();
    outcome
}

fn report(stream: &str, &Replayed { rows, hours, kept_hours, short_hours, old_hours, .. }: &Replayed) {
    note(format_args!("`{stream}`: replayed {} rows of {hours} hours", grouped(rows)));
    if kept_hours > 0 {
        note(format_args!("passed over {kept_hours} hours that have counts; --replace replays those too"));
    }
    if short_hours > 0 {
        note(format_args!(
            "passed over {short_hours} hours of which the folder has counted more than the archive has"
        ));
    }
    if old_hours > 0 {
        note(format_args!(
            "passed over {old_hours} hours that are older than the folder's history, or that it has only as days; a new folder takes them with a longer --history, or --clock event"
        ));
    }
}

/// `end` is the number of the hour after the window.
fn print(flags: &ReplayFlags, stream: &str, end: i64, db: &Db) -> Result<()> {
    let k = usize::from(flags.k);
    let subject = flags.score.map_or(Subject::Top { k }, Subject::Rising);
    let query =
        Query { at: Some(end * HOUR), ..Query::overall(stream, flags.window.unwrap_or(24 * HOUR), subject) };
    let output = flags.output.unwrap_or_else(Output::for_stdout);
    let is_text = db.stream(stream)?.is_text();
    let style = Style { is_text, ..Style::plain(output) };
    let labels = &RunLabels::default();
    let windows = Some(Windows::every((query.window_micros / MICROS_PER_SECOND) as u64, 3_600)?);
    let mut printer = Printer::new(&style, CountPlan { windows, ..CountPlan::top(k) });
    let mut out = BufWriter::new(io::stdout().lock());
    match db.query(&query, &Starts::default())? {
        (coverage, Answer::Top(TopList { mut list, names, .. })) => {
            list.end = end;
            let names = BTreeMap::from_iter(list.items.iter().map(|item| &*item.key).zip(names));
            printer.print(
                &mut out,
                &list,
                |key| names[key].clone().unwrap_or_default(),
                labels,
                coverage.as_of,
            )?;
        }
        (coverage, Answer::Rising(mut trends)) => {
            Precedents::default().estimate(end * HOUR, &mut trends.rising);
            printer.print_trends(&mut out, &trends, end, &None, labels, coverage.as_of)?;
        }
        _ => unreachable!("one of these was asked for"),
    }
    Ok(out.flush()?)
}
