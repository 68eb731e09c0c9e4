//! Publishing lists for `heyday api`, and for whatever else reads Redis.

mod publisher;
mod snapshots;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::app::App;
use crate::backend::local::ResultCache;
use crate::tasks::publish::publisher::{Part, Publisher, Target};
use crate::tasks::supervisor;

/// Starts a thread for each job that the stores call for. They end with the process.
pub(crate) fn start_publishing(app: &Arc<App>, results: &Arc<ResultCache>) -> std::io::Result<()> {
    let mut targets = Vec::new();
    if app.stores.redis.is_some() {
        targets.extend([Part::Overall, Part::Scopes].map(Target::Redis));
    }
    if app.stores.snapshots.is_some() {
        targets.extend([Target::Postgres(Part::Overall), Target::Postgres(Part::Scopes), Target::Snapshots]);
    }
    for target in targets {
        let app = app.clone();
        let results = results.clone();
        let runtime = Handle::current();
        std::thread::Builder::new().name("publish".into()).spawn(move || {
            let evaluator = &results.evaluator;
            let mut publisher = Publisher { app: &app, evaluator, runtime, target, starts: BTreeMap::new() };
            supervisor::run("publishing", &app.metrics.task_restarts, || publish(&mut publisher));
        })?;
    }
    Ok(())
}

fn publish(publisher: &mut Publisher<'_>) {
    let stores = &publisher.app.stores;
    let (store, part, seconds) = match publisher.target {
        Target::Redis(part) => (&stores.redis, part, if part == Part::Overall { 1 } else { 5 }),
        Target::Postgres(part) => (&stores.kept_lists, part, if part == Part::Overall { 10 } else { 60 }),
        Target::Snapshots => return snapshots::run(publisher),
    };
    publisher.run(store.as_ref().expect("the target was chosen by it"), part, Duration::from_secs(seconds));
}
