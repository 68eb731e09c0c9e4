//! The flags. This one definition feeds the help, the man pages and the completions.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use heyday_core::{Algorithm, Length};
use heyday_input::{Encoding, Field, Filter, Format, LinePattern, LogFormat, length, seconds};
use heyday_text::Kinds;
use heyday_trend::Formula;
use jiff::tz::TimeZone;

use crate::exact::{RecountFlags, ReplayFlags};
use crate::explore::ExploreFlags;
use crate::files::ExplainFlags;
use crate::send::SendFlags;
use crate::serve::{ApiFlags, ConfigFile, ConfigFlag, FolderFlags, ServeFlags, WorkerFlags, parse_file};

/// What is hot right now? Top-K lists of large streams, with bounds that are always true.
#[derive(Parser)]
#[command(name = "heyday", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Reads the command line, and the configuration file if it names one.
    pub fn read() -> Result<(Command, ConfigFile)> {
        let matches = Self::command().get_matches();
        let (name, flags) = matches.subcommand().expect("a command is required");
        let path = flags.try_get_one::<PathBuf>("config").ok().flatten();
        let file = path.map(|path| parse_file(path, ConfigFile::parse)).transpose()?.unwrap_or_default();
        let matches = match path {
            Some(_) => Self::command().mut_subcommand(name, |command| file.apply(command)).get_matches(),
            None => matches,
        };
        Ok((Self::from_arg_matches(&matches)?.command, file))
    }
}

/// A feed has its own form, so a flag about reading files would be ignored without a word.
fn not_with_feed(flag: clap::Arg) -> clap::Arg {
    let is_of_files =
        flag.get_help_heading().is_some_and(|heading| !["Live feeds", "Kafka"].contains(&heading));
    if is_of_files && flag.get_env().is_none() { flag.conflicts_with("from") } else { flag }
}

