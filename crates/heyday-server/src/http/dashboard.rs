//! What the dashboard needs beside the API. These routes are the page's own, and may change with it.

use axum::http::request::Parts;
use heyday_core::{MICROS_PER_SECOND, Resolution, Scope, round_down};
use heyday_db::{Clock, Feed, FeedStatus, wall_clock};
use heyday_input::Places;
use heyday_query::{Answer, Query, Subject};
use heyday_trend::Formula;
use serde_json::{Value, json};

use crate::access;
use crate::app::App;
use crate::config::{EVENTS, Files, Loading};
use crate::http::query::{query_in, selecting_query_in};
use crate::http::times::TIME_PARAMETERS;
use crate::http::{AppState, Handled, Parameters};
use crate::json::{Count, timestamp, uncached};
use crate::problem::{Problem, Result};

const MAX_SCOPES: usize = 5_000;
const SAMPLES: usize = 5;
/// A chart takes the shortest of these steps that gives it no more than so many.
const STEP_SECONDS: [i64; 8] = [5, 60, 300, 3_600, 6 * 3_600, 86_400, 7 * 86_400, 30 * 86_400];
const MAX_STEPS: i64 = 200;

/// With the range that has all of their events, in whole minutes.
fn files(files: &dyn Files) -> Value {
    let Loading { share, events, times, is_done } = files.loading();
    let minute = Resolution::Minute.micros();
    let range =
        times.map(|times| (round_down(times.start, minute), round_down(times.end - 1, minute) + minute));
    let (since, until) = range.unzip();
    json!({
        "names": files.names(), "share": share, "events": events, "is_done": is_done,
        "since": timestamp(since), "until": timestamp(until),
    })
}

fn feed(feed: &dyn Feed) -> Option<Value> {
    let FeedStatus { service, state, cause, gap, .. } = feed.status()?;
    let gap = gap.map(|gap| json!({"since": timestamp(gap.start), "until": timestamp(gap.end)}));
    let read_until = timestamp(feed.caught_up_at());
    Some(json!({
        "stream": feed.stream(), "service": service, "state": state, "cause": cause, "gap": gap, "read_until": read_until,
    }))
}

pub(crate) async fn overview(app: AppState, head: Parts) -> Handled {
    let stream = |(name, written): (_, Option<_>)| json!({"name": name, "written_at": timestamp(written)});
    let streams = Vec::from_iter(app.backend.streams().await?.into_iter().map(stream));
    let counting = app.local().ok().map(|local| &local.counting);
    let tokens = &app.config.tokens;
    let overview = json!({
        "now": timestamp(wall_clock()),
        "is_generated": counting.is_some_and(|counting| counting.demo.is_some()),
        "is_admin": access::is_admin(&app.config, &head),
        "has_tokens": tokens.read.is_some() || tokens.write.is_some() || tokens.admin.is_some(),
        "has_counts": counting.is_some(),
        "is_event_clock": counting.is_some_and(|counting| counting.settings.clock == Clock::Event),
        "streams": streams,
        "feeds": Vec::from_iter(counting.iter().flat_map(|it| &it.feeds).filter_map(|it| feed(&**it))),
        "files": counting.and_then(|counting| counting.files.as_deref()).map(files),
    });
    Ok(uncached(&overview))
}

/// A scope, with its name as people know it.
fn named(places: &Places, scope: &Scope) -> Value {
    let name = match scope.region() {
        Some(region) => places.find(region).map_or(region.into(), |place| place.name),
        None => scope.replacen('=', ": ", 1),
    };
    json!({"scope": scope, "name": name})
}

pub(crate) async fn scopes(app: AppState, head: Parts) -> Handled {
    let parameters = Parameters::of(&head.uri, &["stream"])?;
    let places = &app.config.places;
    let scopes = app.backend.scopes(&parameters.listed_stream(EVENTS)?)?;
    let scopes = scopes.iter().filter(|scope| !scope.is_world()).take(MAX_SCOPES);
    Ok(uncached(&Value::from_iter(scopes.map(|scope| named(places, scope)))))
}

fn about_item(app: &App, head: &Parts, subject: fn(&str) -> Subject) -> Result<(Query, String)> {
    let parameters = Parameters::among(&head.uri, &[&["stream", "scope", "item"], TIME_PARAMETERS])?;
    let item = parameters.get("item").ok_or_else(|| Problem::bad_request("give an `item`"))?;
    Ok((query_in(&parameters, &app.config, EVENTS, subject(item))?, item.into()))
}

/// The places with most of an item.
pub(crate) async fn places(app: AppState, head: Parts) -> Handled {
    let (query, _) = about_item(&app, &head, |item| Subject::Places(item.into()))?;
    let Answer::Places(found) = &app.answer(&query).await?.answer else {
        unreachable!("they were asked for")
    };
    let places = found.iter().map(|(scope, bounds)| {
        let mut place = named(&app.config.places, scope);
        place["lower"] = json!(Count(bounds.lower));
        place["upper"] = json!(Count(bounds.upper));
        place
    });
    Ok(uncached(&Value::from_iter(places)))
}

/// The total of each step of a window, for its chart.
pub(crate) async fn totals(app: AppState, head: Parts) -> Handled {
    let given = Parameters::among(&head.uri, &[&["stream", "scope", "where"], TIME_PARAMETERS])?;
    let mut query = selecting_query_in(&given, &app.config, EVENTS, Subject::Top { k: 1 })?;
    let micros =
        query.since.filter(|_| query.at.is_none()).map_or(query.window_micros, |since| wall_clock() - since);
    let steps = STEP_SECONDS.map(|seconds| seconds * MICROS_PER_SECOND);
    let step_micros =
        steps.into_iter().find(|step| micros <= MAX_STEPS * step).unwrap_or(steps[steps.len() - 1]);
    query.subject = Subject::Totals { step_micros };
    let result = app.answer(&query).await?;
    let Answer::Totals(steps) = &result.answer else { unreachable!("they were asked for") };
    let steps = Vec::from_iter(
        steps.iter().map(|&(start, total)| json!({"ts": timestamp(start), "total": Count(total)})),
    );
    let (start, end) = result.coverage.times.as_ref().map(|times| (times.start, times.end)).unzip();
    Ok(uncached(&json!({"window_start": timestamp(start), "window_end": timestamp(end), "steps": steps})))
}

/// The ids of some posts of a term that is rising. Only an administrator gets those of one that is held.
pub(crate) async fn samples(app: AppState, head: Parts) -> Handled {
    let (query, item) = about_item(&app, &head, |_| Subject::Rising(Formula::default()))?;
    let answer = app.answer(&query).await?;
    let (rules, is_text) = app.backend.rules(&query.stream)?;
    let list = answer.trend_list();
    let key = app.config.key_of(&query.stream, is_text, &item);
    let held = list.held.iter().filter(|_| access::is_admin(&app.config, &head));
    let trend = list.rising.iter().chain(held).find(|it| *it.figures.key == *rules.target(key.as_bytes()));
    let ids = trend.map_or(&[][..], |trend| &trend.samples).iter();
    let ids = ids.filter(|id| !app.backend.is_deleted(&query.stream, id));
    Ok(uncached(&Vec::from_iter(ids.take(SAMPLES))))
}
