//! The backend of `heyday api`. It answers from the lists that servers have published: Redis's while those are
//! current, and else PostgreSQL's. It follows the moderators' commands too, since a list may be from before a block.

mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
use heyday_core::{HOUR, MICROS_PER_SECOND, Scope, link_stream};
use heyday_db::{LoggedCommand, Moderation, POSTS, SampleStore, wall_clock};
use heyday_query::{Answer, Coverage, Executor, Query, ReadError, Series, Starts, Subject};
use heyday_trend::{Formula, Rules};
use parking_lot::{Mutex, RwLock};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::backend::Backend;
use crate::backend::remote::source::PublishedList;
use crate::backend::result::{ByBytes, QueryResult};
use crate::config::{Config, EVENTS};
use crate::metrics::Metrics;
use crate::problem::{Problem, Result};
use crate::replies::{HistoryReply, Page};
use crate::stores::{
    BRIEFLY, CommandCursor, Fetched, ListName, ListStore, Listed, Listing, PATIENTLY, SharedStores, WINDOWS,
    top_name, trends_name,
};

const LIFETIME: Duration = Duration::from_millis(450);
/// What is in PostgreSQL changes once a minute.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(2);
/// A list that is dated further ahead came from a wrong clock, and any other replaces it.
const MAX_AHEAD_MICROS: i64 = 120 * MICROS_PER_SECOND;
/// Without the shared commands, a list is only as well moderated as it is new. Redis keeps one for as long.
const MAX_UNMODERATED_SECONDS: u64 = 120;

/// A list with its tag.
type Tagged = (u64, Arc<Listing>);

#[derive(Clone)]
struct ByListBytes;

impl Weighter<ListName, Tagged> for ByListBytes {
    fn weight(&self, _: &ListName, (_, list): &Tagged) -> u64 {
        512 + list.memory_bytes() as u64
    }
}

pub(crate) struct Remote {
    config: Arc<Config>,
    stores: Arc<SharedStores>,
    metrics: Arc<Metrics>,
    executor: Executor,
    results: Cache<Query, Arc<QueryResult>, ByBytes>,
    /// The newest that was seen of each, from either store.
    lists: Cache<ListName, Tagged, ByListBytes>,
    moderation: RwLock<BTreeMap<String, Moderation>>,
    /// The last shared command that was carried out.
    cursor: Mutex<CommandCursor>,
    sample_store: SampleStore,
}

impl Remote {
    pub fn new(config: Arc<Config>, stores: Arc<SharedStores>, metrics: Arc<Metrics>) -> Self {
        let memory_bytes = config.memory_bytes;
        Self {
            config,
            stores,
            metrics,
            executor: Executor::new(memory_bytes / 20, memory_bytes / 16),
            results: Cache::with_weighter(4_096, memory_bytes as u64 / 8, ByBytes),
            lists: Cache::with_weighter(2_048, memory_bytes as u64 / 3, ByListBytes),
            moderation: RwLock::default(),
            cursor: Mutex::default(),
            sample_store: SampleStore::new(0),
        }
    }

