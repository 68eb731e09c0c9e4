//! `heyday send`: its flags, and what it says of the events that were sent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, ValueHint};
use heyday_client::send::{Server, ServerSettings, Shape, Target, Totals, send};
use heyday_db::{POSTS, wall_clock};
use heyday_files::Source;
use heyday_input::{Field, Spec, seconds};
use heyday_text::Kinds;

use crate::cli::{InputFlags, RowFlags};
use crate::connect::{self, ClusterFlags};
use crate::feeds::{self, ContactFlag};
use crate::messages::{self, MessageFlags};
use crate::output::{grouped, note};
use crate::progress::Progress;
use crate::{exact, input};

#[derive(Args)]
pub struct SendFlags {
    /// The files to read, plain, gzip or zstd; `-` or none for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,

    /// The server's URL [default: http://127.0.0.1:7400]
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    to: Option<String>,

    /// Instead of files, read a live feed: `bluesky`, `wikipedia` or `mastodon=URL`. Each takes `=URL` for another address
    #[arg(long, value_name = "FEED", help_heading = "Live feeds")]
    #[arg(conflicts_with_all = ["files", "posts", "id", "dimension", "scope_as", "retry_for", "kafka_topic"])]
    from: Option<String>,

    #[command(flatten)]
    contact: ContactFlag,

    #[command(flatten)]
    messages: MessageFlags,

    /// The stream to count in [default: events, posts for posts, or a feed's name]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,

    /// Send posts rather than events, as --text does, and --stream posts without --key
    #[arg(long, conflicts_with_all = ["key", "weight"])]
    posts: bool,

    /// The field with each event's or post's id
    #[arg(long, value_name = "FIELD")]
    id: Option<Field>,

    /// A further field to send with each event, which lists can then rank and filter by. Repeat it for several
    #[arg(long, value_name = "FIELD")]
    dimension: Vec<Field>,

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
    #[arg(long, value_name = "TOPIC")]
    #[arg(conflicts_with = "to", requires = "kafka_brokers", help_heading = "Kafka")]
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

fn target(flags: &SendFlags, are_posts: bool) -> Result<Box<dyn Target>> {
    if flags.kafka_topic.is_some() {
        connect::need("--kafka-topic")?;
        #[cfg(feature = "connect")]
        return topic(flags, are_posts);
    }
    let is_for_server = flags.cluster.kafka_brokers.is_empty() || flags.to.is_some();
    ensure!(is_for_server, "give --kafka-topic with --kafka-brokers, or --to for a server");
    Ok(Box::new(Server::new(ServerSettings {
        url: flags.to.as_deref(),
        stream: flags.stream.as_deref(),
        are_posts,
        token: flags.token.as_deref(),
        retry_for: flags.retry_for.map(Duration::from_secs),
        on_delay: |message| note(message),
    })?))
}

#[cfg(feature = "connect")]
fn topic(flags: &SendFlags, are_posts: bool) -> Result<Box<dyn Target>> {
    use heyday_client::send::{Topic, TopicSettings};

    let is_keyed_by_user = flags.kafka_key.map_or(are_posts, |key| key == KafkaKey::User);
    ensure!(!are_posts || is_keyed_by_user, "a post has many items, so it cannot be keyed by one");
    ensure!(!are_posts || !flags.combine, "a post has no weight, so --combine cannot go with posts");
    let settings = TopicSettings {
        name: connect::check_topic(flags.kafka_topic.as_deref().unwrap_or_default())?,
        is_keyed_by_user,
        combines: flags.combine,
        retry_for: flags.retry_for.map(Duration::from_secs),
    };
    Ok(Box::new(Topic::new(&connect::cluster(&flags.cluster)?, settings)?))
}

fn send_feed(flags: &SendFlags, source: &str) -> Result<()> {
    let feeds = feeds::settings(&[source.into()], flags.stream.as_deref(), &flags.contact)?;
    let feed = feeds.first().context("--from: give bluesky, wikipedia or mastodon=URL")?;
    messages::start(&flags.messages);
    heyday_feeds::send(feed, flags.to.as_deref(), flags.token.as_deref(), &false.into())
}

pub fn run(flags: SendFlags) -> Result<()> {
    if let Some(source) = &flags.from {
        return send_feed(&flags, source);
    }
    let InputFlags { key, text, rows: RowFlags { weight, .. }, .. } = &flags.input;
    let are_posts =
        flags.posts || text.is_some() || (flags.stream.as_deref() == Some(POSTS) && key.is_empty());
    ensure!(!are_posts || weight.is_none(), "a post has no weight, so --weight cannot go with posts");
    let mut target = target(&flags, are_posts)?;
    let scope_name = match (&flags.scope_as, &flags.input.scope) {
        (Some(name), _) => target.choose_scope(&[name])?,
        (None, Some(field)) => {
            target.choose_scope(&[field.text.trim(), &field.text.trim().to_lowercase(), "region"])?
        }
        (None, None) => String::new(),
    };
    let shape = Shape {
        kinds: are_posts.then(|| flags.input.chosen_kinds().unwrap_or(Kinds { links: true, ..Kinds::USUAL })),
        scope_name,
    };
    for (name, flag) in [("item_id", "--key"), ("user_id", "--user")] {
        let is_it = flags.dimension.iter().any(|field| field.name() == name);
        ensure!(
            !is_it,
            "`{name}` is a field of every event, and no dimension's name; send it with {flag} {name}"
        );
    }
    let mut spec =
        Spec { id: flags.id, is_text: are_posts, ..input::spec(flags.input, flags.dimension, wall_clock())? };
    let fields = [&spec.time, &spec.weight, &spec.scope, &spec.user, &spec.id, &spec.name];
    spec.may_be_json =
        spec.keys.is_empty() && spec.dimensions.is_empty() && fields.iter().all(|field| field.is_none());
    spec.may_be_json &= spec.regex.is_none() && spec.log_format.is_none();
    let needs_key = spec.may_be_json;
    let sources = Source::all(flags.files, exact::read_parquet)?;
    let mut progress = Progress::new(&sources, "Sending");
    let report = send(sources, spec, shape, &mut *target, move |read_bytes| progress.show(read_bytes));
    if let Ok(report) = &report {
        input::note_report(report);
    }
    let totals = target.totals();
    let counted = totals.accepted + totals.late + totals.filtered;
    if report.is_ok() || counted + totals.rejected > 0 {
        note_totals(totals);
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

fn note_totals(totals: &Totals) {
    let mut line = format!("{} accepted", grouped(totals.accepted));
    let others = [(totals.late, "late"), (totals.filtered, "filtered"), (totals.rejected, "rejected")];
    for (events, what) in others.into_iter().filter(|&(events, _)| events > 0) {
        line += &format!(", {} {what}", grouped(events));
    }
    note(line);
    for rejection in &totals.first_rejections {
        note(format_args!("  {rejection}"));
    }
    if totals.expired > 0 {
        note(format_args!(
            "{} of the late events were older than the server's --history, and were not stored; to list an old file, serve \
             with --clock event and a --history that spans it",
            grouped(totals.expired)
        ));
    } else if totals.late > 0 {
        note(
            "late events are over a week behind the server's clock, so they count only in the history; ask for them with a longer window, a range or `at`, or if all of them are old, serve with --clock event",
        );
    }
    if totals.unscoped > 0 {
        let events = grouped(totals.unscoped);
        note(format_args!("{events} counted only in wider scopes; raise the server's --max-scopes"));
    }
}
