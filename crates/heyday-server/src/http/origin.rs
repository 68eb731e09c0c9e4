//! `GET /v1/trends/{term}/origin`: who began a term's latest burst and where, which is searched for in the log.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::request::Parts;
use heyday_core::{HOUR, MICROS_PER_SECOND, Resolution, round_down};
use heyday_db::{Db, Mentions, POSTS};
use heyday_query::{Answer, Query, ReadError, Starts, Subject};
use heyday_trend::{Episode, Origin, TrendList};
use quick_cache::sync::Cache;
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use crate::access;
use crate::app::App;
use crate::http::query::{PlaceParameters, place_of, place_parameters, query_in};
use crate::http::{Handled, PathPart};
use crate::json::{timestamp, uncached};
use crate::problem::{Problem, Result};
use crate::replies::EpisodeReply;

const PATIENCE: Duration = Duration::from_secs(10);
const LIFETIME_PER_COST: u32 = 20;
const ACCOUNTS: usize = 100;

struct Found {
    key: Vec<u8>,
    episode: Episode,
    origin: Origin,
    accounts: Vec<String>,
    /// Without its posts.
    search: Mentions,
    expires: Instant,
}

/// A search reads much of the log, so there is one at a time, and a slow one's result serves for a while.
pub(crate) struct Origins {
    app: Arc<App>,
    turn: Arc<Semaphore>,
    found: Cache<(Query, u64), Arc<Found>>,
}

impl Origins {
    pub fn new(app: &Arc<App>) -> Arc<Self> {
        Arc::new(Self { app: app.clone(), turn: Arc::new(Semaphore::new(1)), found: Cache::new(64) })
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Origin)]
struct OriginReply<'a> {
    /// The term's folded form, or for an alias, what it counts as.
    item_id: String,
    /// `field=value`, or null for everything.
    #[schema(required)]
    scope: Option<&'a str>,
    burst: EpisodeReply,
    /// Up to three that may have begun the burst, the likeliest first.
    posts: Vec<FirstPost<'a>>,
    /// The first hundred that posted it from the likeliest of those on. Only for an administrator.
    #[serde(skip_serializing_if = "Option::is_none")]
    accounts: Option<&'a [String]>,
    /// Null if no place stands out.
    #[schema(required)]
    first_place: Option<FirstPlace>,
    /// Nothing is known of earlier posts.
    #[schema(format = DateTime, value_type = String)]
    evidence_from: Option<String>,
    /// How far the evidence reaches, in words.
    evidence: String,
}

#[derive(Serialize, ToSchema)]
struct FirstPost<'a> {
    #[schema(required)]
    id: Option<&'a str>,
    #[schema(format = DateTime, value_type = String)]
    ts: Option<String>,
    /// Only for an administrator.
    #[serde(skip_serializing_if = "Option::is_none")]
    user_id: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct FirstPlace {
    #[schema(required)]
    woeid: Option<u64>,
    name: String,
    /// When its rise was plain.
    #[schema(format = DateTime, value_type = String)]
    rose_at: Option<String>,
}

fn to_the_second(time: i64) -> Option<String> {
    timestamp(round_down(time, MICROS_PER_SECOND))
}

fn statement(search: &Mentions) -> String {
    let time = |time: i64| to_the_second(time).unwrap_or_default();
    let from = time(search.from);
    let mut text = format!("Posts from {from} on were searched; the term may have been used before that.");
    if let Some(begins) = search.log_begins {
        text += &format!(" The log has nothing that arrived before {}.", time(begins));
    }
    if let Some(until) = search.read_until {
        text += &format!(" What arrived after {} was not read.", time(until));
    }
    if search.is_cut {
        text += " Only the burst's first 2,000 posts were weighed.";
    }
    if search.is_summed {
        text += " Workers send only a sample of posts, so the first may be missing.";
    }
    text
}

/// The key that a term is counted under, and its latest burst.
fn latest_burst(db: &Db, query: &Query, term: &str, trend_list: &TrendList) -> Result<(Vec<u8>, Episode)> {
    let series_of = |hours: i64, step_micros: i64| {
        let subject = Subject::Series { item: term.into(), micros: hours * HOUR, step_micros };
        match db.query(&Query { subject, ..query.clone() }, &Starts::default())? {
            (_, Answer::Series(series)) => Ok(series),
            _ => unreachable!("a series was asked for"),
        }
    };
    let series = match series_of(24, 5 * Resolution::Minute.micros()) {
        Err(ReadError::BeyondMinutes) => series_of(24, HOUR)?,
        series => series?,
    };
    let why = "that term has had no burst here in the last 24 hours; for an earlier one, give `at`";
    // While it is listed, its burst is the one that the list means.
    let trend = trend_list.rising.iter().chain(&trend_list.held).find(|it| *it.figures.key == series.key);
    let listed = trend.and_then(|trend| trend.figures.life).map(|life| {
        // A burst may start within one of the longer steps.
        let minutes = series_of(3, Resolution::Minute.micros()).ok();
        let counts = minutes.iter().chain([&series]).map(|series| {
            let since = series.points.iter().filter(|point| point.start >= life.started_at);
            since.map(|point| point.added).sum::<f64>() as u64
        });
        Episode { life, ended_at: None, count: counts.max().unwrap_or(0) }
    });
    let episode = listed.or(series.episodes.last().copied()).ok_or_else(|| Problem::not_found(why))?;
    Ok((series.key, episode))
}

