//! What is done around every request: the check of its token and its method, the headers for other origins' pages, and
//! the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::header::{ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::access::{self, Right};
use crate::app::App;
use crate::config::{Config, EVENTS};
use crate::http::Parameters;
use crate::http::body::refuse;
use crate::http::query::has_only_public_fields;
use crate::problem::Problem;

pub(crate) const GET: &str = "GET, HEAD";
pub(crate) const POST: &str = "POST";

/// Marks a request whose connection is from beyond loopback.
#[derive(Clone)]
pub(crate) struct FromAfar;

/// When `--public` opens a route to anybody.
#[derive(Clone, Copy)]
pub(crate) enum Public {
    Never,
    /// When it names the request's stream, which by default is this one.
    WithStream(&'static str),
    /// The same for `events` by default, if the stream also has `public_dimensions`.
    WithDimensions,
    WithMastodonStream,
    WithAny,
}

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    /// The route's name in metrics.
    pub label: &'static str,
    pub right: Right,
    /// Empty for a path that is no route.
    pub methods: &'static str,
    pub public: Public,
    /// Whether pages of other origins may use it.
    pub is_shared: bool,
    /// Whether a reply could have a term that is blocked, or a post that is deleted.
    pub shows_terms: bool,
}

impl Guard {
    pub fn new(label: &'static str, right: Right, methods: &'static str) -> Self {
        Self { label, right, methods, public: Public::Never, is_shared: false, shows_terms: false }
    }

    fn is_public(self, config: &Config, uri: &Uri) -> bool {
        let has_public_stream = |default: &str| {
            let Ok(given) = Parameters::any(uri) else { return false };
            let stream = given.listed_stream(default);
            stream.is_ok_and(|stream| {
                config.is_public(&stream) && has_only_public_fields(&given, config, &stream)
            })
        };
        match self.public {
            _ if config.public.is_empty() => false,
            Public::Never => false,
            Public::WithStream(default) => has_public_stream(default),
            Public::WithMastodonStream => has_public_stream(&config.mastodon_stream),
            Public::WithDimensions => {
                let stream = Parameters::any(uri).and_then(|given| given.listed_stream(EVENTS));
                stream.is_ok_and(|stream| config.public_dimensions_of(&stream).is_some())
                    && has_public_stream(EVENTS)
            }
            Public::WithAny => true,
        }
    }

    async fn check(self, app: &App, head: &Parts, is_public: bool) -> Result<(), Problem> {
        if self.methods.is_empty() {
            return Err(Problem::no_route());
        }
        if !is_public {
            access::check(&app.config, self.right, head, head.extensions.get::<FromAfar>().is_some())?;
        }
        if self.shows_terms && !app.following.is_loaded() {
            Box::pin(app.following.wait()).await?;
        }
        if !self.methods.split(", ").any(|method| head.method == method) {
            return Err(Problem::wrong_method(self.methods));
        }
        Ok(())
    }

    pub async fn around(
        self,
        app: &App,
        request: Request,
        handler: impl AsyncFnOnce(Request) -> Response,
    ) -> Response {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        let origin = head.headers.get(ORIGIN).cloned();
        let is_public = self.is_public(&app.config, &head.uri);
        let is_preflight = self.is_shared && head.method == Method::OPTIONS;
        let mut response = if is_preflight {
            StatusCode::NO_CONTENT.into_response()
        } else if let Err(problem) = self.check(app, &head, is_public).await {
            Box::pin(refuse(body, &app.config, problem)).await.into_response()
        } else {
            handler(Request::from_parts(head, body)).await
        };
        if self.is_shared {
            access::share(
                &app.config,
                origin,
                response.headers_mut(),
                is_public,
                is_preflight.then_some(self.methods),
            );
        }
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        app.metrics.observe_request(self.label, response.status(), started.elapsed());
        response
    }
}

pub(crate) async fn guard(
    State((app, guard)): State<(Arc<App>, Guard)>,
    request: Request,
    next: Next,
) -> Response {
    guard.around(&app, request, |request| next.run(request)).await
}
