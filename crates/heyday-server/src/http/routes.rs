//! Every route, with its handler and with what the guard must know of it.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, delete, get, post};
use heyday_db::POSTS;
use tower_service::Service;

use crate::access::Right;
use crate::app::App;
use crate::config::EVENTS;
use crate::http::guard::{GET, Guard, POST, Public, guard};
use crate::http::live::{self, LiveLists};
use crate::http::mastodon::{self, MastodonLists};
use crate::http::origin::{self, Origins};
use crate::http::shadow::{self, Shadows};
use crate::http::{
    dashboard, dashboard_files, erasure, exact, experiments, explain, exposures, feeds, lists, moderation,
    openapi, operations, otlp, people, review, streams, trends, warnings, write,
};
use crate::problem::Problem;

/// `GET /v1/trending` skips the router, whose layers would be a large part of what a cached list costs.
pub(crate) async fn route(app: &Arc<App>, router: &Router, request: Request) -> Result<Response, Infallible> {
    if request.uri().path() == "/v1/trending" && request.method() == Method::GET {
        let trending = async |request| lists::trending(State(app.clone()), request).await.into_response();
        return Ok(trending_guard().around(app, request, trending).await);
    }
    router.clone().call(request).await
}

fn trending_guard() -> Guard {
    list("trending", Public::WithStream(EVENTS))
}

/// For a route that shows a stream's items, also to other origins' pages.
fn list(label: &'static str, public: Public) -> Guard {
    Guard { is_shared: true, shows_terms: true, public, ..Guard::new(label, Right::Read, GET) }
}

pub(crate) fn router(app: &Arc<App>) -> Router {
    let open = |label| Guard::new(label, Right::Anybody, GET);
    let read = |label| Guard::new(label, Right::Read, GET);
    let write = |label| Guard::new(label, Right::Write, POST);
    let admin = |methods| Guard::new("admin", Right::Admin, methods);
    let terms = |label| Guard { shows_terms: true, ..read(label) };

    let (of_events, of_posts) = (Public::WithStream(EVENTS), Public::WithStream(POSTS));
    // These say nothing of any stream, and the handlers of the second ask who the user is.
    let places = Guard { is_shared: true, public: Public::WithAny, ..read("trends") };
    let interests =
        Guard { label: "interests", right: Right::Anybody, methods: "GET, HEAD, PUT, DELETE", ..places };

    let of_mastodon = list("mastodon", Public::WithMastodonStream);
    let mastodon_lists = MastodonLists::new(app);

    let routes: [(&str, Guard, MethodRouter<Arc<App>>); _] = [
        ("/v1/events", write("events"), post(write::events)),
        ("/v1/posts", write("posts"), post(write::posts)),
        ("/v1/logs", write("logs"), post(otlp::logs)),
        ("/v1/posts/{*id}", Guard { methods: "DELETE", ..write("posts") }, delete(moderation::delete_post)),
        ("/v1/trending", trending_guard(), get(lists::trending)),
        ("/trending", trending_guard(), get(lists::trending)),
        ("/v1/trending/live", list("live", of_events), get(live::live).with_state(LiveLists::new(app))),
        ("/v1/items/{*item}", list("items", of_events), get(lists::item)),
        ("/v1/explain", list("explain", Public::WithDimensions), get(explain::explain)),
        ("/v1/streams", read("streams"), get(streams::streams)),
        ("/v1/streams/{name}", admin("DELETE"), delete(streams::delete)),
        ("/v1/exact", list("exact", Public::Never), get(exact::exact)),
        ("/v1/trends", list("trends", of_posts), get(trends::list)),
        ("/v1/trends/available", places, get(trends::available)),
        ("/v1/trends/{term}/history", list("history", of_posts), get(trends::history)),
        (
            "/v1/trends/{term}/origin",
            list("origin", Public::Never),
            get(origin::origin).with_state(Origins::new(app)),
        ),
        ("/api/v1/trends", of_mastodon, get(mastodon::tags).with_state(mastodon_lists.clone())),
        ("/api/v1/trends/tags", of_mastodon, get(mastodon::tags).with_state(mastodon_lists.clone())),
        ("/api/v1/trends/links", of_mastodon, get(mastodon::links).with_state(mastodon_lists)),
        ("/api/v1/instance", Guard { is_shared: true, ..open("trends") }, get(mastodon::instance)),
        ("/api/v1/instance/", Guard { is_shared: true, ..open("trends") }, get(mastodon::instance)),
        ("/widget.js", open("widget"), get(dashboard_files::widget)),
        ("/widget/trends", Guard { right: Right::OnlyPublic, ..list("widget", of_posts) }, get(trends::list)),
        ("/feeds/v1/cursor", Guard { methods: GET, ..write("feeds") }, get(feeds::cursor)),
        ("/feeds/v1/events", write("feeds"), post(feeds::events)),
        ("/feeds/v1/posts", write("feeds"), post(feeds::posts)),
        ("/feeds/v1/closed", write("feeds"), post(feeds::closed)),
        ("/v1/internal/trends/refresh", admin(POST), post(trends::refresh)),
        ("/v1/users/me/interests", interests, get(people::get).put(people::put).delete(people::delete)),
        ("/v1/moderation/{action}", admin(POST), post(moderation::act)),
        ("/v1/moderation/queue", admin(GET), get(review::queue)),
        ("/v1/moderation/queue/{*term}", admin(GET), get(review::campaign)),
        ("/v1/moderation/rules", admin(GET), get(moderation::rules)),
        ("/v1/moderation/audit", admin(GET), get(moderation::audit)),
        ("/v1/moderation/warnings", admin(GET), get(warnings::warnings)),
        ("/v1/experiments", admin(GET), get(experiments::report)),
        ("/v1/experiments/shadow", admin(GET), get(shadow::shadow).with_state(Shadows::new(app))),
        ("/v1/experiments/{name}/events", write("experiments"), post(exposures::take)),
        ("/v1/admin/checkpoint", admin(POST), post(operations::checkpoint)),
        ("/v1/admin/erase", admin(POST), post(erasure::erase)),
        ("/metrics", read("metrics"), get(operations::metrics)),
        ("/healthz", open("other"), get(operations::healthz)),
        ("/readyz", open("other"), get(operations::readyz)),
        ("/openapi.json", open("other"), get(openapi::openapi)),
        ("/", open("dashboard"), get(dashboard_files::file)),
        ("/dashboard/{*file}", open("dashboard"), get(dashboard_files::file)),
        ("/dashboard/overview", read("dashboard"), get(dashboard::overview)),
        ("/dashboard/scopes", read("dashboard"), get(dashboard::scopes)),
        ("/dashboard/places", terms("dashboard"), get(dashboard::places)),
        ("/dashboard/totals", read("dashboard"), get(dashboard::totals)),
        ("/dashboard/samples", terms("dashboard"), get(dashboard::samples)),
    ];
    let guarded = |its: Guard, handler: MethodRouter<Arc<App>>| {
        handler.layer(from_fn_with_state((app.clone(), its), guard))
    };
    let unknown = guarded(Guard { methods: "", ..open("other") }, any(async || Problem::no_route()));
    let mut router = Router::new().fallback(unknown);
    for (path, its_guard, handler) in routes {
        router = router.route(path, guarded(its_guard, handler));
    }
    router.with_state(app.clone())
}