#[derive(Subcommand)]
pub enum Command {
    /// List the most frequent items of files or standard input
    ///
    /// Counts in fixed memory. With up to 100,000 distinct keys, summed over buckets and scopes, every count
    /// is exact. Beyond that each count has a lower and an upper bound that are always true, and an item is
    /// proven if no unlisted key can have more.
    #[command(after_long_help = EXAMPLES)]
    Top(Box<TopFlags>),
    /// List the fastest-rising items of files or standard input
    ///
    /// Each item is held against its own past: the last week, and the same hours on earlier days and in
    /// earlier weeks, scaled by the traffic of everything else. Only those that are significantly above it are
    /// listed. The window is an hour by default, and rows may come in any order.
    #[command(after_long_help = RISING_EXAMPLES)]
    Rising(Box<RisingFlags>),
    /// Say what grew in a log: a network, a part of the site, an agent, or any other value
    ///
    /// It needs no key. The window is held against up to 24 earlier periods of its length, and each cause is the
    /// narrowest condition that keeps nearly all of its growth. Counts are exact, and a condition can be pasted into
    /// --where. With --since and --until, the window is that range.
    #[command(after_long_help = EXPLAIN_EXAMPLES)]
    Explain(Box<ExplainFlags>),
    /// Open the dashboard on files
    ///
    /// It has a panel for each useful field, and explains any range. The server listens on loopback, and its temporary
    /// folder goes when it is stopped with Ctrl-C.
    Explore(Box<ExploreFlags>),
    /// Serve live lists over HTTP, and lose nothing
    ///
    /// Counts the events that are posted to /v1/events, and lists the leading items of any window from 5
    /// seconds to months at /v1/trending. A write is answered only once it is on disk. A flag overrides its
    /// variable, and that overrides its key in the file of --config.
    Serve(Box<ServeFlags>),
    /// Turn a Kafka topic's events into summaries, as one of a group
    ///
    /// Workers with the same --kafka-group share the topic's partitions. Each filters and counts its events,
    /// and about once a second writes summaries to a second topic, in one transaction with its offsets.
    /// `heyday serve --kafka-topic` adds those up.
    Worker(Box<WorkerFlags>),
    /// Serve the lists that servers have published to Redis and PostgreSQL
    ///
    /// It keeps nothing, so any number can run. If Redis is down, it serves the last snapshot and says how old
    /// that is.
    Api(Box<ApiFlags>),
    /// Send files, standard input or a live feed to a server, or files to Kafka
    ///
    /// Rows are read as by `heyday top`, and sent in batches. A batch is tried again with the same
    /// idempotency key until the server has it, so each row counts once. If no field is named, JSON objects
    /// are sent as they are. With --from, it reads a live feed, and the server keeps the cursor.
    #[command(mut_args = not_with_feed)]
    Send(Box<SendFlags>),
    /// Count a day, an hour or a range of the archive exactly
    ///
    /// Repeats and banned users are left out. The counts of every item, overall and in each scope, are published
    /// in the archive as a Parquet table with a revision number. If they are the same as the last revision's, nothing
    /// changes.
    #[command(after_long_help = RECOUNT_EXAMPLES)]
    Recount(Box<RecountFlags>),
    /// A server's child process
    #[command(hide = true)]
    RecountJob,
    /// The process of the embedding model
    #[command(hide = true)]
    EmbedJob {
        model: String,
        #[arg(long)]
        idle: bool,
    },
    /// Count archived events again, as a server would
    ///
    /// With --data, it fills a stopped server's folder: to restore a lost one, to backfill history or to rebuild
    /// baselines. Without, it tries other rules, another score or more memory, and prints the list. Like the live
    /// counts, it leaves out banned users but not repeats.
    #[command(after_long_help = REPLAY_EXAMPLES)]
    Replay(Box<ReplayFlags>),
    /// Copy a server's data folder, even while it runs
    Backup {
        /// The new folder
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        to: PathBuf,
        #[command(flatten)]
        folder: FolderFlags,
        #[command(flatten)]
        config: ConfigFlag,
    },
    /// Check a stopped server's data folder, and say what a repair would lose
    Repair {
        /// Make the repair
        #[arg(long)]
        apply: bool,
        #[command(flatten)]
        folder: FolderFlags,
        #[command(flatten)]
        config: ConfigFlag,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print a man page
    Man {
        /// The command to describe; by default, heyday itself
        command: Option<String>,
    },
}

const EXAMPLES: &str = "\
Examples:
  heyday top words.txt
  heyday top access.log.gz --key ip/24 --window 1h --every 1h
  heyday top access.log --key path --weight bytes --where 'status=200'
  heyday top sales.csv --key product --scope shop --time date --since 30d --exact
  heyday top sales.csv --key country --weight 'quantity*price' --time date --every 1mo
  heyday top sales.csv --key product --user customer --by users
  heyday top events.jsonl --key video.id --time ts --half-life 10m
  heyday top --follow /var/log/nginx/access.log --key ip --window 5m
  heyday top posts.jsonl --text text --terms hashtags --user user_id --per-user 3";

const RISING_EXAMPLES: &str = "\
Examples:
  heyday rising access.log --key path
  heyday rising titles.csv --text title --time created --window 1d --every 1d
  heyday rising posts.jsonl --text text --time created_at --scope lang --user user_id --per-user 3";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  heyday explain access.log access.log.1
  heyday explain access.log --window 15m --where 'status>=500'
  heyday explain access.log --since 2026-03-15T14:00 --until 2026-03-15T15:30 --weight bytes
  heyday explain auth.log --regex 'Failed password for .* from (?<ip>\\S+)'";

const RECOUNT_EXAMPLES: &str = "\
Examples:
  heyday recount --archive archive --day yesterday --output csv > payouts.csv
  heyday recount --archive s3://bucket/heyday --since 2026-03-01 --until 2026-04-01 --once-per-user
  heyday recount --archive archive --hour 2026-03-01T14 --output csv --scope region";

const REPLAY_EXAMPLES: &str = "\
Examples:
  heyday replay --archive archive --data heyday-data
  heyday replay --archive archive --stream posts --since 2026-02-01 --until 2026-03-02 --score ratio
  heyday replay --archive archive --day 2026-03-01 --config stricter.toml --rejudge";

#[derive(Args)]
pub struct RisingFlags {
    #[command(flatten)]
    pub list: ListFlags,

