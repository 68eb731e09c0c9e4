//! The routes under `/v1/trends`, in the manner of Twitter's.

mod published;
mod replies;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use heyday_core::{Resolution, WORLD};
use heyday_db::{POSTS, wall_clock};
use heyday_input::Place;
use heyday_trend::{Formula, Trend, tell};
use serde::Serialize;
use utoipa::IntoParams;

pub(crate) use self::published::Published;
use self::published::Refresh;
pub(crate) use self::replies::HistoryReply;
use self::replies::{Available, Location, TrendReply, TrendsReply};
use crate::app::{App, Role};
use crate::experiments::Experiment;
use crate::parameters::{Parameters, path_part};
use crate::problem::{Problem, uncached};
use crate::read::{self, HOUR_MICROS, Page, Query, Subject, timestamp};
use crate::{Config, access, people, write};

/// What lies before and after the term.
pub(crate) const HISTORY: [&str; 2] = ["/v1/trends/", "/history"];
pub(crate) const CANDIDATES: usize = 500;
const TTL_SECONDS: u64 = 5;
const MAX_HOURS: i64 = 90 * 24;
const MAX_POINTS: i64 = 10_080;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct PlaceParameters {
    /// By default `posts`.
    stream: Option<String>,
    /// A WOEID or a country code; by default 1, the world.
    woeid: Option<String>,
    /// Instead of a place.
    lang: Option<String>,
    /// Instead of a place.
    category: Option<String>,
    /// Instead of a place: `FIELD=VALUE` for any kind of scope that the stream has.
    scope: Option<String>,
}

pub(crate) fn parameters<'a>(uri: &'a Uri, more: &[&str]) -> Result<Parameters<'a>, Problem> {
    Parameters::of(uri, &[&["stream", "woeid", "lang", "category", "scope"], more].concat())
}

pub(crate) fn limit(parameters: &Parameters<'_>) -> Result<usize, Problem> {
    let read = |text: &str| text.parse().ok().filter(|limit| (1..=CANDIDATES).contains(limit));
    Ok(parameters.read("limit", "from 1 to 500", read)?.unwrap_or(30))
}

/// The name and the score of the user's variant, if an experiment is named.
fn variant<'a>(
    app: &'a App,
    head: &Parts,
    parameters: &Parameters<'_>,
) -> Result<Option<&'a (String, Formula)>, Problem> {
    let (name, user) =
        match (parameters.get("experiment"), parameters.get("user_id"), parameters.get("score")) {
            (None, None, _) => return Ok(None),
            (None, Some(_), _) => return Err(Problem::bad_request("`user_id` goes with `experiment`")),
            (Some(_), _, Some(_)) => {
                return Err(Problem::bad_request("an `experiment` picks the `score`; give one of them"));
            }
            (Some(name), Some(user), None) => (name, Some(user.into())),
            (Some(name), None, None) => (name, people::user(&app.config, &head.headers)?),
        };
    let experiment = Experiment::named(app, name)?;
    let user =
        user.ok_or_else(|| Problem::bad_request("an `experiment` needs a `user_id`, or a user's JWT"))?;
    Ok(Some(&experiment.variants[experiment.variant_of(&user)]))
}

/// A mistyped WOEID would give an empty list without a word.
pub(crate) fn place(app: &App, query: &Query) -> Result<Place, Problem> {
    let region = query.scope.strip_prefix("region=");
    let is_counted = || match app.role {
        Role::Serve(_) => {
            app.store().is_ok_and(|store| store.pipeline.counts.has_scope(&query.stream, &query.scope))
        }
        Role::Api(_) => true,
    };
    let label = || {
        region.filter(|_| is_counted()).map(|region| Place {
            woeid: region.parse().ok(),
            name: region.into(),
            kind: "Town",
        })
    };
    let place = app.config.places.find(region.unwrap_or("1")).or_else(label);
    place.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "there is no such place; /v1/trends/available lists them")
    })
}

