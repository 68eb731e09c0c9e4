//! The flags of the archive, `heyday recount` and `heyday replay`. Every build has them, so that a plain one can say
//! what it lacks.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use heyday_trend::Formula;

use crate::cli::{Output, one_of};
use crate::serve::{ConfigFlag, EventFlags, ProcessFlags, StorageFlags, micros};

#[derive(Args)]
pub struct ArchiveFlag {
    /// The Parquet archive of raw events and exact counts: a folder, or s3://BUCKET/PREFIX
    #[arg(long, env = "HEYDAY_ARCHIVE", value_name = "PLACE", value_parser = NonEmptyStringValueParser::new(), help_heading = "Archive")]
    pub archive: Option<String>,
}

#[derive(Args)]
pub struct ArchivingFlags {
    #[command(flatten)]
    pub place: ArchiveFlag,

    /// The longest that an event waits to be archived
    #[arg(long, env = "HEYDAY_ARCHIVE_EVERY", value_name = "DURATION", default_value = "1m", value_parser = micros, help_heading = "Archive")]
    pub archive_every: i64,
}

#[derive(Args)]
pub struct ArchiveFlags {
    #[command(flatten)]
    pub archiving: ArchivingFlags,

    /// How long raw events are kept, in whole days; exact counts stay [default: for ever]
    #[arg(long, env = "HEYDAY_ARCHIVE_RETENTION", value_name = "DURATION", value_parser = micros, help_heading = "Archive")]
    pub archive_retention: Option<i64>,

    /// How long after its end, or after a late event, an hour is recounted
    #[arg(long, env = "HEYDAY_RECOUNT_DELAY", value_name = "DURATION", default_value = "5m", value_parser = micros, help_heading = "Archive")]
    pub recount_delay: i64,

    /// A cap on the memory of the child process that recounts, from 512MB
    #[arg(long, env = "HEYDAY_RECOUNT_MEMORY", value_name = "SIZE")]
    #[arg(default_value = "1GB", help_heading = "Archive")]
    pub recount_memory: ByteSize,

    /// Who recounts; tables that the Spark job has published are taken up either way
    #[arg(long, env = "HEYDAY_RECOUNT_BY", value_name = "WHO")]
    #[arg(default_value = "server", help_heading = "Archive")]
    pub recount_by: Recounter,

    /// How far back a ban has hours and days recounted
    #[arg(long, env = "HEYDAY_BAN_REACH", value_name = "DURATION", default_value = "35d", value_parser = micros, help_heading = "Archive")]
    pub ban_reach: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Recounter {
    Server,
    Spark,
}

/// Its times are in UTC.
#[derive(Args)]
#[command(next_help_heading = "Period")]
pub struct PeriodFlags {
    /// A day in UTC, such as 2026-03-01, or `yesterday`
    #[arg(long, value_name = "DATE", conflicts_with_all = ["hour", "since", "until"])]
    pub day: Option<String>,

    /// An hour, such as 2026-03-01T14
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    pub hour: Option<String>,

    /// From this day or hour on
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,

    /// Before this day or hour
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("period").args(["day", "hour", "since"]).required(true)))]
pub struct RecountFlags {
    #[command(flatten)]
    config: ConfigFlag,

    /// The stream to recount
    #[arg(long, value_name = "NAME", default_value = "events")]
    pub stream: String,

    /// Count each user once for each item; an event without a user counts as it is
    #[arg(long)]
    pub once_per_user: bool,

    /// Recount a period that is not all archived yet; /v1/exact does not serve such a table
    #[arg(long)]
    pub partial: bool,

    /// Print every item's count too, instead of only the folder of the Parquet table
    #[arg(long, value_name = "FORMAT")]
    pub output: Option<TableOutput>,

    /// With --output, print each value of this field, such as region, or only FIELD=VALUE
    #[arg(long, value_name = "FIELD", requires = "output")]
    pub scope: Option<String>,

    /// A cap on the whole process's resident memory, from 256MB
    // A server's `memory` is not meant for it.
    #[arg(long = "memory", id = "recount_memory", env = "HEYDAY_RECOUNT_MEMORY", value_name = "SIZE")]
    #[arg(default_value = "1GB")]
    pub memory: ByteSize,

    /// How many threads to use at most [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Where to spill to [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub temp_dir: Option<PathBuf>,

    #[command(flatten)]
    pub place: ArchiveFlag,

    #[command(flatten)]
    pub period: PeriodFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TableOutput {
    /// For spreadsheets: an id that one would run, or that begins with an apostrophe, gets one in front
    Csv,
    /// For programs: an object on each line, with the id unchanged
    Json,
}

#[derive(Args)]
pub struct ReplayFlags {
    /// The data folder to fill, whose server must be stopped [default: a temporary one]
    // Neither a variable nor the file may name it, or a trial would write to a server's folder.
    #[arg(long = "data", id = "into", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub data: Option<PathBuf>,

    /// The stream to replay [default: all, or with no --data, events]
    #[arg(long, value_name = "NAME")]
    pub stream: Option<String>,

    /// Replay hours that have counts too, in the place of those
    #[arg(long, requires = "into")]
    pub replace: bool,

    /// Let the bot filter and the cap of --config decide anew, instead of keeping the archive's verdicts
    #[arg(long)]
    pub rejudge: bool,

    /// Print the list of this window, which ends with the last hour replayed [default: with no --data, 1d]
    #[arg(long, value_name = "DURATION", value_parser = micros, help_heading = "List")]
    pub window: Option<i64>,

    /// List what is rising by this formula, instead of the most frequent
    #[arg(long, value_name = "FORMULA", value_parser = one_of(Formula::NAMES), help_heading = "List")]
    pub score: Option<Formula>,

    /// The list's length, up to 1,000
    #[arg(short, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u16).range(1..=1_000), help_heading = "List")]
    pub k: u16,

    /// How to print it [default: table on a terminal, tsv otherwise]
    #[arg(long, value_name = "FORMAT", help_heading = "List")]
    pub output: Option<Output>,

    #[command(flatten)]
    pub process: ProcessFlags,

    #[command(flatten)]
    pub events: EventFlags,

    #[command(flatten)]
    pub storage: StorageFlags,

    #[command(flatten)]
    pub place: ArchiveFlag,

    #[command(flatten)]
    pub period: PeriodFlags,
}
