use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use heyday_db::{
    AlertClaims, CommandLog, Disk, ExactTables, Lists, MetaDb, Pipeline, ProfileStore, Snapshots,
};
use heyday_trend::Rules;
use tokio::sync::{Semaphore, watch};

use crate::breaker::{Breaker, Guarded};
use crate::experiments::shadow::Shadows;
use crate::insight::origin::Origins;
use crate::metrics::Metrics;
use crate::moderation::Following;
use crate::problem::Problem;
use crate::read::ResultCache;
use crate::read::live::LiveLists;
use crate::remote::Remote;
use crate::trends::Published;
use crate::write::Backlog;
use crate::{Config, Counting, Stores};

/// What every request can reach.
pub(crate) struct App {
    pub config: Config,
    pub role: Role,
    pub metrics: Metrics,
    pub backlog: Arc<Backlog>,
    /// They may not take every connection, or nobody could write.
    pub subscribers: Arc<Semaphore>,
    pub live_lists: LiveLists,
    pub is_stopping: watch::Receiver<bool>,
    pub published: Published,
    pub redis: Option<Guarded<dyn Lists>>,
    pub kept_lists: Option<Guarded<dyn Lists>>,
    pub snapshots: Option<Guarded<dyn Snapshots>>,
    pub commands: Option<Guarded<dyn CommandLog>>,
    pub following: Following,
    pub alert_claims: Option<Guarded<dyn AlertClaims>>,
    pub profiles: Option<Guarded<dyn ProfileStore>>,
    pub exact: Option<Arc<dyn ExactTables>>,
    /// For look-ups there, and for whole files.
    pub exact_turns: [Arc<Semaphore>; 2],
    pub breakers: Vec<Arc<Breaker>>,
}

pub(crate) enum Role {
    Serve(Box<Local>),
    Api(Box<Remote>),
}

pub(crate) struct Local {
    pub counting: Arc<Counting>,
    pub disk: Arc<dyn Disk>,
    pub meta_db: Arc<MetaDb>,
    pub origins: Origins,
    pub shadows: Shadows,
    store: OnceLock<Store>,
}

pub(crate) struct Store {
    pub pipeline: Arc<Pipeline>,
    pub results: Arc<ResultCache>,
}

impl Local {
    pub fn new(counting: Counting, disk: Arc<dyn Disk>) -> Self {
        let meta_db = Arc::new(MetaDb::new(disk.clone()));
        Self {
            counting: Arc::new(counting),
            disk,
            meta_db,
            origins: Origins::default(),
            shadows: Shadows::new(4),
            store: OnceLock::new(),
        }
    }

    pub fn become_ready(&self, pipeline: Pipeline) {
        let pipeline = Arc::new(pipeline);
        let results = Arc::new(ResultCache::new(pipeline.clone(), self.disk.clone(), self.counting.clone()));
        self.store.get_or_init(|| Store { pipeline, results });
    }
}

impl App {
    pub fn new(mut config: Config, role: Role, is_stopping: watch::Receiver<bool>) -> Self {
        let Stores { redis, postgres, profiles, exact } = std::mem::take(&mut config.stores);
        let [for_redis, for_postgres, for_profiles] = ["redis", "postgres", "profiles"].map(Breaker::new);
        let used = [
            (redis.is_some(), &for_redis),
            (postgres.is_some(), &for_postgres),
            (profiles.is_some(), &for_profiles),
        ];
        Self {
            breakers: used.into_iter().filter(|(is_used, _)| *is_used).map(|(_, it)| it.clone()).collect(),
            redis: redis.map(|store| for_redis.guard(store)),
            kept_lists: postgres.as_ref().map(|database| for_postgres.guard(database.lists.clone())),
            snapshots: postgres.as_ref().map(|database| for_postgres.guard(database.snapshots.clone())),
            alert_claims: postgres.as_ref().map(|database| for_postgres.guard(database.alert_claims.clone())),
            following: Following::new(postgres.is_some()),
            commands: postgres.map(|database| for_postgres.guard(database.commands)),
            profiles: profiles.map(|store| for_profiles.guard(store)),
            backlog: Arc::new(Backlog::new(config.memory_bytes)),
            subscribers: Arc::new(Semaphore::new((config.max_connections * 3).div_ceil(4))),
            live_lists: LiveLists::default(),
            published: Published::new(config.published_bytes()),
            metrics: Metrics::default(),
            exact_turns: [(); 2].map(|()| Arc::new(Semaphore::new(crate::exact::AT_ONCE))),
            exact,
            config,
            role,
            is_stopping,
        }
    }

    pub fn local(&self) -> Result<&Local, Problem> {
        match &self.role {
            Role::Serve(local) => Ok(local),
            Role::Api(_) => Err(Problem::not_published("this route")),
        }
    }

    pub fn store(&self) -> Result<&Store, Problem> {
        let replaying = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the log is still being replayed");
        self.local()?.store.get().ok_or_else(replaying)
    }

    /// A stream's rules, and whether its items are terms of text.
    pub fn rules(&self, stream: &str) -> Result<(Arc<Rules>, bool), Problem> {
        if let Role::Api(remote) = &self.role {
            return Ok((remote.rules(stream), true));
        }
        let counts = &self.store()?.pipeline.counts;
        Ok((counts.moderation(stream)?.rules, counts.nature(stream)?.0))
    }

    pub fn is_deleted(&self, stream: &str, id: &str) -> bool {
        match &self.role {
            Role::Serve(_) => {
                self.store().is_ok_and(|store| store.pipeline.counts.sample_store.is_deleted(stream, id))
            }
            Role::Api(remote) => remote.sample_store.is_deleted(stream, id),
        }
    }

    /// Ends once the server is stopping.
    pub async fn stopping(&self) {
        self.is_stopping.clone().wait_for(|&is_stopping| is_stopping).await.ok();
    }
}
