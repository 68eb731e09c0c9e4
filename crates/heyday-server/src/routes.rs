//! Every route, the right that it needs, and the OpenAPI description of them all.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use heyday_db::POSTS;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{Modify, OpenApi};

use crate::access::{self, Right};
use crate::alerts::Webhooks;
use crate::app::App;
use crate::dashboard::{self, facts};
use crate::experiments::{events, report, shadow};
use crate::insight::{origin, warnings};
use crate::parameters::{EVENTS, Parameters};
use crate::problem::Problem;
use crate::{Config, exact, moderation, operations, people, read, trends, write};

#[derive(OpenApi)]
#[openapi(
    info(title = "heyday", description = "Live top-K lists, with bounds that are always true.", license(name = "MIT OR Apache-2.0")),
    paths(
        write::events, write::posts, read::trending, read::live::live, read::item, exact::exact, trends::list, trends::available,
        trends::history, origin::origin, trends::refresh, people::get, people::put, people::delete, moderation::delete_post,
        moderation::act, moderation::queue, moderation::rules, moderation::audit, warnings::warnings,
        report::report, shadow::shadow, events::take, operations::checkpoint, operations::healthz,
        operations::readyz, operations::metrics, operations::openapi, dashboard::file
    ),
    security((), ("token" = [])),
    modifiers(&Api),
)]
pub(crate) struct Api;

impl Modify for Api {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        let (components, webhooks) = (api.components.get_or_insert_default(), Webhooks::openapi());
        components.add_security_scheme("token", scheme);
        components.schemas.extend(webhooks.components.unwrap_or_default().schemas);
        api.webhooks = Some(webhooks.paths);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Events,
    Posts,
    Post,
    Trending,
    Live,
    Item,
    Exact,
    Trends,
    Available,
    History,
    Origin,
    Refresh,
    Interests,
    Action,
    Queue,
    Rules,
    Audit,
    Warnings,
    Experiments,
    Shadow,
    Exposures,
    Checkpoint,
    Metrics,
    Health,
    Readiness,
    Description,
    Dashboard,
    Overview,
    Scopes,
    Places,
    Samples,
    Unknown,
}

const GET: &str = "GET, HEAD";
const POST: &str = "POST";

impl Route {
    fn of(path: &str) -> Self {
        let has_part = |before: &str, after: &str| {
            path.strip_prefix(before)
                .and_then(|rest| rest.strip_suffix(after))
                .is_some_and(|part| !part.is_empty())
        };
        match path {
            "/v1/trending" | "/trending" => Self::Trending,
            "/v1/events" => Self::Events,
            "/v1/posts" => Self::Posts,
            "/v1/trending/live" => Self::Live,
            "/v1/exact" => Self::Exact,
            "/v1/trends" => Self::Trends,
            "/v1/trends/available" => Self::Available,
            "/v1/internal/trends/refresh" => Self::Refresh,
            "/v1/users/me/interests" => Self::Interests,
            "/v1/moderation/queue" => Self::Queue,
            "/v1/moderation/rules" => Self::Rules,
            "/v1/moderation/audit" => Self::Audit,
            "/v1/moderation/warnings" => Self::Warnings,
            "/v1/experiments" => Self::Experiments,
            "/v1/experiments/shadow" => Self::Shadow,
            "/v1/admin/checkpoint" => Self::Checkpoint,
            "/metrics" => Self::Metrics,
            "/healthz" => Self::Health,
            "/readyz" => Self::Readiness,
            "/openapi.json" => Self::Description,
            "/dashboard/overview" => Self::Overview,
            "/dashboard/scopes" => Self::Scopes,
            "/dashboard/places" => Self::Places,
            "/dashboard/samples" => Self::Samples,
            _ if path == "/" || has_part(dashboard::PATH, "") => Self::Dashboard,
            _ if has_part(read::ITEMS, "") => Self::Item,
            _ if has_part(trends::HISTORY[0], trends::HISTORY[1]) => Self::History,
            _ if has_part(origin::PATH[0], origin::PATH[1]) => Self::Origin,
            _ if has_part(events::PATH[0], events::PATH[1]) => Self::Exposures,
            _ if has_part(moderation::POSTS_PATH, "") => Self::Post,
            _ if has_part(moderation::PATH, "") => Self::Action,
            _ => Self::Unknown,
        }
    }

    /// Its label in metrics, the right that it needs, and its methods.
    fn terms(self) -> (&'static str, Right, &'static str) {
        match self {
            Self::Events => ("events", Right::Write, POST),
            Self::Posts => ("posts", Right::Write, POST),
            Self::Post => ("posts", Right::Write, "DELETE"),
            Self::Trending => ("trending", Right::Read, GET),
            Self::Live => ("live", Right::Read, GET),
            Self::Item => ("items", Right::Read, GET),
            Self::Exact => ("exact", Right::Read, GET),
            Self::Trends | Self::Available => ("trends", Right::Read, GET),
            Self::History => ("history", Right::Read, GET),
            Self::Origin => ("origin", Right::Read, GET),
            Self::Exposures => ("experiments", Right::Write, POST),
            // Its handlers ask who the user is.
            Self::Interests => ("interests", Right::Anybody, "GET, HEAD, PUT, DELETE"),
            Self::Action | Self::Refresh | Self::Checkpoint => ("admin", Right::Admin, POST),
            Self::Queue | Self::Rules | Self::Audit | Self::Warnings | Self::Experiments | Self::Shadow => {
                ("admin", Right::Admin, GET)
            }
            Self::Dashboard => ("dashboard", Right::Anybody, GET),
            Self::Overview | Self::Scopes | Self::Places | Self::Samples => ("dashboard", Right::Read, GET),
            Self::Metrics => ("metrics", Right::Read, GET),
            Self::Health | Self::Readiness | Self::Description | Self::Unknown => {
                ("other", Right::Anybody, GET)
            }
        }
    }