    /// What to order by: how far an item is above its baseline right now, the surprise of a Poisson count, the count
    /// over the week's mean, the count or its logarithm times velocity, or a burst detector
    #[arg(long, value_name = "FORMULA", default_value = "hot", value_parser = one_of(Formula::NAMES), help_heading = "Counting")]
    pub score: Formula,

    /// With --user, how many different ones an item needs
    #[arg(long, value_name = "N", default_value = "3", requires = "user", help_heading = "Counting")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=heyday_trend::MAX_MIN_USERS as i64))]
    pub min_users: u8,

    /// Mark these words and phrases as held; * stands for any characters and ? for one
    #[arg(long, value_name = "WORD,...", value_delimiter = ',', help_heading = "Counting")]
    pub deny: Vec<String>,

    /// Whether to mark English swear words and slurs as held [default: true with --text]
    #[arg(long, value_name = "BOOL", help_heading = "Counting")]
    pub crude_words: Option<bool>,

    /// List only the first row of each story
    #[arg(long, requires = "text", help_heading = "Counting")]
    pub stories: bool,

    /// Join stories across languages with this model: `multilingual`, a name on Hugging Face, or a folder
    #[arg(long, value_name = "MODEL", requires = "text", help_heading = "Counting")]
    pub embeddings: Option<String>,
}

#[derive(Args)]
pub struct TopFlags {
    /// Keep reading, on the wall clock and across log rotation; rows without a time take their arrival's.
    /// In a pipe it prints each --every, by default 5s
    #[arg(long, conflicts_with_all = ["exact", "algorithm"])]
    pub follow: bool,

    #[command(flatten)]
    pub list: ListFlags,

    /// Rank by a count in which each event's weight halves in this time
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Time")]
    pub half_life: Option<u64>,

    /// What to rank by
    #[arg(
        long,
        value_name = "MEASURE",
        default_value = "count",
        requires_if("users", "user"),
        help_heading = "Counting"
    )]
    pub by: Measure,

    /// List only the keys that start with this text; totals are still of all keys
    #[arg(long, value_name = "TEXT", conflicts_with = "follow", help_heading = "Counting")]
    pub prefix: Option<String>,

    /// Make every list exact in the same memory, by a second read or through temporary files
    #[arg(long, help_heading = "Counting")]
    pub exact: bool,

    /// Count with a classic sketch of the same size instead, to compare; its bounds are still true
    #[arg(long, value_name = "NAME", value_parser = one_of(ALGORITHMS), help_heading = "Counting")]
    #[arg(conflicts_with_all = ["window", "every", "half_life", "scope", "exact"])]
    pub algorithm: Option<Algorithm>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    /// The sum of the rows' weights
    Count,
    /// The number of different values of --user, which is always exact
    Users,
}

fn weight(text: &str) -> Result<(Field, Option<Field>), String> {
    match text.split_once('*') {
        Some((_, more)) if more.contains('*') => Err("give one field, or two as in 'Quantity*Price'".into()),
        Some((first, second)) => Ok((first.parse()?, Some(second.parse()?))),
        None => Ok((text.parse()?, None)),
    }
}

/// What every command that makes lists of files has.
#[derive(Args)]
pub struct ListFlags {
    /// The files to read, plain, gzip or zstd; `-` or none for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,

    /// The length of each list
    #[arg(short, value_name = "N", default_value = "10", value_parser = from_one)]
    pub k: NonZeroUsize,

    /// How to print [default: table on a terminal, tsv in a pipe]
    #[arg(long, value_name = "FORMAT")]
    pub output: Option<Output>,

    #[command(flatten)]
    pub input: InputFlags,

    /// One list, for the window that ends with the newest row's bucket, whether or not --where keeps that row
    #[arg(long, value_name = "DURATION", value_parser = length, help_heading = "Time")]
    pub window: Option<Length>,

    /// A list for each window that ends on a multiple of this step, such as 5m, 1d, 1w or 1mo; the window is one
    /// step by default. Days, weeks from Monday, and months are those of --timezone
    #[arg(long, value_name = "DURATION", value_parser = length, help_heading = "Time")]
    pub every: Option<Length>,

