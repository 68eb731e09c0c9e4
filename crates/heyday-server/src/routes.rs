//! Every route, the right that it needs, and the OpenAPI description of them all.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::Request;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tower_service::Service;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{Modify, OpenApi};

use crate::access::{self, Right, Sharing};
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

/// A request's label in metrics, and the right that it needs. Anything unknown is guarded too.
fn classify(method: &Method, path: &str) -> (&'static str, Right) {
    let (label, right) = match path {
        "/v1/trending" | "/trending" => ("trending", Right::Read),
        "/v1/trending/live" => ("live", Right::Read),
        "/v1/events" => ("events", Right::Write),
        "/metrics" => ("metrics", Right::Read),
        "/" | "/healthz" | "/readyz" | "/openapi.json" => ("other", Right::Public),
        _ if path.starts_with("/v1/items/") => ("items", Right::Read),
        _ if path.starts_with("/v1/admin/") => ("admin", Right::Admin),
        _ => ("other", Right::Read),
    };
    let changes = !matches!(*method, Method::GET | Method::HEAD);
    (label, if changes && right != Right::Admin { Right::Write } else { right })
}

#[derive(Clone)]
pub(crate) struct Routes {
    app: Arc<App>,
    router: Router,
}

impl Routes {
    pub fn new(app: Arc<App>) -> Self {
        let router = Router::new()
            .route("/v1/events", post(write::events))
            .route("/v1/trending", get(read::trending))
            .route("/trending", get(read::trending))
            .route("/v1/trending/live", get(read::live))
            .route("/v1/items/{*item}", get(read::item))
            .route("/v1/admin/checkpoint", post(operations::checkpoint))
            .route("/", get(operations::welcome))
            .route("/healthz", get(operations::healthz))
            .route("/readyz", get(operations::readyz))
            .route("/metrics", get(operations::metrics))
            .route("/openapi.json", get(operations::openapi))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them")
            })
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
            })
            .with_state(app.clone());
        Self { app, router }
    }

    pub async fn serve(mut self, request: Request) -> Response {
        let (config, started) = (&self.app.config, Instant::now());
        let (label, right) = classify(request.method(), request.uri().path());
        let is_shared = matches!(label, "trending" | "live" | "items");
        let sharing = is_shared.then(|| Sharing::new(config, request.headers()));
        let is_preflight = is_shared && request.method() == Method::OPTIONS;
        let mut response = match access::check(
            config,
            if is_preflight { Right::Public } else { right },
            request.headers(),
        ) {
            Ok(()) if is_preflight => StatusCode::NO_CONTENT.into_response(),
            Ok(()) => self.router.call(request).await.into_response(),
            Err(problem) => write::refuse(request.into_body(), config, problem).await.into_response(),
        };
        sharing.into_iter().for_each(|sharing| sharing.add_to(response.headers_mut(), is_preflight));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        self.app.metrics.observe_request(label, response.status(), started.elapsed());
        response
    }
}
