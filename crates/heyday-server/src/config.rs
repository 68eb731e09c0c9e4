use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use heyday_db::{
    AlertClaims, BackgroundTask, CommandLog, ExactTables, Feed, Lists, ProfileStore, Settings, Snapshots,
};
use heyday_input::{Places, Schema};
use heyday_text::Embedder;
use prometheus_client::registry::Registry;

use crate::{AlertRule, Experiment, Verifier};

/// What `serve` and `api` both have. Everything here has been checked.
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
    /// The origins whose pages may read, or `*`. Without them, any page may read what is public, and none anything else.
    pub cors_origins: Option<Vec<String>>,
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

/// What is shared with other processes.
#[derive(Default)]
pub struct Stores {
    pub redis: Option<Arc<dyn Lists>>,
    pub postgres: Option<Database>,
    /// Without it, a server keeps them in its folder.
    pub profiles: Option<Arc<dyn ProfileStore>>,
    pub exact: Option<Arc<dyn ExactTables>>,
}

pub struct Database {
    pub lists: Arc<dyn Lists>,
    pub snapshots: Arc<dyn Snapshots>,
    pub commands: Arc<dyn CommandLog>,
    pub alert_claims: Arc<dyn AlertClaims>,
}

/// Registers metrics that are kept elsewhere.
pub type MoreMetrics = Box<dyn Fn(&mut Registry) + Send + Sync>;

/// Sends generated traffic to the server's address until the flag is set.
pub type Demo = Box<dyn Fn(SocketAddr, &AtomicBool) -> anyhow::Result<()> + Send + Sync>;

/// What only `serve` has.
pub struct Counting {
    pub data: PathBuf,
    pub settings: Arc<Settings>,
    pub feeds: Vec<Arc<dyn Feed>>,
    pub tasks: Vec<Arc<dyn BackgroundTask>>,
    pub metrics: Vec<MoreMetrics>,
    pub embedder: Option<Arc<dyn Embedder>>,
    pub experiments: Vec<Experiment>,
    pub alerts: Vec<Arc<AlertRule>>,
    pub demo: Option<Demo>,
}

impl Config {
    pub fn schema(&self, stream: &str) -> &Schema {
        self.schemas.get(stream).unwrap_or(&self.default_schema)
    }

    /// For lists that were computed elsewhere.
    pub(crate) fn published_bytes(&self) -> usize {
        self.memory_bytes / 16
    }
}

impl Counting {
    pub(crate) fn feed(&self, stream: &str) -> Option<&dyn Feed> {
        self.feeds.iter().map(|feed| &**feed).find(|feed| feed.stream() == stream)
    }
}