    /// Whether pages of other origins may use it.
    fn is_shared(self) -> bool {
        use Route::*;
        matches!(self, Trending | Live | Item | Exact | Trends | Available | History | Origin | Interests)
    }

    /// Whether `--public` opens this request to anybody.
    fn is_public(self, config: &Config, uri: &Uri) -> bool {
        let default = match self {
            _ if config.public.is_empty() => return false,
            Self::Trending | Self::Live | Self::Item => EVENTS,
            Self::Trends | Self::History => POSTS,
            // These say nothing of any stream, and the second needs a JWT.
            Self::Available | Self::Interests => return true,
            _ => return false,
        };
        Parameters::any(uri)
            .is_ok_and(|it| it.stream(default).is_ok_and(|stream| config.public.contains(stream)))
    }

    /// Whether a reply could have a term that is blocked, or a post that is deleted.
    fn shows_terms(self) -> bool {
        use Route::*;
        matches!(self, Trending | Live | Item | Exact | Trends | History | Origin | Places | Samples)
    }

    async fn serve(self, app: &Arc<App>, head: &Parts, body: &mut Body) -> Result<Response, Problem> {
        let methods = self.terms().2;
        if self.shows_terms() && !app.following.is_loaded() {
            Box::pin(app.following.wait()).await?;
        }
        match self {
            Self::Unknown => Err(Problem::no_route()),
            _ if !methods.split(", ").any(|method| head.method == method) => {
                Err(Problem::wrong_method(methods))
            }
            Self::Trending => read::trending(app, head).await,
            // Boxed, which keeps this future small and a cached list quick.
            _ => Box::pin(self.serve_other(app, head, body)).await,
        }
    }

    async fn serve_other(self, app: &Arc<App>, head: &Parts, body: &mut Body) -> Result<Response, Problem> {
        match self {
            Self::Events => write::events(app, head, body).await,
            Self::Posts => write::posts(app, head, body).await,
            Self::Post => moderation::delete_post(app, head).await,
            Self::Live => read::live::live(app, head).await,
            Self::Item => read::item(app, head).await,
            Self::Exact => exact::exact(app, head).await,
            Self::Trends => trends::list(app, head).await,
            Self::Available => trends::available(app, head),
            Self::History => trends::history(app, head).await,
            Self::Origin => origin::origin(app, head).await,
            Self::Warnings => warnings::warnings(app, head).await,
            Self::Experiments => report::report(app, head).await,
            Self::Shadow => shadow::shadow(app, head).await,
            Self::Exposures => events::take(app, head, body).await,
            Self::Refresh => trends::refresh(app, head, body).await,
            Self::Interests if head.method == Method::PUT => people::put(app, head, body).await,
            Self::Interests if head.method == Method::DELETE => people::delete(app, head).await,
            Self::Interests => people::get(app, head).await,
            Self::Action => moderation::act(app, head, body).await,
            Self::Queue => moderation::queue(app, head).await,
            Self::Rules => moderation::rules(app, head),
            Self::Audit => moderation::audit(app, head),
            Self::Checkpoint => operations::checkpoint(app).await,
            Self::Metrics => Ok(operations::metrics(app).await),
            Self::Health => Ok(operations::healthz()),
            Self::Readiness => operations::readyz(app),
            Self::Description => Ok(operations::openapi()),
            Self::Dashboard => dashboard::file(head),
            Self::Overview => facts::overview(app, head).await,
            Self::Scopes => facts::scopes(app, head),
            Self::Places => facts::places(app, head).await,
            Self::Samples => facts::samples(app, head).await,
            Self::Trending | Self::Unknown => unreachable!("these were served"),
        }
    }
}

/// `is_remote` says that the connection is from beyond loopback.
pub(crate) async fn serve(app: &Arc<App>, head: Parts, mut body: Body, is_remote: bool) -> Response {
    let (config, started, route) = (&app.config, Instant::now(), Route::of(head.uri.path()));
    let ((label, right, methods), is_shared) = (route.terms(), route.is_shared());
    let is_preflight = is_shared && head.method == Method::OPTIONS;
    let is_public = route.is_public(config, &head.uri);
    let outcome =
        match access::check(config, if is_public { Right::Anybody } else { right }, &head, is_remote) {
            _ if is_preflight => Ok(StatusCode::NO_CONTENT.into_response()),
            Ok(()) => route.serve(app, &head, &mut body).await,
            Err(problem) => Err(problem),
        };
    let mut response = match outcome {
        Ok(response) => response,
        Err(problem) => Box::pin(write::refuse(body, config, problem)).await.into_response(),
    };
    if is_shared {
        access::share(
            config,
            &head.headers,
            response.headers_mut(),
            is_public,
            is_preflight.then_some(methods),
        );
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.metrics.observe_request(label, response.status(), started.elapsed());
    response
}
