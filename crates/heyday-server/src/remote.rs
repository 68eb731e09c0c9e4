//! `heyday api`: answers from the lists that servers have published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use heyday_core::{MICROS_PER_SECOND, WORLD};
use heyday_db::{
    CommandCursor, Fetched, ListName, Listed, Listing, Lists, Moderation, SampleStore, SharedCommand,
    wall_clock,
};
use heyday_text::fold;
use heyday_trend::{Formula, Rules};
use parking_lot::{Mutex, RwLock};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::app::App;
use crate::breaker::{BRIEFLY, Guarded, PATIENTLY};
use crate::problem::Problem;
use crate::publish::{WINDOWS, top_name, trends_name};
use crate::read::{Answer, ByBytes, Content, HOUR_MICROS, Page, Query, Subject};
use crate::trends::HistoryReply;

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
    results: Cache<Query, Arc<Answer>, ByBytes>,
    /// The newest that was seen of each, from either store.
    lists: Cache<ListName, Tagged, ByListBytes>,
    moderation: RwLock<BTreeMap<String, Moderation>>,
    /// The last shared command that was carried out.
    pub cursor: Mutex<CommandCursor>,
    pub sample_store: SampleStore,
}

impl Remote {
    pub fn new(memory_bytes: usize) -> Self {
        Self {
            results: Cache::with_weighter(4_096, memory_bytes as u64 / 8, ByBytes),
            lists: Cache::with_weighter(2_048, memory_bytes as u64 / 3, ByListBytes),
            moderation: RwLock::default(),
            cursor: Mutex::default(),
            sample_store: SampleStore::new(0),
        }
    }

    pub fn rules(&self, stream: &str) -> Arc<Rules> {
        self.moderation.read().get(stream).map(|moderation| moderation.rules.clone()).unwrap_or_default()
    }

    pub fn moderation(&self) -> BTreeMap<String, Moderation> {
        self.moderation.read().clone()
    }

    pub fn apply_command(&self, SharedCommand { stream, time, command }: SharedCommand) {
        self.sample_store.apply_command(&stream, &command.actions);
        self.moderation.write().entry(stream).or_default().apply(&command, time, 0);
    }

    /// Each is made once for all who ask.
    pub async fn answer(&self, app: &App, query: &Query) -> Result<Arc<Answer>, Problem> {
        let is_fresh = |answer: &Arc<Answer>| answer.started.elapsed() < answer.lifetime;
        if let Some(answer) = self.results.get(query).filter(is_fresh) {
            return Ok(answer);
        }
        self.results.remove_if(query, |answer| !is_fresh(answer));
        let make = async { self.make(app, query).await.map(Arc::new) };
        Box::pin(self.results.get_or_insert_async(query, make)).await
    }

    async fn make(&self, app: &App, query: &Query) -> Result<Answer, Problem> {
        let Query { stream, scope, window_micros, at, subject, .. } = query;
        let window = WINDOWS.iter().find(|(_, micros)| micros == window_micros).map(|&(window, _)| window);
        let (is_of_place, rules) = (scope == WORLD || scope.starts_with("region="), self.rules(stream));
        let has_trends = is_of_place && *window_micros == HOUR_MICROS;
        let (list, age) = match (subject, at, window) {
            (Subject::ByCount { .. }, None, Some(window)) => {
                self.latest(app, top_name(stream, window, scope)).await?
            }
            (Subject::TrendList(Formula::Surprise), None, _) if has_trends => {
                self.latest(app, trends_name(&app.config.places, stream, scope)).await?
            }
            (Subject::TrendList(Formula::Surprise), &Some(at), _) if has_trends => {
                (snapshot(app, query, at).await?, None)
            }
            (&Subject::Series { ref term, micros, step_micros }, ..) if is_of_place => {
                let content = series(app, query, &rules, term, (micros, step_micros)).await?;
                return Ok(Answer {
                    content,
                    started: Instant::now(),
                    lifetime: SNAPSHOT_LIFETIME,
                    behind: Duration::ZERO,
                });
            }
            _ => return Err(Problem::not_published("this list")),
        };
        // The list may be from before a block.
        let is_shown = |listed: &Listed| {
            !(rules.is_blocked(listed.item.as_bytes(), list.is_text) || query.is_public && listed.is_private)
        };
        let content = match *subject {
            Subject::ByCount { k } => {
                let (leaders, names) = list.list(k, is_shown);
                Content::by_count(&list.coverage(age), scope, &leaders, k, &names)
            }
            _ => Content::TrendList(list.coverage(age), list.trend_list(is_shown)),
        };
        let lifetime = if age.is_some() || at.is_some() { SNAPSHOT_LIFETIME } else { LIFETIME };
        let behind = if at.is_none() { (wall_clock() - list.fresh_at).max(0) } else { 0 };
        Ok(Answer {
            content,
            started: Instant::now(),
            lifetime,
            behind: Duration::from_micros(behind as u64),
        })
    }