/// List a place's trends
///
/// A list is at most 5 s old. If a new or tiny site has nothing rising, it has the most frequent terms, labelled
/// `popular`.
#[utoipa::path(
    get, path = "/v1/trends", tag = "trends",
    params(
        PlaceParameters,
        ("limit" = Option<u32>, Query, description = "By default 30.", minimum = 1, maximum = 500),
        ("window" = Option<String>, Query, description = "From `5s` to `7d`; by default `1h`."),
        ("at" = Option<String>, Query, description = "A past time."),
        ("score" = Option<String>, Query, description = "`surprise`, the default, `ratio`, `velocity`, `log-velocity` or `burst`."),
        ("stories" = Option<bool>, Query, description = "List only the first row of each story."),
        ("experiment" = Option<String>, Query, description = "Use the score of the user's variant in this one."),
        ("user_id" = Option<String>, Query, description = "With `experiment`; by default the user of the bearer JWT."),
        ("personalized" = Option<bool>, Query, description = "Order the 500 candidates for the user of the bearer JWT, if there is one."),
    ),
    responses(
        (status = 200, description = "The list", body = TrendsReply),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = 401, description = "The token is not valid", body = Problem),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn list(app: &App, head: &Parts) -> Result<Response, Problem> {
    let parameters = parameters(
        &head.uri,
        &["limit", "window", "at", "score", "personalized", "stories", "experiment", "user_id"],
    )?;
    let (limit, is_personal, variant) =
        (limit(&parameters)?, parameters.flag("personalized")?, variant(app, head, &parameters)?);
    let user = if is_personal { people::user(&app.config, &head.headers)? } else { None };
    let formula = read::formula(&parameters)?.or(variant.map(|&(_, formula)| formula));
    let mut query =
        Query::new(&parameters, &app.config, POSTS, Subject::TrendList(formula.unwrap_or_default()))?;
    let (place, (rules, is_text)) = (place(app, &query)?, app.rules(&query.stream)?);

    let is_usual = formula.is_none() && query.at.is_none() && query.window_micros == HOUR_MICROS;
    let (published, answer) =
        (app.published.get(&query.stream, &query.scope).filter(|_| is_usual), &mut None);
    let mut reply =
        TrendsReply::new(Location::new(&place), (query.scope != WORLD).then(|| query.scope.clone()));
    let (trends, is_rising): (&[Trend], bool) = match &published {
        Some(list) => {
            (reply.as_of, reply.ttl_s) = (timestamp(Some(list.window_end)), list.seconds_left());
            (&list.trends, true)
        }
        None => {
            let (coverage, trend_list) =
                answer.insert(read::answer(app, &mut query).await?).trend_list().expect("it was asked for");
            (reply.as_of, reply.age_s, reply.ttl_s) =
                (timestamp(coverage.as_of), coverage.age_seconds, TTL_SECONDS);
            (reply.learning, reply.note, reply.recounted) =
                (trend_list.is_learning, trend_list.note(), read::Recounted::of(coverage));
            if trend_list.rising.is_empty() {
                (&trend_list.popular, false)
            } else {
                (&trend_list.rising, true)
            }
        }
    };
    // A trend list has seen the rules already.
    let is_shown = |trend: &&Trend| published.is_none() || !rules.is_blocked(&trend.figures.key, is_text);
    let is_public = access::sees_public_view(&app.config, &head.headers, &query.stream);
    let shown = trends.iter().filter(is_shown).filter(|trend| !(is_public && trend.is_private));
    let mut trends = Vec::from_iter(shown.take(CANDIDATES));
    // Without the profile, the public list is better than none.
    if let Some(user) = &user
        && let Ok(profile) = people::profile(app, user).await
    {
        let scored = trends.iter().map(|trend| (&*trend.figures.key, trend.figures.score));
        trends = profile.order(scored, &rules).into_iter().map(|place| trends[place]).collect();
        reply.personalized = true;
    }
    let is_deleted = |id: &str| app.is_deleted(&query.stream, id);
    reply.variant = variant.map(|(name, _)| &**name);
    let ranked = tell(&trends, parameters.flag("stories")?).zip(1..=limit);
    reply.trends = ranked.map(|(trend, rank)| TrendReply::new(rank, trend, is_rising, is_deleted)).collect();
    // A cache must not give this URL's public list to a user either.
    Ok(match is_personal || variant.is_some() {
        true => people::private(uncached(StatusCode::OK, &reply)),
        false => Page::new(&reply).respond(&app.config, &head.headers),
    })
}

