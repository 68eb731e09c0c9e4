//! `heyday send`: one thread reads rows while the other posts them.

mod client;
#[cfg(feature = "connect")]
mod combine;
mod events;
#[cfg(feature = "connect")]
mod kafka;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum, ValueHint};
use heyday_core::Batch;
use heyday_db::{POSTS, wall_clock};
use heyday_files::{Pass, Source};
use heyday_input::{Block, Field, Pace, Parser, Report, Spec, seconds};
use heyday_text::Kinds;

use self::client::{Client, Totals};
use self::events::{Lines, Shape};
use crate::cli::InputFlags;
use crate::connect::{self, ClusterFlags};
use crate::output::{grouped, note};
use crate::progress::Progress;
use crate::{exact, input};

/// A request takes in whatever has been read, up to about this.
const BODY_BYTES: usize = 800_000;
const QUIET: Duration = Duration::from_millis(200);
const ZSTD_WINDOW_BYTES: usize = 128 << 20;

#[derive(Args)]
pub struct SendFlags {
    /// The files to read, plain, gzip or zstd; `-` or none for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,

    /// The server's URL [default: http://127.0.0.1:7400]
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    to: Option<String>,

    /// The stream to count in [default: events, or posts for posts]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,

    /// Send posts rather than events, as --text does, and --stream posts without --key
    #[arg(long, conflicts_with_all = ["key", "weight"])]
    posts: bool,

    /// The field with each event's or post's id
    #[arg(long, value_name = "FIELD")]
    id: Option<Field>,

    /// The server's write token
    #[arg(long, env = "HEYDAY_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The kind of scope that --scope is: region, category, lang, or one that the stream declares
    /// [default: the one with the field's name, and otherwise region]
    #[arg(long, value_name = "NAME", requires = "scope")]
    scope_as: Option<String>,

    /// How long to go on trying one request [default: 5m, or 10s until the server is first reached]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    retry_for: Option<u64>,

    #[command(flatten)]
    input: InputFlags,

    /// Produce to this topic instead, a record for each event
    #[arg(
        long,
        value_name = "TOPIC",
        conflicts_with = "to",
        requires = "kafka_brokers",
        help_heading = "Kafka"
    )]
    kafka_topic: Option<String>,

    #[command(flatten)]
    cluster: ClusterFlags,

    /// What picks a record's partition [default: item for events, user for posts]
    #[arg(long, value_name = "KEY", requires = "kafka_topic", help_heading = "Kafka")]
    kafka_key: Option<KafkaKey>,

    /// First add up each second's repeats of events that have no user or id
    #[arg(long, requires = "kafka_topic", help_heading = "Kafka")]
    combine: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum KafkaKey {
    Item,
    User,
}

/// Where events go.
trait Target {
    /// Which of these kinds of scope --scope is.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String>;
    /// It is also called without any while the input is quiet.
    fn take(&mut self, lines: &Lines) -> Result<()>;
    /// Returns once all that it took has arrived.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
    fn totals(&self) -> &Totals;
}

fn target(flags: &SendFlags, are_posts: bool) -> Result<Box<dyn Target>> {
    if flags.kafka_topic.is_some() {
        connect::need("--kafka-topic")?;
        #[cfg(feature = "connect")]
        return Ok(Box::new(kafka::Topic::new(flags, are_posts)?));
    }
    ensure!(
        flags.cluster.kafka_brokers.is_empty() || flags.to.is_some(),
        "give --kafka-topic with --kafka-brokers, or --to for a server"
    );
    Ok(Box::new(Client::new(flags, are_posts)?))
}

