//! What the binary hands a process at its start. Everything here has been checked, and none of it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use heyday_core::link_stream;
use heyday_db::{ArchivedEvents, BackgroundTask, Db, Feed, Settings};
use heyday_input::{Places, Schema};
use heyday_text::{Embedder, fold, link};
use heyday_trend::Formula;
use prometheus_client::registry::Registry;
use xxhash_rust::xxh3::xxh3_64;

use crate::alerts::AlertRule;
use crate::jwt::Verifier;
use crate::problem::{Problem, Result};
use crate::stores::Stores;

/// What `serve` and `api` both have.
pub struct Config {
    pub listen: SocketAddr,
    pub memory_bytes: usize,
    /// The streams that are configured, and the schema of any other.
    pub schemas: BTreeMap<String, Schema>,
    pub default_schema: Schema,
    pub places: Arc<Places>,
    pub tokens: Tokens,
    pub allows_anonymous_writes: bool,
    /// Without it, there are no personal lists.
    pub verifier: Option<Verifier>,
    /// The streams whose lists anybody may read.
    pub public: BTreeSet<String>,
    /// For each stream, the fields that anybody may rank and filter by if it is public.
    pub public_dimensions: BTreeMap<String, BTreeSet<String>>,
    /// The origins whose pages may read, or `*`. Without them, any page may read what is public, and none anything
    /// else.
    pub cors_origins: Option<Vec<String>>,
    /// The stream that Mastodon's API is of, since its clients cannot name one.
    pub mastodon_stream: String,
    /// For a stream that a service feeds, the address of that service's page for a hashtag, without the tag.
    pub hashtag_pages: BTreeMap<String, String>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    pub timeout: Duration,
    pub stores: Stores,
}

pub struct Tokens {
    pub read: Option<String>,
    pub write: Option<String>,
    pub admin: Option<String>,
}

/// Registers metrics that are kept elsewhere.
pub type MoreMetrics = Box<dyn Fn(&mut Registry) + Send + Sync>;

/// Sends generated traffic to the server's address until the flag is set.
pub type Demo = Box<dyn Fn(SocketAddr, &AtomicBool) -> anyhow::Result<()> + Send + Sync>;

/// How far the files of `heyday explore` have been loaded.
#[derive(Clone, Default)]
pub struct Loading {
    /// From 0 to 1, if their size is known.
    pub share: Option<f64>,
    pub events: u64,
    pub times: Option<Range<i64>>,
    pub is_done: bool,
}

/// The files of `heyday explore`, which are all that its server has.
pub trait Files: Send + Sync {
    fn names(&self) -> Vec<String>;
    /// Writes their rows to the stream `events`, and returns once the flag is set.
    fn load(&self, db: &Db, address: SocketAddr, is_over: &AtomicBool) -> anyhow::Result<()>;
    fn loading(&self) -> Loading;
}

/// What only `serve` has.
pub struct Counting {
    pub data: PathBuf,
    pub settings: Arc<Settings>,
    pub feeds: Vec<Arc<dyn Feed>>,
    pub tasks: Vec<Arc<dyn BackgroundTask>>,
    pub archive: Option<Arc<dyn ArchivedEvents>>,
    pub metrics: Vec<MoreMetrics>,
    pub embedder: Option<Arc<dyn Embedder>>,
    pub experiments: Vec<Experiment>,
    pub alerts: Vec<Arc<AlertRule>>,
    pub demo: Option<Demo>,
    pub files: Option<Arc<dyn Files>>,
}

impl Config {
    pub fn schema(&self, stream: &str) -> &Schema {
        self.schemas.get(link_stream::owner(stream)).unwrap_or(&self.default_schema)
    }

    pub(crate) fn is_public(&self, stream: &str) -> bool {
        self.public.contains(link_stream::owner(stream))
    }

    /// The fields that anybody may rank and filter a public stream by, if there are any.
    pub(crate) fn public_dimensions_of(&self, stream: &str) -> Option<&BTreeSet<String>> {
        self.public_dimensions.get(link_stream::owner(stream)).filter(|names| !names.is_empty())
    }

    /// The key that a stream counts an item or a term under.
    pub(crate) fn key_of(&self, stream: &str, is_text: bool, item: &str) -> String {
        match link::key(item) {
            Some(key) if link_stream::is(stream) => key,
            _ if is_text => fold(item),
            _ => self.schema(stream).key_of(item),
        }
    }

    /// For lists that were computed elsewhere.
    pub(crate) fn external_list_bytes(&self) -> usize {
        self.memory_bytes / 16
    }
}

impl Counting {
    pub(crate) fn experiment(&self, name: &str) -> Result<&Experiment> {
        let why =
            || format!("there is no experiment `{name}`; the configuration's `experiments` declare them");
        self.experiments.iter().find(|it| it.name == name).ok_or_else(|| Problem::not_found(why()))
    }

    pub(crate) fn feed(&self, stream: &str) -> Option<&dyn Feed> {
        self.feeds.iter().map(|feed| &**feed).find(|feed| feed.stream() == link_stream::owner(stream))
    }

    /// The feeds that are their streams' only sources.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<dyn Feed>> {
        self.feeds.iter().filter(|feed| feed.status().is_none())
    }
}

/// Other scores, which are tried on users.
pub struct Experiment {
    pub name: String,
    /// In order of their names.
    pub variants: Vec<(String, Formula)>,
}

impl Experiment {
    /// With other variants it is another experiment, since users change sides.
    pub(crate) fn id(&self) -> u64 {
        let variants = self.variants.iter().map(|(name, formula)| format!(" {name}={}", formula.name()));
        xxh3_64(format!("{}{}", self.name, String::from_iter(variants)).as_bytes())
    }

    pub(crate) fn variant_of(&self, user: &str) -> usize {
        heyday_trend::variant_of(&self.name, user, self.variants.len())
    }
}

pub const EVENTS: &str = "events";

/// A name is safe in a URL, a file name and a metric's label.
pub fn check_stream_name(name: &str) -> Result<(), String> {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_safe) && !name.starts_with('.') {
        return Ok(());
    }
    Err("a stream's name is 1 to 64 ASCII letters, digits, `_`, `-` and inner dots".into())
}
