//! `GET /v1/trending` and `GET /v1/items/{item}`: a window's leading items, and the figures of any one item.

use axum::extract::Request;
use axum::http::request::Parts;
use heyday_query::{Answer, Query};

use crate::backend::QueryResult;
use crate::http::query::{ListParameters, StreamParameters, item_query, list_parameters, list_query};
use crate::http::times::TimeParameters;
use crate::http::{AppState, Handled, PathPart};
use crate::problem::Problem;
use crate::replies::{ItemReply, ListReply, ListView, Page, Setting, respond_with_csv};

fn reply_of<'a>(result: &'a QueryResult, query: &'a Query, view: ListView) -> ListReply<'a> {
    let setting = Setting::new(&result.coverage, &query.scope);
    let reply = match &result.answer {
        Answer::Top(list) => ListReply::by_count(setting, query, list, view.k),
        Answer::Decayed(list) => ListReply::decayed(setting, list),
        _ => ListReply::rising(setting, result.trend_list(), view),
    };
    reply.without_first(view.offset)
}

pub(crate) fn page_of(result: &QueryResult, query: &Query, view: ListView) -> Page {
    let written = result.page.clone().filter(|_| view.offset == 0);
    written.unwrap_or_else(|| Page::new(&reply_of(result, query, view)))
}

/// List the leading items
///
/// Also served at `/trending`. An acknowledged event shows within a second.
#[utoipa::path(
    get, path = "/v1/trending", tag = "read",
    params(
        StreamParameters, TimeParameters, ListParameters,
        ("format" = Option<String>, Query, description = "`json`, the default, or `csv`."),
    ),
    responses(
        (status = 200, description = "The list", body = ListReply),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = 404, description = "There is no such stream, or no counts are kept of that window", body = Problem),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn trending(app: AppState, request: Request) -> Handled {
    let (head, _) = request.into_parts();
    let given = list_parameters(&head.uri, &["format"])?;
    let is_csv = given.choice("format", "`json` or `csv`", &[("json", false), ("csv", true)])?;
    let (query, view) = list_query(&given, &head, &app.config)?;
    let answer = app.answer(&query).await?;
    if is_csv {
        return Ok(respond_with_csv(reply_of(&answer, &query, view).to_csv(), &app.config, &head.headers));
    }
    Ok(page_of(&answer, &query, view).respond(&app.config, &head.headers))
}

/// Look up any item, and say why it is or is not trending
#[utoipa::path(
    get, path = "/v1/items/{item}", tag = "read",
    params(("item" = String, Path, description = "Percent-encoded"), StreamParameters, TimeParameters),
    responses(
        (status = 200, description = "The bounds on its count", body = ItemReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn item(app: AppState, PathPart(item): PathPart, head: Parts) -> Handled {
    let query = item_query(&head, &app.config, item)?;
    let for_trends = query.rising();
    let results = app.results()?;
    let (trend_list, answer) = tokio::join!(results.get(&for_trends), app.answer(&query));
    let (answer, trend_list) = (answer?, trend_list?);
    let Answer::Item(item) = &answer.answer else { unreachable!("an item was asked for") };
    let setting = Setting::new(&answer.coverage, &query.scope);
    let reply = ItemReply::new(setting, item, trend_list.trend_list(), query.is_public);
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
}