    /// Count a user at most this often for each item and clock hour
    #[arg(long, value_name = "N", requires = "user", help_heading = "Counting")]
    pub per_user: Option<NonZeroU16>,

    /// Words, phrases and hashtags of --text that are never terms
    #[arg(
        long,
        value_name = "WORD,...",
        value_delimiter = ',',
        requires = "text",
        conflicts_with = "key",
        help_heading = "Counting"
    )]
    pub stop_words: Vec<String>,

    /// Join keys and scopes that differ in case, width, normal form or surrounding spaces, and show the most common
    /// spelling
    #[arg(long, help_heading = "Counting")]
    pub fold: bool,

    /// A cap on the whole process's resident memory, from 16MB
    #[arg(long, value_name = "SIZE", default_value = "100MB", help_heading = "Counting")]
    pub memory: bytesize::ByteSize,

    /// The most threads to count on [default: all cores, as far as --memory allows]
    #[arg(long, value_name = "N", value_parser = from_one, help_heading = "Counting")]
    pub threads: Option<NonZeroUsize>,
}

/// What `explain` and `explore` read.
#[derive(Args)]
pub struct ExploredFlags {
    /// The files to read, plain, gzip or zstd; `-` or none for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,

    /// A field to look at. Repeat it for several [default: up to 24, without times, measures and ids]
    #[arg(long, value_name = "FIELD", help_heading = "Input")]
    pub dimension: Vec<Field>,

    #[command(flatten)]
    pub rows: RowFlags,
}

/// What to read from each row.
#[derive(Args, Clone)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// What to count: a column name, a dotted JSON path, or a field number from 1. Repeat it for a composite
    /// key. `ip/24` groups addresses by network, and `path/2` paths by their first two parts [default: the whole line]
    #[arg(long, value_name = "FIELD")]
    pub key: Vec<Field>,

    /// Instead of a key, count the terms of this field's text, each once for a row
    #[arg(long, value_name = "FIELD", conflicts_with = "key")]
    pub text: Option<Field>,

    /// The kinds of term, with commas between them [default: all but links; for `send`, all]
    #[arg(long, value_name = "KINDS", value_delimiter = ',', requires = "text", conflicts_with = "key")]
    terms: Vec<Term>,

    /// The field with a label to show beside each key, such as a product's title; the latest wins
    #[arg(long, value_name = "FIELD", conflicts_with = "text")]
    pub name: Option<Field>,

    /// The field that says who sent each row; a row without one counts too
    #[arg(long, value_name = "FIELD")]
    pub user: Option<Field>,

    /// The field whose values each get a list of their own
    #[arg(long, value_name = "FIELD")]
    pub scope: Option<Field>,

    #[command(flatten)]
    pub rows: RowFlags,
}

/// How to read rows, and which of them to keep.
#[derive(Args, Clone)]
#[command(next_help_heading = "Input")]
pub struct RowFlags {
    /// The field with each row's weight, which may be negative or decimal; 'A*B' multiplies two fields
    #[arg(long, value_name = "FIELD", value_parser = weight)]
    pub weight: Option<(Field, Option<Field>)>,

    /// Keep only rows where FIELD=VALUE; also !=, <, <=, >, >=, ~REGEX and !~REGEX. A network, as in
    /// ip=203.0.113.0/24, equals every address in it. When repeated, all must hold
    #[arg(long = "where", value_name = "CONDITION")]
    pub filters: Vec<Filter>,

    /// The input's format [default: from the file's name or first lines]
    #[arg(long, value_parser = one_of(FORMATS))]
    pub format: Option<Format>,

    /// The log's own nginx log_format or Apache LogFormat, as it is in the server's configuration
    #[arg(long, value_name = "FORMAT", conflicts_with_all = ["format", "separator"], value_parser = shared::<LogFormat>)]
    pub log_format: Option<Arc<LogFormat>>,

