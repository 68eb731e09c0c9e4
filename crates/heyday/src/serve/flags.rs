//! The settings of `serve`, `worker` and `api`. Each flag is also a variable and a key of the configuration file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{Args, ValueHint};
use heyday_db::Clock;

use crate::cli::one_of;
use crate::connect::{KafkaFlags, StoreFlags};
use crate::exact::{ArchiveFlag, ArchiveFlags, ArchivingFlags};
use crate::feeds::ContactFlag;
use crate::messages::MessageFlags;

#[derive(Args)]
pub struct FolderFlags {
    /// The folder for the log and the history
    #[arg(long, env = "HEYDAY_DATA", value_name = "DIR", default_value = "heyday-data", value_hint = ValueHint::DirPath)]
    pub data: PathBuf,
}

#[derive(Args)]
pub struct ConfigFlag {
    /// A TOML file with any of these settings, and with streams, alerts and experiments
    #[arg(long, env = "HEYDAY_CONFIG", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct ProcessFlags {
    #[command(flatten)]
    config: ConfigFlag,

    /// A cap on the whole process's resident memory, from 128MB
    #[arg(long, env = "HEYDAY_MEMORY", value_name = "SIZE", default_value = "512MB")]
    pub memory: ByteSize,

    /// A tree of places in the form of Twitter's trends/available, in place of the built-in ones
    #[arg(long, env = "HEYDAY_PLACES", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub places: Option<PathBuf>,

    #[command(flatten)]
    pub messages: MessageFlags,
}

#[derive(Args)]
pub struct EventFlags {
    /// What windows end with: the wall clock, or each stream's newest event
    #[arg(long, env = "HEYDAY_CLOCK", default_value = "wall", value_parser = one_of(CLOCKS), display_order = 4)]
    pub clock: Clock,

    /// The bytes of an item, an id or a scope's value
    #[arg(long, env = "HEYDAY_MAX_KEY", value_name = "BYTES", default_value = "1024", value_parser = up_to(65_536), help_heading = "Limits")]
    pub max_key: usize,

    /// How deep an event's JSON may nest
    #[arg(long, env = "HEYDAY_MAX_JSON_DEPTH", value_name = "N", default_value = "64", value_parser = up_to(256), help_heading = "Limits")]
    pub max_json_depth: usize,
}

#[derive(Args)]
pub struct HttpFlags {
    /// The address and port to listen on
    #[arg(long, env = "HEYDAY_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7400", value_parser = address)]
    pub listen: SocketAddr,

    /// The bearer token for lists and metrics [default: only this machine may read, and not through a proxy]
    #[arg(long, env = "HEYDAY_READ_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true, help_heading = "Access")]
    pub read_token: Option<String>,

    /// The bearer token for events [default: anyone may write]
    #[arg(long, env = "HEYDAY_WRITE_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true, help_heading = "Access")]
    pub write_token: Option<String>,

    /// The bearer token for everything [default: anyone may administer a loopback server without tokens]
    #[arg(long, env = "HEYDAY_ADMIN_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true, help_heading = "Access")]
    pub admin_token: Option<String>,

    /// The streams whose lists anyone may read, with commas between them
    #[arg(long, env = "HEYDAY_PUBLIC", value_name = "STREAMS", help_heading = "Access")]
    #[arg(value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub public: Vec<String>,

    /// The origins whose pages may read lists, with commas between them; `*` for any, or `none` [default: none,
    /// but any for public streams]
    #[arg(long, env = "HEYDAY_CORS_ORIGINS", value_name = "ORIGINS", help_heading = "Access")]
    #[arg(value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub cors_origins: Option<Vec<String>>,

    /// How long a connection may be idle or stalled
    #[arg(long, env = "HEYDAY_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = micros, help_heading = "Access")]
    pub timeout: i64,

    /// The shared secret of users' JWTs, for personal lists
    #[arg(long, env = "HEYDAY_JWT_SECRET", value_name = "SECRET")]
    #[arg(hide_env_values = true, help_heading = "Users")]
    pub jwt_secret: Option<String>,