    /// Whether the store has the list. It is then known here too, unless a newer one is.
    async fn fetch(
        &self,
        store: &Guarded<dyn Lists>,
        name: &ListName,
        known: &mut Option<Tagged>,
    ) -> Result<bool, Problem> {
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
    async fn latest(&self, app: &App, name: ListName) -> Result<(Arc<Listing>, Option<u64>), Problem> {
        let (mut known, mut is_current, mut failure) = (self.lists.get(&name), false, None);
        for (store, is_redis) in [(&app.redis, true), (&app.kept_lists, false)] {
            let Some(store) = store.as_ref().filter(|_| !is_current) else { continue };
            match self.fetch(store, &name, &mut known).await {
                Ok(is_there) => (is_current, failure) = (is_there && is_redis, failure.filter(|_| is_redis)),
                Err(problem) => failure = Some(problem),
            }
        }
        app.metrics.observe_source(if is_current {
            "redis"
        } else if known.is_some() {
            "snapshot"
        } else {
            "none"
        });
        let why = "no server has published this list; one appears once its stream and scope have had events";
        let (_, list) =
            known.ok_or_else(|| failure.unwrap_or_else(|| Problem::new(StatusCode::NOT_FOUND, why)))?;
        let age = ((wall_clock() - list.fresh_at).max(0) / MICROS_PER_SECOND) as u64;
        if !is_current && app.commands.is_none() && age > MAX_UNMODERATED_SECONDS {
            let why = "the last list is too old to serve without --postgres, since terms may have been blocked since";
            // Not 503, on which a front goes on serving its own copy.
            return Err(Problem::new(StatusCode::BAD_GATEWAY, why));
        }
        Ok((list, (!is_current).then_some(age)))
    }
}

fn replaces(list: &Listing, known: &Listing) -> bool {
    known.fresh_at <= list.fresh_at || known.fresh_at > wall_clock() + MAX_AHEAD_MICROS
}

fn woeid(app: &App, query: &Query) -> Result<u64, Problem> {
    let place = app.config.places.find(query.scope.strip_prefix("region=").unwrap_or("1"));
    let why = "snapshots are kept only of the places that /v1/trends/available lists";
    place.and_then(|place| place.woeid).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, why))
}

fn no_history() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "`heyday api` has no history without --postgres")
}

async fn snapshot(app: &App, query: &Query, at: i64) -> Result<Arc<Listing>, Problem> {
    let (snapshots, woeid) = (app.snapshots.as_ref().ok_or_else(no_history)?, woeid(app, query)?);
    let found = snapshots.call(PATIENTLY, |snapshots| snapshots.at(&query.stream, woeid, at)).await?;
    Ok(Arc::new(
        found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no snapshot of that time"))?,
    ))
}

async fn series(
    app: &App,
    query: &Query,
    rules: &Rules,
    term: &str,
    (micros, step): (i64, i64),
) -> Result<Content, Problem> {
    let (snapshots, woeid) = (app.snapshots.as_ref().ok_or_else(no_history)?, woeid(app, query)?);
    let last = snapshots.call(PATIENTLY, |snapshots| snapshots.last_minute(&query.stream)).await?;
    let (end, is_text) =
        last.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the stream has no snapshots yet"))?;
    let end = end.min(query.at.unwrap_or_else(wall_clock));
    let key = if is_text { fold(term) } else { term.into() };
    if rules.is_blocked(key.as_bytes(), is_text) {
        return Err(heyday_db::RequestError::Blocked.into());
    }
    let (key, times) = (String::from_utf8_lossy(rules.target(key.as_bytes())), end - micros + 1..end + 1);
    let mut points = snapshots
        .call(PATIENTLY, |snapshots| snapshots.series(&query.stream, woeid, &key, times, step))
        .await?;
    points.retain(|(_, listed)| !(query.is_public && listed.is_private));
    Ok(Content::Page(Page::new(&HistoryReply::of_snapshots(term, &key, &points))))
}