fn search(app: &App, query: &Query, term: &str, trend_list: &TrendList) -> Result<Found> {
    let started = Instant::now();
    let db = app.db()?;
    let (key, episode) = latest_burst(db, query, term, trend_list)?;
    let mut search = db.mentions(query, &key, episode.life.started_at)?;
    let mut posts = std::mem::take(&mut search.posts);
    posts.retain(|post| episode.ended_at.is_none_or(|end| post.time < end));
    let origin = heyday_trend::origin(&posts, search.from, episode.life.started_at);
    let start = origin.posts.first().map_or(episode.life.started_at, |first| first.time);
    let mut known = HashSet::new();
    let firsts = posts.iter().filter(|it| it.time >= start && !it.user.is_empty() && known.insert(&it.user));
    let accounts = firsts.take(ACCOUNTS).map(|post| post.user.clone()).collect();
    let expires = Instant::now() + started.elapsed() * LIFETIME_PER_COST;
    Ok(Found { accounts, key, episode, origin, search, expires })
}

async fn find(origins: &Arc<Origins>, query: Query, term: String) -> Result<Arc<Found>> {
    let app = &origins.app;

    let key = (query.clone(), app.db()?.revision());
    let is_good = |found: &Arc<Found>| {
        found.expires > Instant::now()
            && !found.origin.posts.iter().any(|post| app.backend.is_deleted(&query.stream, &post.id))
    };
    if let Some(found) = origins.found.get(&key).filter(is_good) {
        return Ok(found);
    }
    let turn = tokio::time::timeout(PATIENCE, origins.turn.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Problem::too_many("other origins are being searched for; try again"))?;
    if let Some(found) = origins.found.get(&key).filter(is_good) {
        return Ok(found);
    }
    let answer = app.results()?.get(&query.rising()).await?;
    let origins = origins.clone();
    let searching = tokio::task::spawn_blocking(move || {
        let found = Arc::new(search(&origins.app, &query, &term, answer.trend_list())?);
        let _turn = turn;
        origins.found.insert(key, found.clone());
        Ok(found)
    });
    searching.await?
}

/// Say who began a term's latest burst, and where
///
/// Accounts are named only to an administrator. Banned users and deleted posts are left out.
#[utoipa::path(
    get, path = "/v1/trends/{term}/origin", tag = "trends",
    params(
        ("term" = String, Path, description = "Percent-encoded, in any spelling"),
        PlaceParameters,
        ("at" = Option<String>, Query, description = "A past time. The burst is the last of the 24 hours before it."),
    ),
    responses(
        (status = 200, description = "The origin", body = OriginReply),
        (status = 404, description = "There was no burst", body = Problem),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn origin(origins: State<Arc<Origins>>, PathPart(term): PathPart, head: Parts) -> Handled {
    let app = &origins.app;
    let parameters = place_parameters(&head.uri, &["at"])?;
    let query = query_in(&parameters, &app.config, POSTS, Subject::Item(term.clone()))?;

    place_of(app, &query)?;
    let found = find(&origins, query.clone(), term).await?;
    let is_admin = access::is_admin(&app.config, &head);
    let posts = found.origin.posts.iter().map(|post| FirstPost {
        id: Some(&*post.id).filter(|id| !id.is_empty()),
        ts: timestamp(post.time),
        user_id: Some(&*post.user).filter(|user| is_admin && !user.is_empty()),
    });
    let first_place = found.origin.place.as_ref().map(|(region, time)| {
        let (woeid, name) =
            app.config.places.find(region).map_or((None, region.clone()), |place| (place.woeid, place.name));
        FirstPlace { woeid, name, rose_at: timestamp(*time) }
    });
    let reply = OriginReply {
        item_id: String::from_utf8_lossy(&found.key).into(),
        scope: (!query.scope.is_world()).then_some(&query.scope),
        burst: EpisodeReply::new(&found.episode),
        posts: posts.collect(),
        accounts: is_admin.then_some(&found.accounts),
        first_place,
        evidence_from: to_the_second(found.search.from),
        evidence: statement(&found.search),
    };
    Ok(uncached(&reply))
}
