//! `GET /v1/moderation/warnings`: the terms that the forecast expects to trend soon.

use std::borrow::Cow;

use axum::http::request::Parts;
use heyday_core::MICROS_PER_SECOND;
use heyday_db::POSTS;
use heyday_query::{Answer, Subject};
use heyday_trend::{Forecast, rounded};
use serde::Serialize;
use utoipa::ToSchema;

use crate::backend::local::Learnt;
use crate::http::query::{LimitParameter, PlaceParameters, limit_in, place_of, place_parameters, query_in};
use crate::http::{AppState, Handled};
use crate::json::uncached;
use crate::problem::Problem;
use crate::replies::Setting;

#[derive(Serialize, ToSchema)]
#[schema(as = Warnings)]
struct WarningsReply<'a> {
    #[serde(flatten)]
    setting: Setting<'a>,
    /// The probabilities are of trending within so many seconds.
    horizon_s: i64,
    /// Whether the forecast has seen too few of this stream's rises to go by them alone.
    learning: bool,
    /// The likeliest first.
    warnings: Vec<Warning<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Warning<'a> {
    item_id: Cow<'a, str>,
    /// A term's most common spelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    /// Null unless such probabilities have come true on this stream, and always for a scope.
    #[schema(required)]
    probability: Option<f64>,
    /// In the last hour, and in the last five minutes. The true counts are never less.
    count: u64,
    latest_count: u64,
}

/// List the terms that are likely to trend in the next 15 minutes
///
/// Those that are rising or held are left out, and for the whole stream also those that were within the last hour.
#[utoipa::path(
    get, path = "/v1/moderation/warnings", tag = "moderation",
    params(PlaceParameters, LimitParameter),
    responses((status = 200, description = "The terms", body = WarningsReply), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn warnings(app: AppState, head: Parts) -> Handled {
    let parameters = place_parameters(&head.uri, &["limit"])?;
    let results = app.results()?;
    let limit = limit_in(&parameters)?;
    let query = query_in(&parameters, &app.config, POSTS, Subject::Outlook)?;
    place_of(&app, &query)?;
    let stream = &query.stream;
    if !results.db().settings().policy(stream).warns_early(app.backend.rules(stream)?.1) {
        let why = format!("the stream `{stream}` has no forecast; give it `early_warning = true`");
        return Err(Problem::not_found(why));
    }
    let answer = app.answer(&query).await?;
    let coverage = &answer.coverage;
    let Answer::Outlook(outlook) = &answer.answer else { unreachable!("it was asked for") };
    let now = coverage.moment().unwrap_or(0);
    let is_overall = query.scope.is_world();
    let (learning, warnings) = results.evaluator.model_state.with(stream, |Learnt { forecast, .. }| {
        let likeliest = forecast.warnings(now, outlook, is_overall).into_iter().take(limit);
        let warnings = likeliest.map(|(prospect, probability)| Warning {
            item_id: String::from_utf8_lossy(&prospect.key),
            name: prospect.name.as_deref(),
            probability: forecast.stands_by(probability, is_overall).then(|| rounded(probability)),
            count: prospect.count,
            latest_count: prospect.latest_count,
        });
        (forecast.is_learning(), warnings.collect())
    });
    let setting = Setting::new(coverage, &query.scope);
    let horizon_s = Forecast::HORIZON_MICROS / MICROS_PER_SECOND;
    Ok(uncached(&WarningsReply { setting, horizon_s, learning, warnings }))
}
