//! `POST /v1/experiments/{name}/events`: taking in an experiment's impressions and clicks.

use axum::http::request::Parts;
use axum::response::IntoResponse;
use heyday_db::{Rejection, Reply, wall_clock};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::Experiment;
use crate::http::write::idempotency_key;
use crate::http::{AppState, Handled, Parameters, PathPart, SmallBody};
use crate::json::Id;
use crate::meta_db::experiments::Exposure;
use crate::problem::{Problem, Result};
use crate::replies::Receipt;

const MAX_EVENT_BYTES: usize = 16_000;

/// Other fields are ignored.
#[derive(Deserialize, ToSchema)]
struct ExperimentEvent {
    user_id: Id,
    /// `impression` or `click`.
    r#type: String,
    /// The one that the user was shown. If it is not theirs, the event is rejected.
    variant: Option<String>,
}

fn exposure(experiment: &Experiment, event: &str) -> Result<Exposure, String> {
    if !event.starts_with('{') || event.len() > MAX_EVENT_BYTES {
        return Err("an event must be an object of up to 16 KB".into());
    }
    let ExperimentEvent { user_id, r#type, variant } =
        serde_json::from_str(event).map_err(|error| error.to_string())?;
    let user = String::from(user_id);
    let own = experiment.variant_of(&user);
    let own_name = &experiment.variants[own].0;
    if user.is_empty() {
        return Err("`user_id` is empty".into());
    }
    if variant.is_some_and(|variant| variant != *own_name) {
        return Err(format!("this user has the variant `{own_name}`"));
    }
    let (impressions, clicks) = match &*r#type.trim().to_ascii_lowercase() {
        "impression" => (1, 0),
        "click" => (0, 1),
        _ => return Err("`type` must be `impression` or `click`".into()),
    };
    Ok(Exposure { user, variant: own, impressions, clicks })
}

/// The text of each event. A line that is no JSON is one too, and so is rejected alone.
fn events_in(body: &str) -> impl Iterator<Item = &str> {
    let whole = serde_json::Deserializer::from_str(body).into_iter().map(|value| value.map(RawValue::get));
    let values = match whole.collect::<Result<Vec<&str>, _>>() {
        Ok(values) => values,
        Err(_) if body.trim_start().starts_with('[') => vec![body.trim()],
        Err(_) => body.lines().map(str::trim).filter(|line| !line.is_empty()).collect(),
    };
    values.into_iter().flat_map(|value| match serde_json::from_str::<Vec<&RawValue>>(value) {
        Ok(events) => events.into_iter().map(RawValue::get).collect(),
        Err(_) => vec![value],
    })
}

/// Take in an experiment's impressions and clicks
///
/// The body is laid out as for `/v1/events`, up to 1 MB. It needs the write token.
#[utoipa::path(
    post, path = "/v1/experiments/{name}/events", tag = "experiments",
    params(
        ("name" = String, Path, description = "As in the configuration"),
        ("Idempotency-Key" = Option<String>, Header, description = "For an hour, a repeat counts nothing."),
    ),
    request_body = Vec<ExperimentEvent>,
    responses(
        (status = 200, description = "The events are on disk", body = Receipt),
        (status = "default", description = "Nothing was counted", body = Problem),
    ),
)]
pub(crate) async fn take(
    app: AppState,
    PathPart(name): PathPart,
    head: Parts,
    SmallBody(body, _ticket): SmallBody,
) -> Handled {
    Parameters::of(&head.uri, &[])?;
    let experiment = app.local()?.counting.experiment(&name)?;
    let key = idempotency_key(&head)?;
    let id = experiment.id();
    let mut reply = Reply::default();
    let mut exposures = Vec::new();
    for (event, index) in events_in(&String::from_utf8_lossy(&body)).zip(0..) {
        match exposure(experiment, event) {
            Ok(exposure) => exposures.push(exposure),
            Err(error) => {
                reply.rejected += 1;
                if reply.errors.len() < Rejection::SHOWN {
                    reply.errors.push(Rejection { index, error });
                }
            }
        }
    }
    reply.accepted = exposures.len() as u32;
    let receipt = key.map(|key| [xxh3_64_with_seed(&key, id), xxh3_64(&body)]);
    let meta_db = app.local()?.meta_db.clone();
    tokio::task::spawn_blocking(move || meta_db.expose(id, &exposures, receipt, wall_clock())).await??;
    Ok(Receipt::new(reply).into_response())
}
