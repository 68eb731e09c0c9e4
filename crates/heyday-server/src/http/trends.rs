//! The routes under `/v1/trends`, in the manner of Twitter's.

use axum::http::StatusCode;
use axum::http::request::Parts;
use heyday_core::{HOUR, Resolution, link_stream};
use heyday_db::{POSTS, wall_clock};
use heyday_query::{Query, Subject};
use heyday_text::fold;
use heyday_trend::{Formula, Trend, tell};

use crate::app::App;
use crate::backend::local::hourly_trends;
use crate::external_lists::Refresh;
use crate::http::people::{profile_of, uncachable, user_of};
use crate::http::query::{
    LimitParameter, PlaceParameters, formula_in, limit_in, place_of, place_parameters, query_in, scope_of,
};
use crate::http::times::{TIME_PARAMETERS, TimeParameters, micros_of};
use crate::http::{AppState, Handled, JsonBody, Parameters, PathPart};
use crate::json::{timestamp, uncached};
use crate::problem::{Problem, Result, require};
use crate::replies::{Available, HistoryReply, Location, Page, TrendReply, TrendsReply, available_places};
use crate::stores::CANDIDATES;
use crate::{access, shown};

const MAX_HOURS: usize = 90 * 24;
const MAX_POINTS: i64 = 10_080;

/// The name and the score of the user's variant, if an experiment is named.
fn variant<'a>(app: &'a App, head: &Parts, given: &Parameters) -> Result<Option<&'a (String, Formula)>> {
    let user = given.get("user_id").map(String::from);
    let Some(name) = given.get("experiment") else {
        require(user.is_none(), "`user_id` goes with `experiment`")?;
        return Ok(None);
    };
    require(given.get("score").is_none(), "an `experiment` picks the `score`; give one of them")?;
    let user = if user.is_some() { user } else { user_of(&app.config, &head.headers)? };
    let experiment = app.local()?.counting.experiment(name)?;
    let user =
        user.ok_or_else(|| Problem::bad_request("an `experiment` needs a `user_id`, or a user's JWT"))?;
    Ok(Some(&experiment.variants[experiment.variant_of(&user)]))
}

