//! `heyday replay`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use heyday_archive::{Replay, Replayed};
use heyday_core::{CountPlan, MICROS_PER_SECOND, Resolution, WORLD, Windows};
use heyday_db::{Ask, Clock, Disk, Folder, History, Pipeline, Reader, RequestError, wall_clock};
use heyday_server::check_stream_name;
use heyday_trend::Precedents;

use super::ReplayFlags;
use crate::cli::Output;
use crate::folder;
use crate::output::{Printer, Style, grouped, note};
use crate::progress::Steps;
use crate::serve::{self, ConfigFile, Streams};

const HOUR: i64 = Resolution::Hour.micros();

pub fn replay(flags: ReplayFlags, file: &ConfigFile) -> Result<()> {
    let (known, period, archive) = (
        Streams::new(&flags.process, Some(&flags.events), file)?,
        flags.period.period()?,
        flags.place.open()?,
    );
    let has_list = flags.data.is_none() || flags.window.is_some() || flags.score.is_some();
    let is_window = |micros: i64| micros % HOUR == 0 && micros <= Resolution::Hour.longest_window_micros();
    ensure!(flags.window.is_none_or(is_window), "--window must be whole hours, up to 7d");
    let streams = match &flags.stream {
        Some(stream) => check_stream_name(stream)
            .map(|()| vec![stream.clone()])
            .map_err(|cause| anyhow!("--stream: {cause}"))?,
        None if has_list => vec!["events".into()],
        None => archive.streams()?,
    };
    // A trial is about its own events, however old they are.
    let clock = if flags.data.is_some() { flags.events.clock } else { Clock::Event };
    let settings =
        Arc::new(serve::store_settings(&flags.storage, clock, &known, streams.iter().map(String::as_str))?);
    serve::begin(&flags.process, known.memory_bytes);
    let temporary = tempfile::tempdir()?;
    let data = flags.data.as_deref().unwrap_or(temporary.path());
    let disk: Arc<dyn Disk> = Arc::new(Folder::lock(data)?);
    let pipeline = Pipeline::start(disk.clone(), settings.clone())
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
            let Some(replayed) = replay.run(&archive, &pipeline)? else { continue };
            drop(steps);
            report(stream, &replayed);
            last_hour = Some(replayed.last_hour);
        }
        let last_hour = last_hour.with_context(|| match &streams[..] {
            [stream] => format!("the archive has no events of the stream `{stream}` in that time"),
            _ => "the archive has no events in that time".into(),
        })?;
        if has_list { print(&flags, &streams[0], last_hour + 1, &pipeline, &*disk) } else { Ok(()) }
    };
    let outcome = replay_all();
    pipeline.stop();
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
            "passed over {old_hours} hours that are older than the folder's history; a new folder takes them with a longer --history, or --clock event"
        ));
    }
}

/// `end` is the number of the hour after the window.
fn print(flags: &ReplayFlags, stream: &str, end: i64, pipeline: &Pipeline, disk: &dyn Disk) -> Result<()> {
    let (reader, history, k) =
        (Reader::new(pipeline.counts.clone()), History::open(disk)?, usize::from(flags.k));
    let ask =
        Ask { stream, scope: WORLD, window_micros: flags.window.unwrap_or(24 * HOUR), at: Some(end * HOUR) };
    let output = flags.output.unwrap_or(if io::stdout().is_terminal() { Output::Table } else { Output::Tsv });
    let style =
        Style { output, scope_field: None, is_composite: false, is_text: pipeline.counts.nature(stream)?.0 };
    let windows = Some(Windows::every((ask.window_micros / MICROS_PER_SECOND) as u64, 3_600)?);
    let (mut printer, mut out) = (
        Printer::new(&style, CountPlan { windows, ..CountPlan::top(k) }),
        BufWriter::new(io::stdout().lock()),
    );
    match flags.score {
        None => {
            let (frame, mut list) =
                reader.list(Some(&history), ask, k, wall_clock()).map_err(RequestError::from)?;
            let names = |key: &[u8]| pipeline.counts.sample_store.names(stream, [key].into_iter()).remove(0);
            list.end = end;
            printer.print(&mut out, &list, names, frame.as_of)?;
        }
        Some(formula) => {
            let (frame, mut trend_list) =
                reader.trend_list(&history, ask, formula, None, wall_clock()).map_err(RequestError::from)?;
            Precedents::default().estimate(end * HOUR, &mut trend_list.rising);
            printer.print_trends(&mut out, (&trend_list, false), (end, &None), frame.as_of)?;
        }
    }
    Ok(out.flush()?)
}