    /// Instead of a secret, their public key in PEM, or a JWKS
    #[arg(long, env = "HEYDAY_JWT_KEY", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Users")]
    pub jwt_key: Option<PathBuf>,

    /// The one algorithm to accept [default: HS256, RS256, ES256 or EdDSA, by the key]
    #[arg(long, env = "HEYDAY_JWT_ALGORITHM", value_name = "NAME", help_heading = "Users")]
    pub jwt_algorithm: Option<String>,

    /// The `aud` that a token must have [default: it must have none]
    #[arg(long, env = "HEYDAY_JWT_AUDIENCE", value_name = "TEXT", help_heading = "Users")]
    pub jwt_audience: Option<String>,

    /// The `iss` that a token must have [default: any]
    #[arg(long, env = "HEYDAY_JWT_ISSUER", value_name = "TEXT", help_heading = "Users")]
    pub jwt_issuer: Option<String>,

    /// Open connections [default: one for each 128KB of --memory]
    #[arg(long, env = "HEYDAY_MAX_CONNECTIONS", value_name = "N", value_parser = up_to(1_000_000), help_heading = "Limits")]
    pub max_connections: Option<usize>,
}

#[derive(Args)]
pub struct ApiFlags {
    #[command(flatten)]
    pub process: ProcessFlags,

    #[command(flatten)]
    pub http: HttpFlags,

    #[command(flatten)]
    pub stores: StoreFlags,

    #[command(flatten)]
    pub place: ArchiveFlag,
}

#[derive(Args)]
pub struct WorkerFlags {
    #[command(flatten)]
    pub process: ProcessFlags,

    /// The address and port to serve /metrics and /healthz on [default: none]
    #[arg(long, env = "HEYDAY_METRICS_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub events: EventFlags,

    #[command(flatten)]
    pub kafka: KafkaFlags,

    /// The topic to write summaries to; `{topic}` stands for the one that is read
    #[arg(long, env = "HEYDAY_KAFKA_SUMMARIES", value_name = "TOPIC")]
    #[arg(default_value = "{topic}.summaries", help_heading = "Kafka")]
    pub kafka_summaries: String,

    /// Be the second stage: read the summaries, cut them to a budget, and write them to SUMMARIES.merged
    #[arg(long, env = "HEYDAY_MERGE", value_parser = BoolishValueParser::new(), help_heading = "Kafka")]
    pub merge: bool,

    /// That budget: how many counts all mergers together write at a time, for each five seconds of events
    #[arg(
        long,
        env = "HEYDAY_MERGE_ROWS",
        value_name = "N",
        default_value = "150000",
        help_heading = "Kafka"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(64..=10_000_000))]
    pub merge_rows: u32,

    #[command(flatten)]
    pub archiving: ArchivingFlags,
}

#[derive(Args)]
pub struct StorageFlags {
    /// How far back `at=` reaches
    #[arg(long, env = "HEYDAY_HISTORY", value_name = "DURATION", default_value = "90d", value_parser = micros, help_heading = "Storage")]
    pub history: i64,

    /// How far back it reaches by the minute, rather than by the hour
    #[arg(long, env = "HEYDAY_MINUTE_HISTORY", value_name = "DURATION", default_value = "24h", value_parser = micros, help_heading = "Storage")]
    pub minute_history: i64,

    /// Past this size the oldest history goes early; what live windows need always stays
    #[arg(long, env = "HEYDAY_HISTORY_SIZE", value_name = "SIZE")]
    #[arg(default_value = "16GB", help_heading = "Storage")]
    pub history_size: ByteSize,

    /// How long the log keeps events, and so how far back filters and bans reach [default: as long as --history]
    #[arg(long, env = "HEYDAY_LOG_RETENTION", value_name = "DURATION", value_parser = micros, help_heading = "Storage")]
    pub log_retention: Option<i64>,

