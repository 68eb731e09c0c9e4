//! `GET /v1/trending` and `GET /v1/items/{item}`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::response::Response;
use heyday_query::{Answer, Query};

use crate::app::App;
use crate::backend::result::QueryResult;
use crate::http::parameters::PathPart;
use crate::http::query::{ListParameters, WindowParameters, item_query, list_query};
use crate::problem::Problem;
use crate::replies::item::ItemReply;
use crate::replies::list::{Cut, ListReply, Setting};
use crate::replies::page::Page;

pub(crate) fn page_of(result: &QueryResult, query: &Query, cut: Cut) -> Page {
    match &result.page {
        Some(page) => page.clone(),
        None => Page::new(&ListReply::rising(
            Setting::new(&result.coverage, &query.scope),
            result.trend_list(),
            cut,
        )),
    }
}

/// List the leading items
///
/// Also served at `/trending`. An acknowledged event shows within a second.
#[utoipa::path(
    get, path = "/v1/trending", tag = "read",
    params(WindowParameters, ListParameters),
    responses(
        (status = 200, description = "The list", body = ListReply),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = 404, description = "There is no such stream, or no counts are kept of that window", body = Problem),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn trending(State(app): State<Arc<App>>, request: Request) -> Result<Response, Problem> {
    let (head, _) = request.into_parts();
    let (query, cut) = list_query(&head, &app.config)?;
    let answer = app.answer(&query).await?;
    Ok(page_of(&answer, &query, cut).respond(&app.config, &head.headers))
}

/// Look up any item, and say why it is or is not trending
#[utoipa::path(
    get, path = "/v1/items/{item}", tag = "read",
    params(("item" = String, Path, description = "Percent-encoded"), WindowParameters),
    responses(
        (status = 200, description = "The bounds on its count", body = ItemReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn item(
    State(app): State<Arc<App>>,
    PathPart(item): PathPart,
    head: Parts,
) -> Result<Response, Problem> {
    let query = item_query(&head, &app.config, item)?;
    let for_trends = query.rising();
    let results = app.results()?;
    let (trend_list, answer) = tokio::join!(results.get(&for_trends), app.answer(&query));
    let (answer, trend_list) = (answer?, trend_list?);
    let Answer::Item(item) = &answer.answer else { unreachable!("an item was asked for") };
    let reply = ItemReply::new(
        Setting::new(&answer.coverage, &query.scope),
        item,
        trend_list.trend_list(),
        query.is_public,
    );
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
}
