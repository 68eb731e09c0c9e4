//! Kafka and the shared stores, where the build has them.

#[cfg(not(feature = "connect"))]
mod absent;
mod flags;
#[cfg(feature = "connect")]
mod wiring;

use anyhow::{Error, Result, anyhow};

#[cfg(not(feature = "connect"))]
pub use self::absent::{feeds, stores, workers};
pub use self::flags::{ClusterFlags, KafkaFlags, StoreFlags};
#[cfg(feature = "connect")]
pub use self::wiring::{check_topic, cluster, feeds, stores, workers};

type Feeds = (Vec<std::sync::Arc<dyn heyday_db::Feed>>, heyday_server::MoreMetrics);

pub fn absent(what: &str) -> Error {
    anyhow!("`{what}` is not in this build; make one with `cargo build --release --features full`")
}

pub fn need(what: &str) -> Result<()> {
    if cfg!(feature = "connect") { Ok(()) } else { Err(absent(what)) }
}