/// List a place's trends
///
/// A list is at most 5 s old. If a new or tiny site has nothing rising, it has the most frequent terms, labelled
/// `popular`.
#[utoipa::path(
    get, path = "/v1/trends", tag = "trends",
    params(
        PlaceParameters,
        LimitParameter,
        TimeParameters,
        ("score" = Option<String>, Query, description = "`hot`, the default, `surprise`, `ratio`, `velocity`, `log-velocity` or `burst`."),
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
pub(crate) async fn list(app: AppState, head: Parts) -> Handled {
    let known = ["limit", "score", "personalized", "stories", "experiment", "user_id"];
    let given = place_parameters(&head.uri, &[&known, TIME_PARAMETERS].concat())?;
    let limit = limit_in(&given)?;
    let is_personal = given.flag("personalized")?;
    let variant = variant(&app, &head, &given)?;
    let user = if is_personal { user_of(&app.config, &head.headers)? } else { None };
    let formula = formula_in(&given)?.or(variant.map(|&(_, formula)| formula));
    let query = query_in(&given, &app.config, POSTS, Subject::Rising(formula.unwrap_or_default()))?;
    let place = place_of(&app, &query)?;
    let (rules, is_text) = app.backend.rules(&query.stream)?;

    let is_usual = formula.is_none() && query.window_micros == HOUR && query.since.is_none();
    let is_live = is_usual && query.at.is_none();
    let published = app.external_lists.get(&query.stream, &query.scope).filter(|_| is_live);
    let scope = (!query.scope.is_world()).then(|| query.scope.to_string());
    let mut reply = TrendsReply { location: Location::new(&place), scope, ..TrendsReply::default() };
    let result;
    let (trends, is_rising) = if let Some(list) = &published {
        reply.as_of = timestamp(list.window_end);
        reply.ttl_s = list.seconds_left();
        (&list.trends, true)
    } else {
        let recorded = if is_usual { shown::recorded_list(&app, &query).await? } else { None };
        reply.recomputed = query.at.is_some() && recorded.is_none();
        result = match recorded {
            Some(recorded) => recorded,
            None => app.answer(&query).await?,
        };
        if is_live {
            shown::note(&app, &query, &result);
        }
        let list = result.trend_list();
        reply.describe(&result.coverage, list);
        if list.rising.is_empty() { (&list.popular, false) } else { (&list.rising, true) }
    };
    // A trend list has seen the rules already.
    let is_shown = |trend: &&Trend| published.is_none() || !rules.is_blocked(&trend.figures.key, is_text);
    let is_public = access::sees_public_view(&app.config, &head.headers, &query.stream);
    let shown = trends.iter().filter(is_shown).filter(|trend| !(is_public && trend.is_private));
    let mut trends = Vec::from_iter(shown.take(CANDIDATES));
    // Without the profile, the public list is better than none.
    if let Some(user) = &user
        && let Ok(profile) = profile_of(&app, user).await
    {
        let scored = trends.iter().map(|trend| (&*trend.figures.key, trend.figures.score));
        trends = profile.order(scored, &rules).into_iter().map(|place| trends[place]).collect();
        reply.personalized = true;
    }
    let is_deleted = |id: &str| app.backend.is_deleted(&query.stream, id);
    reply.variant = variant.map(|(name, _)| &**name);
    let ranked = tell(&trends, given.flag("stories")?).zip(1..=limit);
    reply.trends = ranked.map(|(trend, rank)| TrendReply::new(rank, trend, is_rising, is_deleted)).collect();
    // A list that was recorded or published is from before today's blocks.
    for trend in &mut reply.trends {
        trend.headline.take_if(|headline| rules.is_blocked(fold(headline).as_bytes(), true));
    }
    if link_stream::is(&query.stream) {
        reply.trends.iter_mut().for_each(TrendReply::set_url);
    }
    // A cache must not give this URL's public list to a user either.
    if is_personal || variant.is_some() {
        return Ok(uncachable(uncached(&reply)));
    }
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
}

/// List the places that have a WOEID
#[utoipa::path(
    get, path = "/v1/trends/available", tag = "trends",
    responses(
        (status = 200, description = "The places", body = Vec<Available>),
        (status = 304, description = "They still have the tag given in `If-None-Match`"),
    ),
)]
pub(crate) async fn available(app: AppState, head: Parts) -> Handled {
    Parameters::of(&head.uri, &["stream"])?;
    Ok(Page::new(&available_places(&app.config)).respond(&app.config, &head.headers))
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
pub(crate) async fn history(app: AppState, PathPart(term): PathPart, head: Parts) -> Handled {
    let given = place_parameters(&head.uri, &["hours", "resolution", "at"])?;
    let minute = Resolution::Minute.micros();
    let hours = given.number("hours", "from 1 to 2,160", MAX_HOURS)?.unwrap_or(24);
    let step = given.read("resolution", "whole minutes up to 7d, such as 5m", |text| {
        micros_of(text, 7 * 24 * HOUR).filter(|micros| micros % minute == 0)
    })?;
    let micros = hours as i64 * HOUR;
    let step_micros = step.unwrap_or(if hours > 24 { HOUR } else { 5 * minute });
    let why = "that is more than the limit of 10,080 points; ask for a coarser `resolution`";
    require(micros / step_micros <= MAX_POINTS, why)?;
    let subject = Subject::Series { item: term, micros, step_micros };
    let mut query = query_in(&given, &app.config, POSTS, subject)?;
    query.is_public = access::sees_public_view(&app.config, &head.headers, &query.stream);
    place_of(&app, &query)?;
    let page = app.answer(&query).await?.page.clone().expect("a series has a page");
    Ok(page.respond(&app.config, &head.headers))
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
pub(crate) async fn refresh(
    app: AppState,
    head: Parts,
    JsonBody(refresh): JsonBody<Refresh>,
) -> Result<StatusCode> {
    let given = Parameters::of(&head.uri, &["stream"])?;
    let stream = given.stream(POSTS)?;
    let (rules, is_text) = app.backend.rules(stream)?;
    let (woeid, mut list) = refresh.check(is_text, wall_clock())?;
    let held_words = &app.db()?.settings().policy(stream).held_words;
    list.trends.retain(|Trend { figures, name, .. }| {
        held_words.hold_of_term(&rules, &figures.key, name.as_deref().unwrap_or_default(), is_text).is_none()
    });
    let scope = scope_of(app.config.schema(stream), "region", &woeid)?;
    let query = Query { scope, ..hourly_trends(stream) };
    place_of(&app, &query)?;
    app.external_lists.set(query.stream, query.scope, list)?;
    Ok(StatusCode::NO_CONTENT)
}
