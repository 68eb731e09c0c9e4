//! Kafka. A [`Source`] is read by a [`KafkaFeed`] into a server, or by a [`Worker`] into a topic of summaries.

mod avro;
mod bans;
mod chunks;
mod client;
mod feed;
mod gather;
mod inbox;
mod marks;
mod offsets;
mod outlet;
mod registry;
mod status;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use heyday_input::{Kind, Schema};
use heyday_store::rest;

pub use self::avro::Avro;
pub use self::chunks::Chunks;
pub use self::client::Cluster;
pub use self::feed::KafkaFeed;
pub use self::outlet::Outlet;
pub use self::status::Metrics;
pub use self::worker::Worker;

/// For any one request to a broker.
const PATIENCE: Duration = Duration::from_secs(10);

/// One topic, and how its records count in one stream.
pub struct Source {
    pub cluster: Cluster,
    pub group: String,
    pub topic: String,
    pub dead_letters: String,
    pub stream: String,
    pub kind: Kind,
    pub schema: Schema,
    pub avro: Option<Arc<Avro>>,
    /// How far back a new consumer starts; `None` for the beginning.
    pub reach_micros: Option<i64>,
    pub skips_gaps: bool,
    /// Its share of the process's memory.
    pub memory_bytes: usize,
}

/// Trying again cannot help, or would lose events.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fatal(String);

/// Tries until it works, the error is [`Fatal`] or the process stops, and warns now and then.
fn persist<T>(
    doing: &str,
    is_over: &AtomicBool,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let mut warned: Option<Instant> = None;
    loop {
        match attempt() {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.is::<Fatal>() => return Err(error),
            Err(_) if warned.is_some_and(|time| time.elapsed() < PATIENCE) => {}
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot {doing}; trying again");
                warned = Some(Instant::now());
            }
        }
        if !rest(Duration::from_millis(500), is_over) {
            return Ok(None);
        }
    }
}
