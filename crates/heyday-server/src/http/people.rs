//! Signed-in users and their interests.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, VARY};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use heyday_trend::Profile;
use utoipa::ToSchema;

use crate::access;
use crate::app::App;
use crate::config::{Config, Tokens};
use crate::http::body::JsonBody;
use crate::json::uncached;
use crate::problem::Problem;
use crate::stores::ProfileStore;
use crate::stores::breaker::{BRIEFLY, Guarded, PATIENTLY};

const MAX_TOPICS: usize = 1_000;
const MAX_TOPIC_BYTES: usize = 200;
const MAX_WEIGHT: f64 = 1_000.0;

/// A topic is a term in any spelling, with or without `#`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes a `Profile`")]
struct Interests {
    /// From 0 to 1,000. Any other topic weighs 0.5.
    topic_weights: Option<BTreeMap<String, f64>>,
    /// Muting a word also mutes its hashtag, and phrases with it.
    exclude_topics: Option<Vec<String>>,
}

fn unauthorized(why: String) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, why)
}

/// Who sent a request. Nobody did if it has no token, or one of the server's own.
pub(crate) fn user_of(config: &Config, headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let Tokens { read, write, admin } = &config.tokens;
    if !headers.contains_key(AUTHORIZATION)
        || [read, write, admin].into_iter().any(|token| access::is_token(headers, token))
    {
        return Ok(None);
    }
    let subject = match (&config.verifier, access::bearer(headers)) {
        (None, _) => Err("the server has neither --jwt-secret nor --jwt-key".into()),
        (_, None) => Err("it must be sent as `Authorization: Bearer TOKEN`".into()),
        (Some(verifier), Some(token)) => verifier.subject(token),
    };
    subject.map(Some).map_err(|why| unauthorized(format!("the token is refused: {why}")))
}

/// The subject of a request's JWT.
pub(crate) struct Me(String);

impl FromRequestParts<Arc<App>> for Me {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let why = "this needs a user's JWT, as `Authorization: Bearer TOKEN`";
        user_of(&app.config, &head.headers)?.map(Self).ok_or_else(|| unauthorized(why.into()))
    }
}

/// Keeps a reply out of every cache.
pub(crate) fn uncachable(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
    response.headers_mut().append(VARY, HeaderValue::from_static("Authorization"));
    response
}

fn profiles(app: &App) -> Result<&Guarded<dyn ProfileStore>, Problem> {
    let why = "`heyday api` has no profiles without --postgres or --cassandra";
    app.stores.profiles.as_ref().ok_or_else(|| Problem::not_found(why))
}

pub(crate) async fn profile_of(app: &App, user: &str) -> Result<Profile, Problem> {
    Ok(profiles(app)?.call(BRIEFLY, |profiles| profiles.get(user)).await?.unwrap_or_default())
}

/// Give the interests of the JWT's subject
#[utoipa::path(
    get, path = "/v1/users/me/interests", tag = "users", security(("token" = [])),
    responses(
        (status = 200, description = "They are empty unless they were set", body = Interests),
        (status = 401, description = "There is no valid JWT", body = Problem),
    ),
)]
pub(crate) async fn get(State(app): State<Arc<App>>, Me(user): Me) -> Result<Response, Problem> {
    Ok(uncachable(uncached(StatusCode::OK, &profile_of(&app, &user).await?)))
}

/// Replace them
#[utoipa::path(
    put, path = "/v1/users/me/interests", tag = "users", security(("token" = [])), request_body = Interests,
    responses(
        (status = 200, description = "They are on disk", body = Interests),
        (status = 401, description = "There is no valid JWT", body = Problem),
        (status = "default", description = "They were not changed", body = Problem),
    ),
)]
pub(crate) async fn put(
    State(app): State<Arc<App>>,
    Me(user): Me,
    JsonBody(profile): JsonBody<Profile>,
) -> Result<Response, Problem> {
    let topics = || profile.topic_weights.keys().chain(&profile.exclude_topics);
    if topics().count() > MAX_TOPICS
        || topics().any(|topic| !(1..=MAX_TOPIC_BYTES).contains(&topic.len()) || topic.contains('\0'))
    {
        return Err(Problem::bad_request(
            "there may be up to 1,000 topics, of 1 to 200 bytes each, without NUL",
        ));
    }
    if profile.topic_weights.values().any(|weight| !(0.0..=MAX_WEIGHT).contains(weight)) {
        return Err(Problem::bad_request("a weight must be from 0 to 1,000"));
    }
    profiles(&app)?.call(PATIENTLY, |profiles| profiles.set(&user, Some(&profile))).await?;
    Ok(uncachable(uncached(StatusCode::OK, &profile)))
}

/// Delete them
#[utoipa::path(
    delete, path = "/v1/users/me/interests", tag = "users", security(("token" = [])),
    responses(
        (status = 204, description = "They are gone"),
        (status = 401, description = "There is no valid JWT", body = Problem),
        (status = "default", description = "They were not deleted", body = Problem),
    ),
)]
pub(crate) async fn delete(State(app): State<Arc<App>>, Me(user): Me) -> Result<Response, Problem> {
    profiles(&app)?.call(PATIENTLY, |profiles| profiles.set(&user, None)).await?;
    Ok(uncachable(StatusCode::NO_CONTENT.into_response()))
}