    async fn make(&self, query: &Query) -> Result<QueryResult> {
        let Query { stream, scope, window_micros, at, since, subject, .. } = query;
        if since.is_some() {
            return Err(Problem::not_published("a range of time"));
        }
        if !query.selection.is_default() {
            return Err(Problem::not_published("`key`, `where` and `by=users`"));
        }
        let window = WINDOWS.iter().find(|(_, micros)| micros == window_micros).map(|&(window, _)| window);
        let is_of_place = scope.is_world() || scope.region().is_some();
        let rules = self.rules(stream)?.0;
        let has_trends = is_of_place && *window_micros == HOUR;
        let ((tag, list), age) = match (subject, at, window) {
            (Subject::Top { .. }, None, Some(window)) => self.latest(top_name(stream, window, scope)).await?,
            (Subject::Rising(Formula::Hot), None, _) if has_trends => {
                self.latest(trends_name(&self.config.places, stream, scope)).await?
            }
            (Subject::Rising(Formula::Hot), &Some(at), _) if has_trends => {
                ((0, self.snapshot(query, at).await?), None)
            }
            (&Subject::Series { ref item, micros, step_micros }, ..) if is_of_place => {
                let page = Some(self.series(query, &rules, item, micros, step_micros).await?);
                let empty = Answer::Series(Series::default());
                let result = QueryResult::new(query, Coverage::default(), empty, SNAPSHOT_LIFETIME);
                return Ok(QueryResult { page, ..result });
            }
            _ => return Err(Problem::not_published("this list")),
        };
        let (coverage, answer) = if matches!(subject, Subject::Top { .. }) {
            let source = PublishedList { list: &list, tag, age_seconds: age, rules };
            let (coverage, mut answer) = self.executor.run(&source, query, &Starts::default())?;
            if let Answer::Top(top) = &mut answer {
                top.list.subtracted = list.subtracted;
            }
            (coverage, answer)
        } else {
            // The list may be from before a block.
            let is_shown = |listed: &Listed| !rules.is_blocked(listed.item.as_bytes(), list.is_text);
            (list.coverage(age), Answer::Rising(list.trend_list(is_shown)))
        };
        let lifetime = if age.is_some() || at.is_some() { SNAPSHOT_LIFETIME } else { LIFETIME };
        let behind = if at.is_none() { (wall_clock() - list.fresh_at).max(0) } else { 0 };
        let behind = Duration::from_micros(behind as u64);
        Ok(QueryResult { behind, ..QueryResult::new(query, coverage, answer, lifetime) })
    }

    fn woeid(&self, query: &Query) -> Result<u64> {
        let place = self.config.places.find(query.scope.region().unwrap_or("1"));
        let why = "snapshots are kept only of the places that /v1/trends/available lists";
        place.and_then(|place| place.woeid).ok_or_else(|| Problem::not_found(why))
    }

    async fn snapshot(&self, query: &Query, at: i64) -> Result<Arc<Listing>> {
        let snapshots = self.stores.snapshots.as_ref().ok_or_else(no_history)?;
        let woeid = self.woeid(query)?;
        let found = snapshots.call(PATIENTLY, |snapshots| snapshots.at(&query.stream, woeid, at)).await?;
        Ok(Arc::new(found.ok_or_else(|| Problem::not_found("there is no snapshot of that time"))?))
    }

    async fn series(&self, query: &Query, rules: &Rules, term: &str, micros: i64, step: i64) -> Result<Page> {
        let snapshots = self.stores.snapshots.as_ref().ok_or_else(no_history)?;
        let woeid = self.woeid(query)?;
        let last = snapshots.call(PATIENTLY, |snapshots| snapshots.last_minute(&query.stream)).await?;
        let (end, is_text) = last.ok_or_else(|| Problem::not_found("the stream has no snapshots yet"))?;
        let end = end.min(query.at.unwrap_or_else(wall_clock));
        let key = self.config.key_of(&query.stream, is_text, term);
        if rules.is_blocked(key.as_bytes(), is_text) {
            return Err(ReadError::Blocked.into());
        }
        let key = String::from_utf8_lossy(rules.target(key.as_bytes()));
        let times = end - micros + 1..end + 1;
        let series = snapshots.call(PATIENTLY, |it| it.series(&query.stream, woeid, &key, times, step));
        let mut points = series.await?;
        points.retain(|(_, listed)| !(query.is_public && listed.is_private));
        Ok(Page::new(&HistoryReply::of_snapshots(term, &key, &points)))
    }

    /// Whether the store has the list. It is then known here too, unless a newer one is.
    async fn fetch(&self, store: &ListStore, name: &ListName, known: &mut Option<Tagged>) -> Result<bool> {
        let known_tag = known.as_ref().map(|&(tag, _)| tag);
        match store.call(BRIEFLY, |store| store.get(name, known_tag)).await? {
            Fetched::Missing => return Ok(false),
            Fetched::New(tag, list) if known.as_ref().is_none_or(|(_, known)| replaces(&list, known)) => {
                self.lists.insert(name.clone(), known.insert((tag, Arc::new(list))).clone());
            }
            _ => {}
        }
        Ok(true)
    }

