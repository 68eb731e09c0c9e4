//! The stores that servers share with each other and with `heyday api`, as traits. `heyday-connect` implements them
//! for Redis, PostgreSQL and Cassandra. Each is called through a circuit breaker.

mod breaker;
mod command_log;
mod listing;

pub(crate) use self::breaker::{BRIEFLY, Guarded, PATIENTLY};
pub(crate) use self::command_log::SharedLog;
pub use self::command_log::{CommandCursor, CommandLog, CommandPage};
pub(crate) use self::listing::{CANDIDATES, WINDOWS, top_name, trends_name};
pub use self::listing::{ListName, Listed, Listing};

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use heyday_db::{Edition, ExactTables};
use heyday_trend::Profile;

use crate::stores::breaker::Breaker;

#[async_trait]
pub trait ProfileStore: Send + Sync {
    async fn get(&self, user: &str) -> Result<Option<Profile>>;
    /// `None` deletes it.
    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()>;
}

/// Picks one of several replicas to send an episode's alert.
#[async_trait]
pub trait AlertClaims: Send + Sync {
    /// For each item, whether its episode is this folder's: the first to name it has it, until nobody has for
    /// `quiet_seconds`.
    async fn claim(&self, rule: &str, items: &[u64], folder: &str, quiet_seconds: i64) -> Result<Vec<bool>>;
}

pub enum Fetched {
    Missing,
    Unchanged,
    /// With a tag that changes whenever it does.
    New(u64, Listing),
}

/// The newest of each list.
#[async_trait]
pub trait Lists: Send + Sync {
    /// It is passed over if a newer one is there.
    async fn put(&self, name: &ListName, list: &Listing) -> Result<()>;
    async fn get(&self, name: &ListName, known_tag: Option<u64>) -> Result<Fetched>;
    /// The reply of `/v1/trends/available`, for those who read the store itself.
    async fn put_places(&self, _stream: &str, _json: &[u8]) -> Result<()> {
        Ok(())
    }
    /// A store whose lists expire within minutes need not.
    async fn forget_stream(&self, _stream: &str) -> Result<()> {
        Ok(())
    }
}

/// Each place's trends at the end of each minute.
#[async_trait]
pub trait Snapshots: Send + Sync {
    /// With whether the stream's items are terms of text.
    async fn last_minute(&self, stream: &str) -> Result<Option<(i64, bool)>>;
    /// All of a minute or none of it. It replaces only one of a lower edition.
    async fn put(&self, stream: &str, minute: i64, edition: Edition, places: &[(u64, Listing)])
    -> Result<()>;
    /// In order and with their editions, the minutes from `oldest` on that may be replaced now. Each time that one is,
    /// it waits longer, so that a trickle of late events costs little.
    async fn due_for_review(&self, stream: &str, oldest: i64) -> Result<Vec<(i64, Edition)>>;
    /// The first that ends at or after a time, unless that is over an hour later.
    async fn at(&self, stream: &str, woeid: u64, time: i64) -> Result<Option<Listing>>;
    /// The last snapshot of each step that lists the term, with its end.
    async fn series(
        &self,
        stream: &str,
        woeid: u64,
        term: &str,
        times: Range<i64>,
        step: i64,
    ) -> Result<Vec<(i64, Listed)>>;
    async fn forget_stream(&self, stream: &str) -> Result<()>;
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

pub(crate) type ListStore = Guarded<dyn Lists>;

/// The same stores, each behind its circuit breaker.
#[derive(Default)]
pub(crate) struct SharedStores {
    pub redis: Option<ListStore>,
    /// These four are PostgreSQL's.
    pub kept_lists: Option<ListStore>,
    pub snapshots: Option<Guarded<dyn Snapshots>>,
    pub commands: Option<Guarded<dyn CommandLog>>,
    pub alert_claims: Option<Guarded<dyn AlertClaims>>,
    pub profiles: Option<Guarded<dyn ProfileStore>>,
    pub exact: Option<Arc<dyn ExactTables>>,
    pub breakers: Vec<Arc<Breaker>>,
}

impl SharedStores {
    pub fn new(Stores { redis, postgres, profiles, exact }: Stores) -> Self {
        let mut shared = Self { exact, ..Self::default() };
        shared.redis = redis.map(|store| shared.add_breaker("redis").guard(store));
        if let Some(database) = postgres {
            let breaker = shared.add_breaker("postgres");
            shared.kept_lists = Some(breaker.guard(database.lists));
            shared.snapshots = Some(breaker.guard(database.snapshots));
            shared.commands = Some(breaker.guard(database.commands));
            shared.alert_claims = Some(breaker.guard(database.alert_claims));
        }
        shared.profiles = profiles.map(|store| shared.add_breaker("profiles").guard(store));
        shared
    }

    pub async fn forget_stream(&self, stream: &str) -> crate::problem::Result<()> {
        if let Some(commands) = &self.commands {
            commands.call(PATIENTLY, |commands| commands.forget_stream(stream)).await?;
        }
        if let Some(lists) = &self.kept_lists {
            lists.call(PATIENTLY, |lists| lists.forget_stream(stream)).await?;
        }
        if let Some(snapshots) = &self.snapshots {
            snapshots.call(6 * PATIENTLY, |snapshots| snapshots.forget_stream(stream)).await?;
        }
        Ok(())
    }

    fn add_breaker(&mut self, name: &'static str) -> Arc<Breaker> {
        let breaker = Breaker::new(name);
        self.breakers.push(breaker.clone());
        breaker
    }
}