pub fn run(flags: SendFlags) -> Result<()> {
    let are_posts = flags.posts
        || flags.input.text.is_some()
        || (flags.stream.as_deref() == Some(POSTS) && flags.input.key.is_empty());
    ensure!(
        !are_posts || flags.input.weight.is_none(),
        "a post has no weight, so --weight cannot go with posts"
    );
    let mut client = target(&flags, are_posts)?;
    let scope_name = match (&flags.scope_as, &flags.input.scope) {
        (Some(name), _) => client.choose_scope(&[name])?,
        (None, Some(field)) => {
            client.choose_scope(&[field.text.trim(), &field.text.trim().to_lowercase(), "region"])?
        }
        (None, None) => String::new(),
    };
    let shape = Shape { kinds: are_posts.then(|| flags.input.kinds().unwrap_or(Kinds::ALL)), scope_name };
    let mut spec = Spec { id: flags.id, is_text: are_posts, ..input::spec(flags.input, wall_clock())? };
    let fields = [&spec.time, &spec.weight, &spec.scope, &spec.user, &spec.id];
    spec.may_be_json = spec.keys.is_empty() && fields.iter().all(|field| field.is_none());
    let (sources, is_strict, needs_key) =
        (Arc::new(Source::all(flags.files, exact::read_parquet)?), spec.strict, spec.may_be_json);
    let spec = Arc::new(spec);
    check_files(&sources, &spec)?;

    // The reader is not waited for after an error, since a pipe may never end.
    let ((sender, chunks), to_read) = (mpsc::sync_channel(8), sources.clone());
    let reader = std::thread::spawn(move || read(&to_read, &spec, &shape, &sender));
    let mut progress = Progress::new(&sources, "Sending");
    let next = || match chunks.recv_timeout(QUIET) {
        Err(RecvTimeoutError::Timeout) => Some(Lines::default()),
        received => received.ok(),
    };
    let sent = std::iter::from_fn(next).try_for_each(|mut lines: Lines| {
        while lines.bytes.len() < BODY_BYTES
            && let Ok(more) = chunks.try_recv()
        {
            lines.append(&more);
        }
        client.take(&lines)?;
        progress.show(sources.iter().map(Source::read_bytes).sum());
        ensure!(!is_strict || client.totals().rejected == 0, "the server rejected an event (--strict)");
        Ok(())
    });
    let finished = client.finish();
    let sent = sent.and(finished);
    drop(progress);

    let report = sent.and_then(|()| reader.join().map_err(|_| anyhow!("the reader failed"))?);
    if let Ok(report) = &report {
        input::note_report(report);
    }
    let totals = client.totals();
    let counted = totals.accepted + totals.late + totals.filtered;
    if report.is_ok() || counted + totals.rejected > 0 {
        tell(totals);
    }
    report?.check()?;
    let advice = if needs_key { "; without --key or --text, JSON objects are sent as they are" } else { "" };
    ensure!(counted > 0 || totals.rejected == 0, "the server rejected every event{advice}");
    ensure!(
        totals.rejected <= counted,
        "the server rejected most events; to leave them out on purpose, keep the good ones with --where"
    );
    ensure!(2 * totals.expired <= counted, "most events were too old for the server to store");
    Ok(())
}

/// Refuses files that would fail in the end before any of their rows is sent, so that the command can be mended
/// and run again. It reads only until the rows look sound, which is nearly always one block. A pipe cannot be
/// read twice.
fn check_files(sources: &[Source], spec: &Arc<Spec>) -> Result<()> {
    if sources.iter().any(|source| source.size.is_none()) {
        return Ok(());
    }
    let (mut parser, mut block) = (Parser::new(spec.clone()), Block::default());
    let ignore = &mut |_: &Batch| anyhow::Ok(());
    for source in sources {
        let mut blocks = source.blocks(spec, Pace::Full, Pass::First, ZSTD_WINDOW_BYTES)?;
        while blocks.next(&mut block)? {
            parser.parse(&mut block, wall_clock(), ignore)?;
            if parser.report().usable() > 0 && parser.report().check().is_ok() {
                return Ok(());
            }
        }
    }
    parser.settle(parser.date_order(), ignore)?;
    Ok(parser.report().check()?)
}

fn read(sources: &[Source], spec: &Arc<Spec>, shape: &Shape, chunks: &SyncSender<Lines>) -> Result<Report> {
    let (mut parser, mut block) = (Parser::new(spec.clone()), Block::default());
    let hand_over = |lines: Lines| {
        if lines.ends.is_empty() { Ok(()) } else { chunks.send(lines).ok().context("the sender stopped") }
    };
    for source in sources {
        let pace = if source.size.is_some() { Pace::Full } else { Pace::Prompt };
        let mut blocks = source.blocks(spec, pace, Pass::First, ZSTD_WINDOW_BYTES)?;
        while blocks.next(&mut block)? {
            let are_events = spec.keys.is_empty() && block.is_json();
            ensure!(
                spec.may_be_json || !are_events,
                "name the item with --key or --text too; JSON objects are sent as they are only if no field is named"
            );
            let mut lines = Lines::default();
            let parsed =
                parser.parse(&mut block, wall_clock(), &mut |batch| lines.add(batch, shape, are_events));
            // Once they are sent, misread times cannot be taken back.
            parser.report().check_times()?;
            hand_over(lines)?;
            parsed?;
        }
    }
    parser.settle(parser.date_order(), &mut |batch| {
        let mut lines = Lines::default();
        lines.add(batch, shape, false)?;
        hand_over(lines)
    })?;
    Ok(parser.report().clone())
}

fn tell(totals: &Totals) {
    let others = [(totals.late, "late"), (totals.filtered, "filtered"), (totals.rejected, "rejected")];
    let others = others
        .iter()
        .filter(|(events, _)| *events > 0)
        .map(|&(events, what)| format!(", {} {what}", grouped(events)));
    note(format_args!("{} accepted{}", grouped(totals.accepted), String::from_iter(others)));
    totals.first_rejections.iter().for_each(|rejection| note(format_args!("  {rejection}")));
    if totals.expired > 0 {
        note(format_args!(
            "{} of the late events were older than the server's --history, and were not stored; to list an old file, serve \
             with --clock event and a --history that spans it",
            grouped(totals.expired)
        ));
    } else if totals.late > 0 {
        note(
            "late events are over a week old, so they count only in the history; to list an old file, serve with --clock event",
        );
    }
    if totals.unscoped > 0 {
        note(format_args!(
            "{} counted only in wider scopes; raise the server's --max-scopes",
            grouped(totals.unscoped)
        ));
    }
}