    /// A cap on the log, which then keeps less
    #[arg(long, env = "HEYDAY_LOG_SIZE", value_name = "SIZE")]
    #[arg(default_value = "4GB", help_heading = "Storage")]
    pub log_size: ByteSize,

    /// The longest time between checkpoints
    #[arg(long, env = "HEYDAY_CHECKPOINT_EVERY", value_name = "DURATION", default_value = "30s", value_parser = micros, help_heading = "Storage")]
    pub checkpoint_every: i64,

    /// Scopes in a stream, beside countries
    #[arg(long, env = "HEYDAY_MAX_SCOPES", value_name = "N", default_value = "2000", value_parser = up_to(100_000), help_heading = "Limits")]
    pub max_scopes: usize,

    /// Streams, with `events` and `posts`
    #[arg(long, env = "HEYDAY_MAX_STREAMS", value_name = "N", default_value = "64", value_parser = up_to(10_000), help_heading = "Limits")]
    pub max_streams: usize,

    /// Idempotency keys to hold for their hour [default: 1000000, or one for each 512 bytes of --memory if fewer]
    #[arg(long, env = "HEYDAY_MAX_IDEMPOTENCY_KEYS", value_name = "N", value_parser = up_to(1 << 30), help_heading = "Limits")]
    pub max_idempotency_keys: Option<usize>,
}

#[derive(Args)]
pub struct ServeFlags {
    /// Show generated traffic, in a temporary folder; no feed, data, archive, broker, store or alert that is
    /// configured is touched
    #[arg(long, env = "HEYDAY_DEMO", value_parser = BoolishValueParser::new())]
    pub demo: bool,

    /// Count a live feed, in the stream of its name: `bluesky`, `wikipedia` or `mastodon=URL`. Each takes `=URL` for
    /// another address. Repeat it for several
    #[arg(
        long,
        env = "HEYDAY_FROM",
        value_name = "FEED",
        value_delimiter = ',',
        help_heading = "Live feeds"
    )]
    pub from: Vec<String>,

    /// The stream to count that feed in instead
    #[arg(long, env = "HEYDAY_STREAM", value_name = "NAME", help_heading = "Live feeds")]
    pub stream: Option<String>,

    #[command(flatten)]
    pub contact: ContactFlag,

    #[command(flatten)]
    pub process: ProcessFlags,

    #[command(flatten)]
    pub folder: FolderFlags,

    #[command(flatten)]
    pub http: HttpFlags,

    /// Listen beyond loopback, or take writes through a proxy, even without a write token
    #[arg(long, env = "HEYDAY_ALLOW_ANONYMOUS_WRITES", value_parser = BoolishValueParser::new(), help_heading = "Access")]
    pub allow_anonymous_writes: bool,

    #[command(flatten)]
    pub storage: StorageFlags,

    /// A request's body, unpacked [default: 16MB, or a sixteenth of --memory if that is less]
    #[arg(long, env = "HEYDAY_MAX_BODY", value_name = "SIZE", help_heading = "Limits")]
    pub max_body: Option<ByteSize>,

    /// Join stories across languages with this model: `multilingual`, a name on Hugging Face, or a folder
    #[arg(long, env = "HEYDAY_EMBEDDINGS", value_name = "MODEL", help_heading = None)]
    pub embeddings: Option<String>,

    #[command(flatten)]
    pub archive: ArchiveFlags,

    #[command(flatten)]
    pub events: EventFlags,

    #[command(flatten)]
    pub kafka: KafkaFlags,

    #[command(flatten)]
    pub stores: StoreFlags,
}

const CLOCKS: &[(&str, Clock)] = &[("wall", Clock::Wall), ("event", Clock::Event)];

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn micros(text: &str) -> Result<i64, String> {
    match heyday_input::seconds(text)? {
        seconds @ ..=3_155_760_000 => Ok(seconds as i64 * heyday_core::MICROS_PER_SECOND),
        _ => Err("the limit is 100 years".into()),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("give an address and a port, such as 127.0.0.1:7400")
}
