//! The OpenAPI description, which is put together from the attributes of the handlers. `docs/api.md` is made from it.

use axum::response::Response;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{Modify, OpenApi};

use crate::alerts::Webhooks;
use crate::http::{
    dashboard_files, erasure, exact, experiments, explain, exposures, lists, live, mastodon, moderation,
    operations, origin, otlp, people, review, shadow, streams, trends, warnings, write,
};
use crate::json::uncached;

#[derive(OpenApi)]
#[openapi(
    info(title = "heyday", description = "Live top-K lists, with bounds that are always true.", license(name = "MIT OR Apache-2.0")),
    paths(
        write::events, write::posts, otlp::logs, lists::trending, live::live, lists::item, explain::explain, streams::streams, streams::delete,
        exact::exact, trends::list, trends::available,
        trends::history, origin::origin, trends::refresh, mastodon::tags, mastodon::links, people::get, people::put, people::delete, moderation::delete_post,
        moderation::act, review::queue, review::campaign, moderation::rules, moderation::audit, warnings::warnings,
        experiments::report, shadow::shadow, exposures::take, operations::checkpoint, erasure::erase, operations::healthz,
        operations::readyz, operations::metrics, openapi, dashboard_files::file, dashboard_files::widget
    ),
    security((), ("token" = [])),
    modifiers(&Api),
)]
pub(crate) struct Api;

impl Modify for Api {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        let components = api.components.get_or_insert_default();
        let webhooks = Webhooks::openapi();
        components.add_security_scheme("token", scheme);
        components.schemas.extend(webhooks.components.unwrap_or_default().schemas);
        api.webhooks = Some(webhooks.paths);
    }
}

/// Give this description
#[utoipa::path(get, path = "/openapi.json", tag = "operations", security(()), responses((status = 200, description = "OpenAPI", body = Object)))]
pub(crate) async fn openapi() -> Response {
    uncached(&Api::openapi())
}
