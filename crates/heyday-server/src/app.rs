use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use heyday_store::{Disk, Error, Pipeline, Profiles};
use tokio::sync::{Semaphore, watch};

use crate::Config;
use crate::metrics::Metrics;
use crate::problem::Problem;
use crate::read::Answers;
use crate::trends::Published;
use crate::write::Backlog;

/// What every request can reach.
pub(crate) struct App {
    pub config: Config,
    pub disk: Arc<dyn Disk>,
    pub metrics: Metrics,
    pub backlog: Arc<Backlog>,
    /// They may not take every connection, or nobody could write.
    pub subscribers: Arc<Semaphore>,
    pub is_stopping: watch::Receiver<bool>,
    pub profiles: Option<Arc<Profiles>>,
    pub published: Published,
    store: OnceLock<Store>,
}

pub(crate) struct Store {
    pub pipeline: Arc<Pipeline>,
    pub answers: Arc<Answers>,
}

impl App {
    pub fn new(
        config: Config,
        disk: Arc<dyn Disk>,
        is_stopping: watch::Receiver<bool>,
    ) -> Result<Self, Error> {
        Ok(Self {
            backlog: Arc::new(Backlog::new(config.store.backlog_bytes())),
            subscribers: Arc::new(Semaphore::new((config.max_connections * 3).div_ceil(4))),
            profiles: config.verifier.as_ref().map(|_| Profiles::open(&*disk).map(Arc::new)).transpose()?,
            published: Published::new(config.store.published_bytes()),
            metrics: Metrics::default(),
            store: OnceLock::new(),
            config,
            disk,
            is_stopping,
        })
    }

    pub fn become_ready(&self, pipeline: Pipeline) {
        let pipeline = Arc::new(pipeline);
        let answers = Arc::new(Answers::new(pipeline.clone(), self.disk.clone(), self.config.store.clone()));
        self.store.get_or_init(|| Store { pipeline, answers });
    }

    pub fn store(&self) -> Result<&Store, Problem> {
        self.store
            .get()
            .ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the log is still being replayed"))
    }

    /// Ends once the server is stopping.
    pub async fn stopping(&self) {
        self.is_stopping.clone().wait_for(|&is_stopping| is_stopping).await.ok();
    }
}