    /// With its age, unless it is the current one.
    async fn latest(&self, name: ListName) -> Result<(Tagged, Option<u64>)> {
        let mut known = self.lists.get(&name);
        let mut is_current = false;
        let mut failure = None;
        if let Some(redis) = &self.stores.redis {
            match self.fetch(redis, &name, &mut known).await {
                Ok(is_there) => is_current = is_there,
                Err(problem) => failure = Some(problem),
            }
        }
        if !is_current && let Some(postgres) = &self.stores.kept_lists {
            failure = self.fetch(postgres, &name, &mut known).await.err();
        }
        let fallback = if known.is_some() { "snapshot" } else { "none" };
        self.metrics.observe_source(if is_current { "redis" } else { fallback });
        let why = "no server has published this list; one appears once its stream and scope have had events";
        let (tag, list) = known.ok_or_else(|| failure.unwrap_or_else(|| Problem::not_found(why)))?;
        let age = ((wall_clock() - list.fresh_at).max(0) / MICROS_PER_SECOND) as u64;
        if !is_current && self.stores.commands.is_none() && age > MAX_UNMODERATED_SECONDS {
            let why = "the last list is too old to serve without --postgres, since terms may have been blocked since";
            // Not 503, on which a front goes on serving its own copy.
            return Err(Problem::new(StatusCode::BAD_GATEWAY, why));
        }
        Ok(((tag, list), (!is_current).then_some(age)))
    }
}

fn replaces(list: &Listing, known: &Listing) -> bool {
    known.fresh_at <= list.fresh_at || known.fresh_at > wall_clock() + MAX_AHEAD_MICROS
}

fn no_history() -> Problem {
    Problem::not_found("`heyday api` has no history without --postgres")
}

#[async_trait]
impl Backend for Remote {
    fn check_ready(&self) -> Result<()> {
        Ok(())
    }

    async fn answer(&self, query: &Query) -> Result<Arc<QueryResult>> {
        if let Some(result) = self.results.get(query).filter(|result| result.is_fresh()) {
            return Ok(result);
        }
        self.results.remove_if(query, |result| !result.is_fresh());
        let make = async { self.make(query).await.map(Arc::new) };
        Box::pin(self.results.get_or_insert_async(query, make)).await
    }

    async fn streams(&self) -> Result<Vec<(String, Option<i64>)>> {
        let usual = [EVENTS, POSTS];
        let others = self.config.schemas.keys().map(String::as_str).filter(|name| !usual.contains(name));
        let mut streams = Vec::new();
        for name in Vec::from_iter(usual.into_iter().chain(others)) {
            let query = Query::overall(name, HOUR, Subject::Top { k: 1 });
            let is_published = self.answer(&query).await.is_ok();
            streams.push((name.into(), is_published.then(wall_clock)));
        }
        Ok(streams)
    }

    fn scopes(&self, _: &str) -> Result<Vec<Scope>> {
        let woeids = self.config.places.iter().skip(1).filter_map(|place| place.woeid);
        Ok(woeids.map(|woeid| Scope::of_region(&woeid.to_string())).collect())
    }

    fn may_have_scope(&self, _: &str, _: &Scope) -> bool {
        true
    }

    /// Only a list says whether its stream is of text, and a term's rules hide more than a plain item's.
    fn rules(&self, stream: &str) -> Result<(Arc<Rules>, bool)> {
        Ok((
            self.moderation
                .read()
                .get(link_stream::owner(stream))
                .map(|it| it.rules.clone())
                .unwrap_or_default(),
            true,
        ))
    }

    fn is_deleted(&self, stream: &str, post_id: &str) -> bool {
        self.sample_store.is_deleted(link_stream::owner(stream), post_id)
    }

    fn all_moderation(&self) -> Result<BTreeMap<String, Moderation>> {
        Ok(self.moderation.read().clone())
    }

    fn command_cursor(&self) -> Result<Option<CommandCursor>> {
        Ok(Some(*self.cursor.lock()))
    }

    async fn apply(&self, commands: Vec<LoggedCommand>, cursor: Option<CommandCursor>) -> Result<()> {
        for LoggedCommand { stream, time, command } in commands {
            self.sample_store.apply_command(&stream, &command.actions);
            self.moderation.write().entry(stream).or_default().apply(&command, time, 0);
        }
        if let Some(cursor) = cursor {
            *self.cursor.lock() = cursor;
        }
        Ok(())
    }
}
