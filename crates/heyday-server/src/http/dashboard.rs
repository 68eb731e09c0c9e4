//! What the dashboard needs beside the API. These routes are the page's own, and may change with it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use heyday_core::Scope;
use heyday_db::{Clock, wall_clock};
use heyday_input::Places;
use heyday_query::{Answer, Query, Subject};
use heyday_text::fold;
use heyday_trend::Formula;
use serde_json::{Value, json};

use crate::access;
use crate::app::App;
use crate::config::EVENTS;
use crate::http::parameters::Parameters;
use crate::http::query::query_in;
use crate::json::{timestamp, uncached};
use crate::problem::Problem;

const MAX_SCOPES: usize = 5_000;
const SAMPLES: usize = 5;

pub(crate) async fn overview(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let streams = app.backend.streams().await?;
    let streams = Vec::from_iter(
        streams.into_iter().map(|(name, written)| json!({"name": name, "written_at": timestamp(written)})),
    );
    let counting = app.local().ok().map(|local| &local.counting);
    let tokens = &app.config.tokens;
    let overview = json!({
        "now": timestamp(Some(wall_clock())),
        "is_generated": counting.is_some_and(|counting| counting.demo.is_some()),
        "is_admin": access::is_admin(&app.config, &head),
        "has_tokens": tokens.read.is_some() || tokens.write.is_some() || tokens.admin.is_some(),
        "has_counts": counting.is_some(),
        "is_event_clock": counting.is_some_and(|counting| counting.settings.clock == Clock::Event),
        "streams": streams,
    });
    Ok(uncached(StatusCode::OK, &overview))
}

/// A scope, with its name as people know it.
fn named(places: &Places, scope: &Scope) -> Value {
    let name = match scope.region() {
        Some(region) => places.find(region).map_or(region.into(), |place| place.name),
        None => scope.replacen('=', ": ", 1),
    };
    json!({"scope": scope, "name": name})
}

pub(crate) async fn scopes(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let parameters = Parameters::of(&head.uri, &["stream"])?;
    let places = &app.config.places;
    let scopes = app.backend.scopes(parameters.stream(EVENTS)?)?;
    let scopes = scopes.iter().filter(|scope| !scope.is_world()).take(MAX_SCOPES);
    Ok(uncached(StatusCode::OK, &Value::from_iter(scopes.map(|scope| named(places, scope)))))
}

fn about_item(
    app: &App,
    head: &Parts,
    subject: impl FnOnce(&str) -> Subject,
) -> Result<(Query, String), Problem> {
    let parameters = Parameters::of(&head.uri, &["stream", "scope", "window", "at", "item"])?;
    let item = parameters.get("item").ok_or_else(|| Problem::bad_request("give an `item`"))?;
    Ok((query_in(&parameters, &app.config, EVENTS, subject(item))?, item.into()))
}

/// The places with most of an item.
pub(crate) async fn places(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let (query, _) = about_item(&app, &head, |item| Subject::Places(item.into()))?;
    let Answer::Places(found) = &app.answer(&query).await?.answer else {
        unreachable!("they were asked for")
    };
    let places = found.iter().map(|(scope, bounds)| {
        let mut place = named(&app.config.places, scope);
        (place["lower"], place["upper"]) = (bounds.lower.into(), bounds.upper.into());
        place
    });
    Ok(uncached(StatusCode::OK, &Value::from_iter(places)))
}

/// The ids of some posts of a term that is rising. Only an administrator gets those of one that is held.
pub(crate) async fn samples(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let (query, item) = about_item(&app, &head, |_| Subject::Rising(Formula::default()))?;
    let answer = app.answer(&query).await?;
    let (rules, is_text) = app.backend.rules(&query.stream)?;
    let trend_list = answer.trend_list();
    let key = if is_text { fold(&item) } else { item };
    let held = trend_list.held.iter().filter(|_| access::is_admin(&app.config, &head));
    let trend = trend_list
        .rising
        .iter()
        .chain(held)
        .find(|trend| *trend.figures.key == *rules.target(key.as_bytes()));
    let ids = trend
        .into_iter()
        .flat_map(|trend| &trend.samples)
        .filter(|id| !app.backend.is_deleted(&query.stream, id));
    Ok(uncached(StatusCode::OK, &Vec::from_iter(ids.take(SAMPLES))))
}
