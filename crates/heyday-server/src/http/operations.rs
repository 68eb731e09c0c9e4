//! The routes for those who run the server.

use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};

use crate::http::scrape::scrape;
use crate::http::{AppState, Handled};
use crate::problem::{Problem, Result};

/// Say that the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It is", body = String)))]
pub(crate) async fn healthz() -> Response {
    ([(CACHE_CONTROL, "no-store")], "ok\n").into_response()
}

/// Say whether lists can be served
///
/// A server whose disk is full is still ready, since it can be read.
#[utoipa::path(
    get, path = "/readyz", tag = "operations", security(()),
    responses(
        (status = 200, description = "They can", body = String),
        (status = 503, description = "The server is starting, reading moderators' commands, catching up with Kafka, or stopping", body = Problem),
    ),
)]
pub(crate) async fn readyz(app: AppState) -> Handled {
    app.backend.check_ready()?;
    app.following.check()?;
    if *app.is_stopping.borrow() {
        return Err(Problem::stopping());
    }
    Ok(([(CACHE_CONTROL, "no-store")], "ready\n").into_response())
}

/// Give the metrics, for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "The metrics", content_type = "application/openmetrics-text", body = String)),
)]
pub(crate) async fn metrics(app: AppState) -> Response {
    scrape(&app).await.into_response()
}

/// Write a checkpoint now
///
/// It also trims the log and the history. It needs the admin token.
#[utoipa::path(
    post, path = "/v1/admin/checkpoint", tag = "operations",
    responses(
        (status = 204, description = "Everything acknowledged so far is in the history"),
        (status = "default", description = "No checkpoint was written", body = Problem),
    ),
)]
pub(crate) async fn checkpoint(app: AppState) -> Result<StatusCode> {
    let db = app.db()?.clone();
    tokio::task::spawn_blocking(move || db.flush()).await??;
    Ok(StatusCode::NO_CONTENT)
}
