//! `GET /v1/experiments`: each variant's click-through rate, and whether one has won.

use axum::http::request::Parts;
use heyday_trend::{Arm, winner};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::Experiment;
use crate::http::{AppState, Handled, Parameters};
use crate::json::uncached;
use crate::problem::Problem;

const TOO_FEW: &str = "each variant needs 200 users, 30 of whom clicked, and no few who saw most of it";

#[derive(Serialize, ToSchema)]
#[schema(as = Experiment)]
struct Report<'a> {
    name: &'a str,
    /// `not enough yet`, or `winner`.
    verdict: &'static str,
    /// The variant that is surely clicked more than each other.
    #[schema(required)]
    winner: Option<&'a str>,
    reason: &'static str,
    variants: Vec<Variant<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Variant<'a> {
    name: &'a str,
    score: &'static str,
    /// Those with an impression.
    users: u64,
    impressions: u64,
    /// A user has no more of these than impressions.
    clicks: u64,
    /// Clicks over impressions.
    #[schema(required)]
    ctr: Option<f64>,
    /// At 95%, however often it is looked at. Null with too little data.
    #[schema(required)]
    ctr_interval: Option<[f64; 2]>,
}

impl<'a> Report<'a> {
    fn new(experiment: &'a Experiment, arms: &[Arm]) -> Self {
        let winner = winner(arms).map(|at| &*experiment.variants[at].0);
        let (verdict, reason) = match (winner, arms.iter().all(|arm| arm.interval().is_some())) {
            (Some(_), _) => ("winner", "its rate is above each other variant's by more than chance allows"),
            (None, true) => ("not enough yet", "the leading variants differ by no more than chance allows"),
            (None, false) => ("not enough yet", TOO_FEW),
        };
        let variants = experiment.variants.iter().zip(arms).map(|((name, formula), arm)| Variant {
            name,
            score: formula.name(),
            users: arm.users as u64,
            impressions: arm.impressions as u64,
            clicks: arm.clicks as u64,
            ctr: arm.rate(),
            ctr_interval: arm.interval(),
        });
        Self { name: &experiment.name, verdict, winner, reason, variants: variants.collect() }
    }
}

/// Report each experiment's click-through rates
#[utoipa::path(
    get, path = "/v1/experiments", tag = "experiments",
    responses((status = 200, description = "The experiments", body = Vec<Report>), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn report(app: AppState, head: Parts) -> Handled {
    Parameters::of(&head.uri, &[])?;
    let local = app.local()?;
    let mut reports = Vec::new();
    for experiment in &local.counting.experiments {
        let meta_db = local.meta_db.clone();
        let id = experiment.id();
        let variants = experiment.variants.len();
        let arms = tokio::task::spawn_blocking(move || meta_db.arms(id, variants)).await??;
        reports.push(Report::new(experiment, &arms));
    }
    Ok(uncached(&reports))
}
