//! Signed-in users and their interests.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, VARY};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use heyday_trend::Profile;
use utoipa::ToSchema;

use crate::access;
use crate::app::App;
use crate::config::{Config, Tokens};
use crate::http::body::refuse;
use crate::http::{AppState, Handled, JsonBody};
use crate::json::uncached;
use crate::problem::{Problem, Result, require};
use crate::stores::{BRIEFLY, Guarded, PATIENTLY, ProfileStore};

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
pub(crate) fn user_of(config: &Config, headers: &HeaderMap) -> Result<Option<String>> {
    let Tokens { read, write, admin } = &config.tokens;
    let is_own = |token| access::is_token(headers, token);
    if !headers.contains_key(AUTHORIZATION) || [read, write, admin].into_iter().any(is_own) {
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

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self> {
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

fn profiles(app: &App) -> Result<&Guarded<dyn ProfileStore>> {
    let why = "`heyday api` has no profiles without --postgres or --cassandra";
    app.stores.profiles.as_ref().ok_or_else(|| Problem::not_found(why))
}

pub(crate) async fn profile_of(app: &App, user: &str) -> Result<Profile> {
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
pub(crate) async fn get(app: AppState, Me(user): Me) -> Handled {
    Ok(uncachable(uncached(&profile_of(&app, &user).await?)))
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
pub(crate) async fn put(app: AppState, me: Result<Me>, request: Request) -> Handled {
    let user = match me {
        Ok(Me(user)) => user,
        Err(problem) => return Err(refuse(request.into_body(), &app.config, problem).await),
    };
    let JsonBody(profile) = JsonBody::<Profile>::from_request(request, &app).await?;
    let topics = || profile.topic_weights.keys().chain(&profile.exclude_topics);
    let is_sound = |topic: &String| (1..=MAX_TOPIC_BYTES).contains(&topic.len()) && !topic.contains('\0');
    let are_sound = topics().count() <= MAX_TOPICS && topics().all(is_sound);
    require(are_sound, "there may be up to 1,000 topics, of 1 to 200 bytes each, without NUL")?;
    let are_in_range = profile.topic_weights.values().all(|weight| (0.0..=MAX_WEIGHT).contains(weight));
    require(are_in_range, "a weight must be from 0 to 1,000")?;
    profiles(&app)?.call(PATIENTLY, |profiles| profiles.set(&user, Some(&profile))).await?;
    Ok(uncachable(uncached(&profile)))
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
pub(crate) async fn delete(app: AppState, Me(user): Me) -> Handled {
    profiles(&app)?.call(PATIENTLY, |profiles| profiles.set(&user, None)).await?;
    Ok(uncachable(StatusCode::NO_CONTENT.into_response()))
}
