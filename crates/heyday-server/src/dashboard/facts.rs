//! What the page needs beside the API.

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use heyday_db::{Clock, POSTS, wall_clock};
use heyday_input::Places;
use heyday_text::fold;
use heyday_trend::Formula;
use serde_json::{Value, json};

use crate::access;
use crate::app::{App, Role};
use crate::parameters::{EVENTS, Parameters};
use crate::problem::{Problem, uncached};
use crate::read::{self, Content, HOUR_MICROS, Query, Subject, timestamp};

const MAX_SCOPES: usize = 5_000;
const SAMPLES: usize = 5;

pub(crate) async fn overview(app: &App, head: &Parts) -> Result<Response, Problem> {
    let stream = |name: &str, written: Option<i64>| json!({"name": name, "written_at": timestamp(written)});
    let streams = match &app.role {
        Role::Serve(_) => {
            let counts = &app.store()?.pipeline.counts;
            let written = |name: &str| counts.nature(name).ok().and_then(|(_, written)| written);
            Vec::from_iter(counts.streams().iter().map(|(name, _)| stream(name, written(name))))
        }
        Role::Api(remote) => {
            let others =
                app.config.schemas.keys().map(String::as_str).filter(|name| ![EVENTS, POSTS].contains(name));
            let mut streams = Vec::new();
            for name in [EVENTS, POSTS].into_iter().chain(others).collect::<Vec<_>>() {
                let is_published = remote
                    .answer(app, &Query::overall(name, HOUR_MICROS, Subject::ByCount { k: 1 }))
                    .await
                    .is_ok();
                streams.push(stream(name, is_published.then(wall_clock)));
            }
            streams
        }
    };
    let (counting, tokens) = (app.local().ok().map(|local| &local.counting), &app.config.tokens);
    let overview = json!({
        "now": timestamp(Some(wall_clock())),
        "is_generated": counting.is_some_and(|counting| counting.demo.is_some()),
        "is_admin": access::is_admin(&app.config, head),
        "has_tokens": tokens.read.is_some() || tokens.write.is_some() || tokens.admin.is_some(),
        "has_counts": counting.is_some(),
        "is_event_clock": counting.is_some_and(|counting| counting.settings.clock == Clock::Event),
        "streams": streams,
    });
    Ok(uncached(StatusCode::OK, &overview))
}

/// A scope, with its name as people know it.
fn named(places: &Places, scope: &str) -> Value {
    let name = match scope.strip_prefix("region=") {
        Some(region) => places.find(region).map_or(region.into(), |place| place.name),
        None => scope.replacen('=', ": ", 1),
    };
    json!({"scope": scope, "name": name})
}

pub(crate) fn scopes(app: &App, head: &Parts) -> Result<Response, Problem> {
    let (parameters, places) = (Parameters::of(&head.uri, &["stream"])?, &app.config.places);
    let scopes = match &app.role {
        Role::Serve(_) => app.store()?.pipeline.counts.scopes(parameters.stream(EVENTS)?),
        Role::Api(_) => {
            places.iter().skip(1).filter_map(|place| Some(format!("region={}", place.woeid?))).collect()
        }
    };
    let scopes = scopes.iter().filter(|scope| scope.contains('=')).take(MAX_SCOPES);
    Ok(uncached(StatusCode::OK, &Value::from_iter(scopes.map(|scope| named(places, scope)))))
}

fn about_item(
    app: &App,
    head: &Parts,
    subject: impl FnOnce(&str) -> Subject,
) -> Result<(Query, String), Problem> {
    let parameters = Parameters::of(&head.uri, &["stream", "scope", "window", "at", "item"])?;
    let item = parameters.get("item").ok_or_else(|| Problem::bad_request("give an `item`"))?;
    Ok((Query::new(&parameters, &app.config, EVENTS, subject(item))?, item.into()))
}

/// The places with most of an item.
pub(crate) async fn places(app: &App, head: &Parts) -> Result<Response, Problem> {
    let (mut query, _) = about_item(app, head, |item| Subject::Places(item.into()))?;
    let Content::Places(found) = &read::answer(app, &mut query).await?.content else {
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
pub(crate) async fn samples(app: &App, head: &Parts) -> Result<Response, Problem> {
    let (mut query, item) = about_item(app, head, |_| Subject::TrendList(Formula::default()))?;
    let (answer, (rules, is_text)) = (read::answer(app, &mut query).await?, app.rules(&query.stream)?);
    let ((_, trend_list), key) =
        (answer.trend_list().expect("it was asked for"), if is_text { fold(&item) } else { item });
    let held = trend_list.held.iter().filter(|_| access::is_admin(&app.config, head));
    let trend = trend_list
        .rising
        .iter()
        .chain(held)
        .find(|trend| *trend.figures.key == *rules.target(key.as_bytes()));
    let ids =
        trend.into_iter().flat_map(|trend| &trend.samples).filter(|id| !app.is_deleted(&query.stream, id));
    Ok(uncached(StatusCode::OK, &Vec::from_iter(ids.take(SAMPLES))))
}