/// List the places that have a WOEID
#[utoipa::path(
    get, path = "/v1/trends/available", tag = "trends",
    responses(
        (status = 200, description = "The places", body = Vec<Available>),
        (status = 304, description = "They still have the tag given in `If-None-Match`"),
    ),
)]
pub(crate) fn available(app: &App, head: &Parts) -> Result<Response, Problem> {
    Parameters::of(&head.uri, &["stream"])?;
    Ok(Page::new(&places(&app.config)).respond(&app.config, &head.headers))
}

pub(crate) fn places(config: &Config) -> impl Serialize {
    Vec::from_iter(config.places.iter().map(Available::new))
}

/// Give a term's volume over time
#[utoipa::path(
    get, path = "/v1/trends/{term}/history", tag = "trends",
    params(
        ("term" = String, Path, description = "Percent-encoded, in any spelling"),
        PlaceParameters,
        ("hours" = Option<u32>, Query, description = "By default 24.", minimum = 1, maximum = 2160),
        ("at" = Option<String>, Query, description = "A past time, for the points to end with."),
        ("resolution" = Option<String>, Query, description = "Whole minutes; by default `5m` for up to 24 hours, and then `1h`."),
    ),
    responses(
        (status = 200, description = "A point for each step, the open one included", body = HistoryReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn history(app: &App, head: &Parts) -> Result<Response, Problem> {
    let (parameters, minute) =
        (parameters(&head.uri, &["hours", "resolution", "at"])?, Resolution::Minute.micros());
    let hours = parameters.read("hours", "from 1 to 2,160", |text| {
        text.parse().ok().filter(|hours| (1..=MAX_HOURS).contains(hours))
    })?;
    let step = parameters.read("resolution", "whole minutes up to 7d, such as 5m", |text| {
        read::micros(text, 7 * 24 * HOUR_MICROS).filter(|micros| micros % minute == 0)
    })?;
    let micros = hours.unwrap_or(24) * HOUR_MICROS;
    let step_micros = step.unwrap_or(if hours > Some(24) { HOUR_MICROS } else { 5 * minute });
    if micros / step_micros > MAX_POINTS {
        return Err(Problem::bad_request(
            "that is more than the limit of 10,080 points; ask for a coarser `resolution`",
        ));
    }
    let subject =
        Subject::Series { term: path_part(&head.uri, HISTORY[0], HISTORY[1])?, micros, step_micros };
    let mut query = Query::new(&parameters, &app.config, POSTS, subject)?;
    query.is_public = access::sees_public_view(&app.config, &head.headers, &query.stream);
    place(app, &query)?;
    let read::Content::Page(page) = &read::answer(app, &mut query).await?.content else {
        unreachable!("it was asked for")
    };
    Ok(page.clone().respond(&app.config, &head.headers))
}

/// Publish a list that was computed elsewhere
///
/// For 120 s it takes the place of the server's own list for that place, in its own order. A list with an
/// earlier `window_end` than the one in force is passed over. It needs the admin token.
#[utoipa::path(
    post, path = "/v1/internal/trends/refresh", tag = "trends",
    params(("stream" = Option<String>, Query, description = "By default `posts`.")),
    request_body = Refresh,
    responses(
        (status = 204, description = "It is published"),
        (status = "default", description = "It is not", body = Problem),
    ),
)]
pub(crate) async fn refresh(app: &App, head: &Parts, body: &mut Body) -> Result<Response, Problem> {
    let (parameters, refresh) =
        (Parameters::of(&head.uri, &["stream"])?, write::json::<Refresh>(app, head, body).await?);
    let stream = parameters.stream(POSTS)?;
    let (woeid, list) = refresh.check(app.store()?.pipeline.counts.nature(stream)?.0, wall_clock())?;
    let scope = read::scope_of(app.config.schema(stream), "region", &woeid)?;
    let query =
        Query { scope, ..Query::overall(stream, HOUR_MICROS, Subject::TrendList(Default::default())) };
    place(app, &query)?;
    app.published.set(query.stream, query.scope, list)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
