//! Reading a request's parameters into a [`Query`], in one spelling, so that equal requests share a result.

use axum::http::Uri;
use axum::http::request::Parts;
use heyday_core::{MICROS_PER_SECOND, Resolution, Scope};
use heyday_db::wall_clock;
use heyday_input::{Place, Schema, TimeFormat};
use heyday_query::{Query, Subject};
use heyday_trend::Formula;
use utoipa::IntoParams;

use crate::access;
use crate::app::App;
use crate::config::{Config, EVENTS};
use crate::http::Parameters;
use crate::problem::{Problem, Result, require};
use crate::replies::Cut;
use crate::stores::{CANDIDATES, HOUR_MICROS};

const MAX_K: usize = 1_000;
const MAX_HALF_LIFE_MICROS: i64 = 366 * 24 * HOUR_MICROS;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct WindowParameters {
    /// By default `events`.
    stream: Option<String>,
    /// From `5s` to `7d`, rounded up to whole buckets; by default `1h`.
    window: Option<String>,
    /// A country code, a WOEID or any label.
    region: Option<String>,
    category: Option<String>,
    lang: Option<String>,
    /// `FIELD=VALUE` for any kind of scope that the stream has, or a region. Give one scope at most.
    scope: Option<String>,
    /// A past time. The window is the first that ends at or after it.
    at: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct ListParameters {
    /// The list's length; by default 10.
    #[param(minimum = 1, maximum = 1000)]
    k: Option<u32>,
    /// `count`, the default, `decayed` or `rising`.
    by: Option<String>,
    /// With `by=decayed`; by default a quarter of the window.
    half_life: Option<String>,
    /// With `by=rising`: `hot`, the default, `surprise`, `ratio`, `velocity`, `log-velocity` or `burst`.
    score: Option<String>,
    /// With `by=rising`: list only the first row of each story.
    stories: Option<bool>,
}

const WINDOW_PARAMETERS: &[&str] = &["stream", "window", "region", "category", "lang", "scope", "at"];
const LIST_PARAMETERS: &[&str] = &["k", "by", "half_life", "score", "stories"];

pub(crate) fn scope_of(schema: &Schema, field: &str, value: &str) -> Result<Scope> {
    schema.scope(field, value).ok_or_else(|| {
        let known = Vec::from_iter(schema.scope_fields()).join(", ");
        Problem::bad_request(format!(
            "this stream has no scope `{field}`, only {known}; declare it in the stream's `scopes`"
        ))
    })
}

pub(crate) fn micros_of(text: &str, most: i64) -> Option<i64> {
    let seconds = i64::try_from(heyday_input::seconds(text).ok()?).ok()?;
    seconds.checked_mul(MICROS_PER_SECOND).filter(|&micros| micros <= most)
}

fn past_time(text: &str) -> Option<i64> {
    // In a query string, the plus of an offset stands for a space unless it was escaped.
    let parse = |text: &str| TimeFormat::default().parse(text);
    let parts = text.rsplit_once(' ').filter(|_| text.contains('T'));
    let time = parts.and_then(|(time, offset)| parse(&format!("{time}+{offset}"))).or_else(|| parse(text));
    time.filter(|&time| time <= wall_clock() + 60 * MICROS_PER_SECOND)
}

pub(crate) fn formula_in(given: &Parameters) -> Result<Option<Formula>> {
    given.read("score", "`hot`, `surprise`, `ratio`, `velocity`, `log-velocity` or `burst`", Formula::named)
}

/// The one scope that the parameters name, however they do.
pub(crate) fn scope_in(given: &Parameters, config: &Config, stream: &str) -> Result<Scope> {
    let named = given.get("scope").map(|scope| scope.split_once('=').unwrap_or(("region", scope)));
    let short = ["region", "category", "lang"].into_iter().filter_map(|it| Some((it, given.get(it)?)));
    let mut scopes = short.chain(named).chain(given.get("woeid").map(|woeid| ("region", woeid)));
    let Some((field, value)) = scopes.next() else { return Ok(Scope::world()) };
    require(scopes.next().is_none(), "give one scope at most: each is counted by itself")?;
    if value.is_empty() {
        return Err(Problem::bad_request(format!("`scope={field}=` lacks a value")));
    }
    scope_of(config.schema(stream), field, value)
}

pub(crate) fn list_query(head: &Parts, config: &Config) -> Result<(Query, Cut)> {
    let given = Parameters::among(&head.uri, &[WINDOW_PARAMETERS, LIST_PARAMETERS])?;
    let k = given.number("k", "a whole number from 1 to 1,000", MAX_K)?.unwrap_or(10);
    let read = |text: &str| micros_of(text, MAX_HALF_LIFE_MICROS);
    let half_life = given.read("half_life", "from 1s to 366d, such as 10m", read)?;
    let mut query = query_in(&given, config, EVENTS, Subject::Top { k })?;
    let half_life_micros = half_life.unwrap_or(query.window_micros / 4);
    query.subject = match (given.get("by"), half_life, formula_in(&given)?) {
        (None | Some("count"), None, None) => Subject::Top { k },
        (None | Some("decayed"), _, None) => Subject::Decayed { k, half_life_micros },
        (None | Some("rising"), None, formula) => Subject::Rising(formula.unwrap_or_default()),
        (None | Some("count" | "decayed" | "rising"), ..) => {
            let why = "`half_life` goes with `by=decayed`, and `score` with `by=rising`";
            return Err(Problem::bad_request(why));
        }
        _ => return Err(Problem::bad_request("`by` must be `count`, `decayed` or `rising`")),
    };
    let is_rising = matches!(query.subject, Subject::Rising(_));
    let is_folded = given.flag("stories")?;
    require(is_rising || !is_folded, "`stories` goes with `by=rising`")?;
    let is_public = access::sees_public_view(config, &head.headers, &query.stream);
    query.is_public = is_public && !is_rising;
    Ok((query, Cut { k, is_public, is_folded }))
}

pub(crate) fn item_query(head: &Parts, config: &Config, item: String) -> Result<Query> {
    let given = Parameters::among(&head.uri, &[WINDOW_PARAMETERS])?;
    let query = query_in(&given, config, EVENTS, Subject::Item(item))?;
    Ok(Query { is_public: access::sees_public_view(config, &head.headers, &query.stream), ..query })
}

/// For a trusted reader, and by default of this `stream`.
pub(crate) fn query_in(given: &Parameters, config: &Config, stream: &str, subject: Subject) -> Result<Query> {
    let stream = given.stream(stream)?;
    let longest = Resolution::Hour.longest_window_micros();
    let window = given.read("window", "from 5s to 7d, such as 15m", |text| micros_of(text, longest))?;
    let at = given.read("at", "a time that is not in the future, such as 2026-03-01T14:00:00Z", past_time)?;
    let scope = scope_in(given, config, stream)?;
    let window_micros = window.unwrap_or(HOUR_MICROS);
    Ok(Query { stream: stream.into(), scope, window_micros, at, subject, is_public: false })
}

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

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct LimitParameter {
    /// By default 30.
    #[param(minimum = 1, maximum = 500)]
    limit: Option<u32>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct TrendListParameters {
    /// From `5s` to `7d`; by default `1h`.
    window: Option<String>,
    /// A past time.
    at: Option<String>,
}

pub(crate) fn place_parameters(uri: &Uri, more: &[&str]) -> Result<Parameters> {
    Parameters::among(uri, &[&["stream", "woeid", "lang", "category", "scope"], more])
}

pub(crate) fn limit_in(given: &Parameters) -> Result<usize> {
    Ok(given.number("limit", "from 1 to 500", CANDIDATES)?.unwrap_or(30))
}

/// A mistyped WOEID would give an empty list without a word.
pub(crate) fn place_of(app: &App, query: &Query) -> Result<Place> {
    let region = query.scope.region();
    match (app.config.places.find(region.unwrap_or("1")), region) {
        (Some(place), _) => Ok(place),
        (None, Some(label)) if app.backend.may_have_scope(&query.stream, &query.scope) => {
            Ok(Place { woeid: label.parse().ok(), name: label.into(), kind: "Town" })
        }
        _ => Err(Problem::not_found("there is no such place; /v1/trends/available lists them")),
    }
}
