//! The backend of `heyday serve`: a database, the cache of results in front of it, and the server's own tables.

mod evaluator;
mod model_state;
mod result_cache;
mod review_queue;
mod shown_lists;

pub(crate) use self::evaluator::{Evaluated, Evaluator, Reach};
pub(crate) use self::model_state::Learnt;
pub(crate) use self::result_cache::{ResultCache, yield_to_others};
pub(crate) use self::review_queue::{Held, WATCH, hourly_trends, one_row_for_each_campaign};

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use heyday_core::{Scope, link_stream};
use heyday_db::{Action, Db, Disk, LoggedCommand, Moderation, Progress, Record, StreamKind};
use heyday_query::Query;
use heyday_trend::Rules;
use tokio::task::spawn_blocking;

use self::shown_lists::ShownLists;
use crate::backend::Backend;
use crate::backend::result::QueryResult;
use crate::config::Counting;
use crate::meta_db::MetaDb;
use crate::problem::{Problem, Result};
use crate::stores::CommandCursor;

/// A server stores its cursor as the offsets of this source: the next number, and the time.
const SOURCE: &str = "orders";
const NEXT_NUMBER: i32 = 0;
const WRITTEN_AT: i32 = 1;

pub(crate) struct Local {
    pub counting: Arc<Counting>,
    pub disk: Arc<dyn Disk>,
    pub meta_db: Arc<MetaDb>,
    pub shown_lists: ShownLists,
    /// Empty while the log is replayed.
    results: OnceLock<Arc<ResultCache>>,
}

impl Local {
    pub fn new(counting: Counting, disk: Arc<dyn Disk>) -> Self {
        let meta_db = Arc::new(MetaDb::new(disk.clone()));
        Self {
            counting: Arc::new(counting),
            meta_db,
            shown_lists: ShownLists::default(),
            disk,
            results: OnceLock::new(),
        }
    }

    pub fn become_ready(&self, db: Arc<Db>) {
        if let Some(archive) = &self.counting.archive {
            db.set_archive(archive.clone());
        }
        self.results.get_or_init(|| Arc::new(ResultCache::new(db, self.counting.clone())));
    }

    pub fn results(&self) -> Result<&Arc<ResultCache>> {
        self.results.get().ok_or_else(|| Problem::unavailable("the log is still being replayed"))
    }

    pub fn db(&self) -> Result<&Arc<Db>> {
        Ok(self.results()?.db())
    }

    /// It may take minutes.
    pub fn delete_stream(&self, name: &str) -> Result<()> {
        let evaluator = &self.results()?.evaluator;
        // These go first: once the stream is gone, nobody could ask again.
        let names = [name, &link_stream::of(name)];
        for name in names {
            self.shown_lists.forget(name);
            evaluator.model_state.forget(name);
            self.meta_db.forget_stream(name)?;
        }
        evaluator.db.delete_stream(name)?;
        names.into_iter().for_each(|name| evaluator.review_queue.forget_stream(name));
        tracing::info!(stream = name, "a stream was deleted");
        Ok(())
    }
}

fn check_has_links(db: &Db, stream: &str) -> Result<()> {
    let info = db.stream(stream)?;
    let why = match info.kind {
        Some(StreamKind::Events) => "holds plain events, and only posts have links",
        _ if info.has_sums => "is counted by workers, which count no links",
        _ => return Ok(()),
    };
    Err(Problem::not_found(format!("the stream `{stream}` {why}")))
}

#[async_trait]
impl Backend for Local {
    fn check_ready(&self) -> Result<()> {
        self.results()?;
        if self.counting.topics().any(|feed| feed.caught_up_at().is_none()) {
            // Anybody may ask, so the stream is not named.
            return Err(Problem::unavailable("a stream has yet to catch up with Kafka"));
        }
        Ok(())
    }

    async fn answer(&self, query: &Query) -> Result<Arc<QueryResult>> {
        let results = self.results()?;
        if link_stream::is(&query.stream) {
            check_has_links(results.db(), link_stream::owner(&query.stream))?;
        }
        // Making the trend list is what puts a term on hold.
        if query.is_public && results.db().stream(&query.stream)?.is_text() {
            results.get(&query.rising()).await?;
        }
        results.get(query).await
    }

    async fn streams(&self) -> Result<Vec<(String, Option<i64>)>> {
        Ok(self.db()?.streams().into_iter().map(|stream| (stream.name, stream.last_write)).collect())
    }

    fn scopes(&self, stream: &str) -> Result<Vec<Scope>> {
        Ok(self.db()?.scopes(stream))
    }

    fn may_have_scope(&self, stream: &str, scope: &Scope) -> bool {
        self.db().is_ok_and(|db| db.has_scope(stream, scope))
    }

    fn rules(&self, stream: &str) -> Result<(Arc<Rules>, bool)> {
        let db = self.db()?;
        if link_stream::is(stream) {
            check_has_links(db, link_stream::owner(stream))?;
        }
        Ok((db.moderation(stream)?.rules, db.stream(stream)?.is_text()))
    }

    fn is_deleted(&self, stream: &str, post_id: &str) -> bool {
        self.db().is_ok_and(|db| {
            db.is_deleted(stream, post_id) || db.is_deleted(link_stream::owner(stream), post_id)
        })
    }

    fn all_moderation(&self) -> Result<BTreeMap<String, Moderation>> {
        Ok(self.db()?.all_moderation())
    }

    fn command_cursor(&self) -> Result<Option<CommandCursor>> {
        Ok(self.db()?.offsets().get(SOURCE).map(|offsets| CommandCursor {
            number: offsets.get(&NEXT_NUMBER).map_or(0, |next| next - 1),
            written_at: offsets.get(&WRITTEN_AT).copied().unwrap_or(0),
        }))
    }

    async fn apply(&self, commands: Vec<LoggedCommand>, cursor: Option<CommandCursor>) -> Result<()> {
        let db = self.db()?.clone();
        let meta_db = self.meta_db.clone();
        let mut actions = commands.iter().flat_map(|logged| &logged.command.actions);
        let has_erasure = actions.any(|action| matches!(action, Action::Erase(_)));
        let write = move || {
            // A block must not wait for a metadata database that is full or damaged.
            if let Err(error) = meta_db.note_deletions(&commands) {
                tracing::error!(%error, "this server could not keep its copy of some deletions of posts");
            }
            let mut records = Vec::from_iter(commands.into_iter().map(Record::Command));
            if let Some(CommandCursor { number, written_at }) = cursor {
                let offsets = BTreeMap::from([(NEXT_NUMBER, number + 1), (WRITTEN_AT, written_at)]);
                records.push(Record::Offsets(Progress { source: SOURCE.into(), offsets }));
            }
            db.write_records(records)
        };
        spawn_blocking(write).await??;
        if has_erasure {
            // It may take minutes, for which later commands must not wait.
            let db = self.db()?.clone();
            spawn_blocking(move || {
                if let Err(error) = db.finish_purges() {
                    tracing::error!(%error, "an erasure is unfinished here; the next one, or a restart, goes on with it");
                }
            });
        }
        Ok(())
    }
}
