//! `GET /v1/experiments/shadow`: how the trend list would differ under each other score.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use heyday_db::POSTS;
use heyday_query::{Query, Subject};
use heyday_trend::{Formula, Trend, rounded};
use quick_cache::sync::Cache;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::http::Handled;
use crate::http::query::{LimitParameter, PlaceParameters, limit_in, place_of, place_parameters, query_in};
use crate::http::times::{TIME_PARAMETERS, TimeParameters};
use crate::json::{to_json, uncached_json};
use crate::problem::Problem;
use crate::replies::Setting;

/// A list for each score holds writes up, so a comparison serves for many times as long as it took.
const LIFETIME_PER_COST: u32 = 100;
const LONGEST_LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Shadows {
    app: Arc<App>,
    /// By the query, the limit and the revision of the rules, each with the time when it expires.
    replies: Cache<(Query, usize, u64), (Instant, Bytes)>,
}

impl Shadows {
    pub fn new(app: &Arc<App>) -> Arc<Self> {
        Arc::new(Self { app: app.clone(), replies: Cache::new(4) })
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Shadow)]
struct ShadowReply<'a> {
    #[serde(flatten)]
    setting: Setting<'a>,
    /// The live one comes first.
    scores: Vec<Comparison<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Comparison<'a> {
    score: &'static str,
    /// The share of the longer list that the other has too.
    overlap: f64,
    /// By how many places the items of both lists differ, on average.
    mean_rank_change: f64,
    items: Vec<Placed<'a>>,
    /// What only the live list has.
    missing: Vec<Cow<'a, str>>,
}

#[derive(Serialize, ToSchema)]
struct Placed<'a> {
    rank: usize,
    item_id: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    /// Null if the live list lacks it.
    #[schema(required)]
    live_rank: Option<usize>,
}

impl<'a> Comparison<'a> {
    fn new(formula: Formula, own: &'a [Trend], live: &'a [Trend]) -> Self {
        let rank_in = |list: &[Trend], of: &Trend| {
            Some(1 + list.iter().position(|it| it.figures.key == of.figures.key)?)
        };
        let id = |trend: &'a Trend| String::from_utf8_lossy(&trend.figures.key);
        let items = Vec::from_iter(own.iter().zip(1..).map(|(trend, rank)| Placed {
            rank,
            item_id: id(trend),
            name: trend.name.as_deref(),
            live_rank: rank_in(live, trend),
        }));
        let changes = Vec::from_iter(items.iter().filter_map(|it| Some(it.live_rank?.abs_diff(it.rank))));
        let shared = changes.len() as f64;
        let longest = own.len().max(live.len()) as f64;
        Self {
            score: formula.name(),
            overlap: if longest > 0.0 { rounded(shared / longest) } else { 1.0 },
            mean_rank_change: rounded(changes.iter().sum::<usize>() as f64 / shared.max(1.0)),
            items,
            missing: live.iter().filter(|trend| rank_in(own, trend).is_none()).map(id).collect(),
        }
    }
}

/// Show how each score's list differs from the live one
#[utoipa::path(
    get, path = "/v1/experiments/shadow", tag = "experiments",
    params(
        PlaceParameters,
        LimitParameter,
        TimeParameters,
    ),
    responses((status = 200, description = "The lists", body = ShadowReply), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn shadow(State(shadows): State<Arc<Shadows>>, head: Parts) -> Handled {
    let app = &shadows.app;
    let parameters = place_parameters(&head.uri, &[&["limit"], TIME_PARAMETERS].concat())?;
    let results = app.results()?;
    let limit = limit_in(&parameters)?;
    let mut trend_lists = Vec::new();
    let mut query = query_in(&parameters, &app.config, POSTS, Subject::Rising(Formula::default()))?;
    place_of(app, &query)?;
    let key = (query.clone(), limit, results.db().revision());
    let started = Instant::now();
    if let Some((_, reply)) = shadows.replies.get(&key).filter(|&(expires, _)| started < expires) {
        return Ok(uncached_json(reply));
    }
    for &(_, formula) in Formula::NAMES {
        query.subject = Subject::Rising(formula);
        trend_lists.push((formula, results.get_fresh(&query).await?));
    }
    let lists = Vec::from_iter(trend_lists.iter().map(|(formula, result)| {
        let rising = &result.trend_list().rising;
        (*formula, &result.coverage, &rising[..rising.len().min(limit)])
    }));
    let (_, coverage, live) = lists[0];
    let scores = lists.iter().map(|&(formula, _, own)| Comparison::new(formula, own, live)).collect();
    let reply = Bytes::from(to_json(&ShadowReply { setting: Setting::new(coverage, &query.scope), scores }));
    let expires = started + LONGEST_LIFETIME.min(started.elapsed() * LIFETIME_PER_COST);
    shadows.replies.insert(key, (expires, reply.clone()));
    Ok(uncached_json(reply))
}
