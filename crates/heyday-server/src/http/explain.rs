//! `GET /v1/explain`: the few conditions that account for what grew in a window.

use axum::http::StatusCode;
use axum::http::request::Parts;
use heyday_query::{Answer, Query, Subject};

use crate::access;
use crate::config::EVENTS;
use crate::http::query::{STREAM_PARAMETERS, StreamParameters, selecting_query_in};
use crate::http::times::{TIME_PARAMETERS, TimeParameters};
use crate::http::{AppState, Handled, Parameters};
use crate::problem::Problem;
use crate::replies::{ExplanationReply, Page};

/// Say what grew in a window
///
/// It names the networks, paths and other values, alone or in pairs, that are far above their usual counts.
#[utoipa::path(
    get, path = "/v1/explain", tag = "read",
    params(
        StreamParameters, TimeParameters,
        ("where" = Option<Vec<String>>, Query, description = "Look only at the events that meet these conditions."),
    ),
    responses(
        (status = 200, description = "The causes, if there are any", body = ExplanationReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = 404, description = "There is no such stream, or too few of its events are kept", body = Problem),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn explain(app: AppState, head: Parts) -> Handled {
    let given = Parameters::among(&head.uri, &[STREAM_PARAMETERS, TIME_PARAMETERS, &["where"]])?;
    let stream = &given.listed_stream(EVENTS)?;
    let mut fields = app.explaining_fields(stream)?;
    let is_public = access::sees_public_view(&app.config, &head.headers, stream);
    // Without any, the guard has let in only those who may read everything.
    if let Some(public) = app.config.public_dimensions_of(stream).filter(|_| is_public) {
        fields.retain(|name| public.contains(name));
        if fields.is_empty() {
            let why =
                "this stream is public, so without a token a cause may name only its `public_dimensions`";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
    }
    let query =
        Query { is_public, ..selecting_query_in(&given, &app.config, EVENTS, Subject::Causes { fields })? };
    let result = app.answer(&query).await?;
    let Answer::Causes(explanation) = &result.answer else { unreachable!("they were asked for") };
    Ok(Page::new(&ExplanationReply::new(&result.coverage, explanation)).respond(&app.config, &head.headers))
}
