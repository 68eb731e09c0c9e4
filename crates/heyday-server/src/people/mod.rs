//! Signed-in users and their interests.

mod jwt;
mod local;

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, VARY};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use heyday_db::ProfileStore;
use heyday_trend::Profile;
use utoipa::ToSchema;

pub use self::jwt::{JwtKeys, Verifier};
pub(crate) use self::local::{LocalProfiles, move_to_shared_store};
use crate::app::App;
use crate::breaker::{BRIEFLY, Guarded, PATIENTLY};
use crate::problem::{Problem, uncached};
use crate::{Config, Tokens, access, write};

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
pub(crate) fn user(config: &Config, headers: &HeaderMap) -> Result<Option<String>, Problem> {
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

fn me(app: &App, head: &Parts) -> Result<String, Problem> {
    user(&app.config, &head.headers)?
        .ok_or_else(|| unauthorized("this needs a user's JWT, as `Authorization: Bearer TOKEN`".into()))
}

/// Keeps a reply out of every cache.
pub(crate) fn private(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
    response.headers_mut().append(VARY, HeaderValue::from_static("Authorization"));
    response
}

fn profiles(app: &App) -> Result<&Guarded<dyn ProfileStore>, Problem> {
    let why = "`heyday api` has no profiles without --postgres or --cassandra";
    app.profiles.as_ref().ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, why))
}

pub(crate) async fn profile(app: &App, user: &str) -> Result<Profile, Problem> {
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
pub(crate) async fn get(app: &App, head: &Parts) -> Result<Response, Problem> {
    Ok(private(uncached(StatusCode::OK, &profile(app, &me(app, head)?).await?)))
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
pub(crate) async fn put(app: &App, head: &Parts, body: &mut Body) -> Result<Response, Problem> {
    let (user, profile) = (me(app, head)?, write::json::<Profile>(app, head, body).await?);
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
    profiles(app)?.call(PATIENTLY, |profiles| profiles.set(&user, Some(&profile))).await?;
    Ok(private(uncached(StatusCode::OK, &profile)))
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
pub(crate) async fn delete(app: &App, head: &Parts) -> Result<Response, Problem> {
    let user = me(app, head)?;
    profiles(app)?.call(PATIENTLY, |profiles| profiles.set(&user, None)).await?;
    Ok(private(StatusCode::NO_CONTENT.into_response()))
}