    /// Keep only the lines that match this regular expression; its named groups, as in (?<ip>\S+), are fields
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true, value_parser = shared::<LinePattern>)]
    pub regex: Option<Arc<LinePattern>>,

    /// A database in MaxMind's format, for the fields ip/country, ip/asn and ip/owner. Repeat it for several
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub geoip: Vec<PathBuf>,

    /// The input's encoding, such as windows-1252 or shift_jis [default: UTF-8, or that of a byte-order mark]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,

    /// A table's separator: one character, or `tab` [default: whichever of , tab ; | fits]
    #[arg(long, value_name = "CHARACTER", value_parser = separator)]
    pub separator: Option<u8>,

    /// A table's first row is data
    #[arg(long)]
    pub no_header: bool,

    /// A quote in a table is an ordinary character
    #[arg(long)]
    pub no_quotes: bool,

    /// Fail on a row that cannot be used, instead of skipping it
    #[arg(long)]
    pub strict: bool,

    /// The field with each row's time; a log in a known format needs none
    #[arg(long, value_name = "FIELD", help_heading = "Time")]
    pub time: Option<Field>,

    /// Keep only rows from this time, or this long ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Time")]
    pub since: Option<String>,

    /// Keep only rows before this time, or this long ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Time")]
    pub until: Option<String>,

    /// How times are written: a strptime pattern such as '%d/%m/%Y %H:%M', `epoch`, or `spreadsheet` for day numbers
    /// [default: epoch numbers, RFC 3339 or a common spelling]
    #[arg(long, value_name = "PATTERN", help_heading = "Time")]
    pub time_format: Option<String>,

    /// The zone of times that give none, and where days, weeks and months begin: a name such as Europe/Paris,
    /// an offset, or `local`
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = zone, help_heading = "Time")]
    #[arg(allow_hyphen_values = true)]
    pub timezone: TimeZone,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Term {
    Hashtags,
    Words,
    Phrases,
    Links,
}

impl InputFlags {
    /// Unless there is no text.
    pub fn kinds(&self) -> Option<Kinds> {
        self.text.as_ref().map(|_| self.chosen_kinds().unwrap_or(Kinds::USUAL))
    }

    /// Those that `--terms` names, if it is given.
    pub fn chosen_kinds(&self) -> Option<Kinds> {
        let kinds = [Term::Hashtags, Term::Words, Term::Phrases, Term::Links];
        let [hashtags, words, phrases, links] = kinds.map(|kind| self.terms.contains(&kind));
        (!self.terms.is_empty()).then_some(Kinds { hashtags, words, phrases, links })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    Tsv,
    Csv,
    Json,
}

impl Output {
    /// The default: a table for people, and TSV for a pipe.
    pub fn for_stdout() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Tsv }
    }
}

const FORMATS: &[(&str, Format)] = &[
    ("lines", Format::Lines),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("jsonl", Format::JsonLines),
    ("json", Format::Json),
    ("access-log", Format::AccessLog),
    ("w3c", Format::W3c),
    ("alb", Format::Alb),
    ("haproxy", Format::Haproxy),
    ("syslog", Format::Syslog),
    ("logfmt", Format::Logfmt),
    ("parquet", Format::Parquet),
];

const ALGORITHMS: &[(&str, Algorithm)] = &[
    ("count-min", Algorithm::CountMin),
    ("space-saving", Algorithm::SpaceSaving),
    ("lossy-counting", Algorithm::LossyCounting),
];

/// Names for an enum of a crate that does not know clap.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name))
        .map(|chosen| choices.iter().find(|(name, _)| *name == chosen).expect("clap checked the name").1)
}

fn shared<T: FromStr<Err = String>>(text: &str) -> Result<Arc<T>, String> {
    text.parse().map(Arc::new)
}

pub fn from_one(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1")
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a WHATWG label, such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
}

pub fn zone(text: &str) -> Result<TimeZone, jiff::Error> {
    match text {
        "local" => TimeZone::try_system(),
        _ => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text),
    }
}

pub fn write_man_page(name: Option<&str>, out: &mut Vec<u8>) -> Result<()> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let command = match name {
        Some(name) => root.find_subcommand(name).with_context(|| format!("there is no command `{name}`"))?,
        None => &root,
    };
    let source = concat!("heyday ", env!("CARGO_PKG_VERSION"));
    Ok(clap_mangen::Man::new(command.clone()).source(source).render(out)?)
}
