use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use heyday_input::{Places, Schema};
use heyday_store::Settings;

use crate::Verifier;

/// Everything here has been checked.
pub struct Config {
    pub listen: SocketAddr,
    pub data: PathBuf,
    pub store: Arc<Settings>,
    /// The streams that are configured, and the schema of any other.
    pub schemas: BTreeMap<String, Schema>,
    pub default_schema: Schema,
    pub places: Arc<Places>,
    pub tokens: Tokens,
    /// Without it, there are no personal lists.
    pub verifier: Option<Verifier>,
    /// The origins whose pages may read, or `*`.
    pub cors_origins: Vec<String>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    pub timeout: Duration,
}

pub struct Tokens {
    pub read: Option<String>,
    pub write: Option<String>,
    pub admin: Option<String>,
}

impl Config {
    pub(crate) fn schema(&self, stream: &str) -> &Schema {
        self.schemas.get(stream).unwrap_or(&self.default_schema)
    }
}
