//! Every route, the right that it needs, and the OpenAPI description of them all.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{Modify, OpenApi};

use crate::access::{self, Right};
use crate::app::App;
use crate::problem::Problem;
use crate::{operations, read, write};

#[derive(OpenApi)]
#[openapi(
    info(title = "heyday", description = "Live top-K lists, with bounds that are always true.", license(name = "MIT OR Apache-2.0")),
    paths(
        write::events, read::trending, read::live, read::item, operations::checkpoint, operations::healthz,
        operations::readyz, operations::metrics, operations::openapi
    ),
    security((), ("token" = [])),
    modifiers(&Api),
)]
pub(crate) struct Api;

impl Modify for Api {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme("token", scheme);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Events,
    Trending,
    Live,
    Item,
    Checkpoint,
    Metrics,
    Health,
    Readiness,
    Description,
    Welcome,
    Unknown,
}

impl Route {
    fn of(path: &str) -> Self {
        match path {
            "/v1/trending" | "/trending" => Self::Trending,
            "/v1/events" => Self::Events,
            "/v1/trending/live" => Self::Live,
            "/v1/admin/checkpoint" => Self::Checkpoint,
            "/metrics" => Self::Metrics,
            "/healthz" => Self::Health,
            "/readyz" => Self::Readiness,
            "/openapi.json" => Self::Description,
            "/" => Self::Welcome,
            _ if path.len() > read::ITEMS.len() && path.starts_with(read::ITEMS) => Self::Item,
            _ => Self::Unknown,
        }
    }

    /// Its label in metrics, and the right that it needs.
    fn terms(self) -> (&'static str, Right) {
        match self {
            Self::Events => ("events", Right::Write),
            Self::Trending => ("trending", Right::Read),
            Self::Live => ("live", Right::Read),
            Self::Item => ("items", Right::Read),
            Self::Checkpoint => ("admin", Right::Admin),
            Self::Metrics => ("metrics", Right::Read),
            Self::Health | Self::Readiness | Self::Description | Self::Welcome | Self::Unknown => {
                ("other", Right::Public)
            }
        }
    }

    /// The rarer routes are boxed, which keeps this future small and a cached list quick.
    async fn serve(self, app: &Arc<App>, head: &Parts, body: &mut Body) -> Result<Response, Problem> {
        let methods =
            if matches!(self.terms().1, Right::Write | Right::Admin) { "POST" } else { "GET, HEAD" };
        match self {
            Self::Unknown => {
                Err(Problem::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
            }
            _ if !methods.split(", ").any(|method| head.method == method) => {
                Err(Problem::wrong_method(methods))
            }
            Self::Trending => read::trending(app, head).await,
            Self::Events => Box::pin(write::events(app, head, body)).await,
            Self::Live => Box::pin(read::live(app, head)).await,
            Self::Item => Box::pin(read::item(app, head)).await,
            Self::Checkpoint => Box::pin(operations::checkpoint(app)).await,
            Self::Metrics => Ok(Box::pin(operations::metrics(app)).await),
            Self::Health => Ok(operations::healthz()),
            Self::Readiness => operations::readyz(app),
            Self::Description => Ok(operations::openapi()),
            Self::Welcome => Ok(operations::welcome()),
        }
    }
}

pub(crate) async fn serve(app: &Arc<App>, head: Parts, mut body: Body) -> Response {
    let (config, started, route) = (&app.config, Instant::now(), Route::of(head.uri.path()));
    let ((label, right), is_shared) =
        (route.terms(), matches!(route, Route::Trending | Route::Live | Route::Item));
    let is_preflight = is_shared && head.method == Method::OPTIONS;
    let outcome = match access::check(config, right, &head.headers) {
        _ if is_preflight => Ok(StatusCode::NO_CONTENT.into_response()),
        Ok(()) => route.serve(app, &head, &mut body).await,
        Err(problem) => Err(problem),
    };
    let mut response = match outcome {
        Ok(response) => response,
        Err(problem) => Box::pin(write::refuse(body, config, problem)).await.into_response(),
    };
    if is_shared {
        access::share(config, &head.headers, response.headers_mut(), is_preflight);
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.metrics.observe_request(label, response.status(), started.elapsed());
    response
}
