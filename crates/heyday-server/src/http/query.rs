//! Reading a request's parameters into a [`Query`], in one spelling, so that equal requests share a result.

use axum::http::Uri;
use axum::http::request::Parts;
use heyday_core::{HOUR, Scope};
use heyday_input::{Field, Place, Schema};
use heyday_query::{Query, Selection, Subject};
use heyday_trend::Formula;
use utoipa::IntoParams;

use crate::access;
use crate::app::App;
use crate::config::{Config, EVENTS};
use crate::http::Parameters;
use crate::http::times::{TIME_PARAMETERS, Times, micros_of, times_in};
use crate::problem::{Problem, Result, require};
use crate::replies::ListView;
use crate::selection::select;
use crate::stores::CANDIDATES;

const MAX_K: usize = 1_000;
const MAX_OFFSET: usize = 9_000;
const MAX_PREFIX_BYTES: usize = 1_024;
const MAX_HALF_LIFE_MICROS: i64 = 366 * 24 * HOUR;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct StreamParameters {
    /// By default `events`.
    stream: Option<String>,
    /// For a stream of posts: `terms`, the default, or `links`.
    kind: Option<String>,
    /// A country code, a WOEID or any label.
    region: Option<String>,
    category: Option<String>,
    lang: Option<String>,
    /// `FIELD=VALUE` for any kind of scope that the stream has, or a region. A second scope is the same as a condition.
    scope: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct ListParameters {
    /// The list's length; by default 10.
    #[param(minimum = 1, maximum = 1000)]
    k: Option<u32>,
    /// How many rows to pass over; by default none.
    #[param(minimum = 0, maximum = 9000)]
    offset: Option<u32>,
    /// By count or by users: list only the items that start with this text.
    prefix: Option<String>,
    /// By count or by users: the field whose values are ranked in the place of items. It is a dimension, `item_id` or
    /// `user_id`. `ip/24` groups addresses by network, and `path/2` paths by their first two parts.
    key: Option<String>,
    /// By count or by users: keep only the events where `FIELD=VALUE`; also `!=`, `<`, `<=`, `>`, `>=`, `~REGEX` and
    /// `!~REGEX`. A network equals every address in it. Up to 16 may be given, and all must hold.
    r#where: Option<Vec<String>>,
    /// `count`, the default, `users`, `decayed` or `rising`.
    by: Option<String>,
    /// With `by=decayed`; by default a quarter of the window.
    half_life: Option<String>,
    /// With `by=rising`: `hot`, the default, `surprise`, `ratio`, `velocity`, `log-velocity` or `burst`.
    score: Option<String>,
    /// With `by=rising`: list only the first row of each story.
    stories: Option<bool>,
}

pub(crate) const STREAM_PARAMETERS: &[&str] = &["stream", "kind", "region", "category", "lang", "scope"];
const LIST_PARAMETERS: &[&str] =
    &["k", "offset", "prefix", "key", "where", "by", "half_life", "score", "stories"];

pub(crate) fn scope_of(schema: &Schema, field: &str, value: &str) -> Result<Scope> {
    schema.scope(field, value).ok_or_else(|| {
        let known = Vec::from_iter(schema.scope_fields()).join(", ");
        Problem::bad_request(format!(
            "this stream has no scope `{field}`, only {known}; declare it in the stream's `scopes`"
        ))
    })
}

pub(crate) fn formula_in(given: &Parameters) -> Result<Option<Formula>> {
    given.read("score", "`hot`, `surprise`, `ratio`, `velocity`, `log-velocity` or `burst`", Formula::named)
}

/// The scopes that the parameters name, however they do.
fn scopes_in(given: &Parameters, schema: &Schema) -> Result<Vec<Scope>> {
    let named = given.get("scope").map(|scope| scope.split_once('=').unwrap_or(("region", scope)));
    let short = ["region", "category", "lang"].into_iter().filter_map(|it| Some((it, given.get(it)?)));
    let mut scopes = Vec::new();
    for (field, value) in short.chain(named).chain(given.get("woeid").map(|woeid| ("region", woeid))) {
        if value.is_empty() {
            return Err(Problem::bad_request(format!("`scope={field}=` lacks a value")));
        }
        scopes.push(scope_of(schema, field, value)?);
    }
    Ok(scopes)
}

const ONE_SCOPE: &str = "give one scope at most: only lists by count or by users take more";

pub(crate) fn scope_in(given: &Parameters, config: &Config, stream: &str) -> Result<Scope> {
    let mut scopes = scopes_in(given, config.schema(stream))?;
    require(scopes.len() <= 1, ONE_SCOPE)?;
    Ok(scopes.pop().unwrap_or_default())
}

/// Several scopes are as many conditions.
fn selection_in(given: &Parameters, config: &Config, stream: &str) -> Result<(Scope, Selection)> {
    let schema = config.schema(stream);
    let scopes = scopes_in(given, schema)?;
    let named = scopes.iter().filter(|scope| !scope.is_world());
    let mut scope = scopes.first().cloned().unwrap_or_default();
    // A value may start with `=` itself.
    let named =
        Vec::from_iter(named.skip(usize::from(!scope.is_world())).map(|it| it.replacen('=', "==", 1)));
    let conditions = named.iter().map(String::as_str).chain(given.conditions());
    let selection =
        select(schema, given.get("key"), conditions, given.get("by") == Some("users"), &mut scope);
    Ok((scope, selection.map_err(Problem::bad_request)?))
}

/// Whether a request ranks and filters only by fields that anybody may.
pub(crate) fn has_only_public_fields(given: &Parameters, config: &Config, stream: &str) -> bool {
    let is_public =
        |name: &str| config.public_dimensions_of(stream).is_some_and(|names| names.contains(name));
    let is_public_field =
        |text: &str| text.parse().is_ok_and(|field: Field| is_public(field.name()) || is_public(text.trim()));
    let scopes = scopes_in(given, config.schema(stream)).unwrap_or_default();
    let is_plain =
        given.get("key").is_none() && given.conditions().next().is_none() && given.get("by") != Some("users");
    given.get("key").is_none_or(is_public_field)
        && given
            .conditions()
            .all(|text| text.split(['=', '!', '<', '>', '~']).next().is_some_and(is_public_field))
        && (given.get("by") != Some("users") || is_public("users"))
        && (is_plain && scopes.len() <= 1 || scopes.iter().filter_map(Scope::field).all(is_public))
}

pub(crate) fn list_parameters(uri: &Uri, more: &[&str]) -> Result<Parameters> {
    Parameters::among(uri, &[STREAM_PARAMETERS, TIME_PARAMETERS, LIST_PARAMETERS, more])
}

pub(crate) fn list_query(given: &Parameters, head: &Parts, config: &Config) -> Result<(Query, ListView)> {
    let offset = |text: &str| text.parse().ok().filter(|&offset| offset <= MAX_OFFSET);
    let offset = given.read("offset", "a whole number from 0 to 9,000", offset)?.unwrap_or(0);
    let k = offset + given.number("k", "a whole number from 1 to 1,000", MAX_K)?.unwrap_or(10);
    let read = |text: &str| micros_of(text, MAX_HALF_LIFE_MICROS);
    let half_life = given.read("half_life", "from 1s to 366d, such as 10m", read)?;
    let mut query = selecting_query_in(given, config, EVENTS, Subject::Top { k })?;
    let half_life_micros = half_life.unwrap_or(query.window_micros / 4);
    query.subject = match (given.get("by"), half_life, formula_in(given)?) {
        (None | Some("count" | "users"), None, None) => Subject::Top { k },
        (None | Some("decayed"), _, None) => Subject::Decayed { k, half_life_micros },
        (None | Some("rising"), None, formula) => Subject::Rising(formula.unwrap_or_default()),
        (None | Some("count" | "users" | "decayed" | "rising"), ..) => {
            let why = "`half_life` goes with `by=decayed`, and `score` with `by=rising`";
            return Err(Problem::bad_request(why));
        }
        _ => return Err(Problem::bad_request("`by` must be `count`, `users`, `decayed` or `rising`")),
    };
    let is_by_count = matches!(query.subject, Subject::Top { .. });
    require(
        is_by_count || query.selection.is_default(),
        "`key`, `where` and a second scope go with `by=count` or `by=users`",
    )?;
    if matches!(query.subject, Subject::Decayed { .. }) && query.since.is_some() && query.at.is_none() {
        require(half_life.is_some(), "a range without an end needs a `half_life`")?;
    }
    // A search box that is cleared sends an empty prefix.
    if let Some(prefix) = given.get("prefix").or((is_by_count && given.has("prefix")).then_some("")) {
        require(is_by_count, "`prefix` goes with `by=count` or `by=users`")?;
        require(prefix.len() <= MAX_PREFIX_BYTES, "`prefix` may have 1,024 bytes at most")?;
        query.subject = Subject::Completions { prefix: prefix.into(), k };
    }
    let is_rising = matches!(query.subject, Subject::Rising(_));
    let is_folded = given.flag("stories")?;
    require(is_rising || !is_folded, "`stories` goes with `by=rising`")?;
    let is_public = access::sees_public_view(config, &head.headers, &query.stream);
    query.is_public = is_public && !is_rising;
    Ok((query, ListView { k, offset, is_public, is_folded }))
}

pub(crate) fn item_query(head: &Parts, config: &Config, item: String) -> Result<Query> {
    let given = Parameters::among(&head.uri, &[STREAM_PARAMETERS, TIME_PARAMETERS])?;
    let query = query_in(&given, config, EVENTS, Subject::Item(item))?;
    Ok(Query { is_public: access::sees_public_view(config, &head.headers, &query.stream), ..query })
}

/// For a trusted reader, and by default of this `stream`.
pub(crate) fn query_in(given: &Parameters, config: &Config, stream: &str, subject: Subject) -> Result<Query> {
    let query = selecting_query_in(given, config, stream, subject)?;
    require(query.selection.is_default(), ONE_SCOPE)?;
    Ok(query)
}

/// The same, for a subject that can have a selection.
pub(crate) fn selecting_query_in(
    given: &Parameters,
    config: &Config,
    stream: &str,
    subject: Subject,
) -> Result<Query> {
    let stream = given.listed_stream(stream)?;
    let Times { window_micros, at, since } = times_in(given)?;
    let (scope, selection) = selection_in(given, config, &stream)?;
    Ok(Query { stream, scope, window_micros, at, since, subject, selection, is_public: false })
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct PlaceParameters {
    /// By default `posts`.
    stream: Option<String>,
    /// For a stream of posts: `terms`, the default, or `links`.
    kind: Option<String>,
    /// A WOEID or a country code; by default 1, the world.
    woeid: Option<String>,
    /// Another name for `woeid`.
    region: Option<String>,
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

pub(crate) fn place_parameters(uri: &Uri, more: &[&str]) -> Result<Parameters> {
    Parameters::among(uri, &[&["stream", "kind", "woeid", "region", "lang", "category", "scope"], more])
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
