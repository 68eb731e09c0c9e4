//! Trying other scores: in the shadow of the live one, and on users.

pub(crate) mod events;
pub(crate) mod report;
pub(crate) mod shadow;

use axum::http::StatusCode;
use heyday_trend::{Formula, variant_of};
use xxhash_rust::xxh3::xxh3_64;

use crate::app::App;
use crate::problem::Problem;

pub struct Experiment {
    pub name: String,
    /// In order of their names.
    pub variants: Vec<(String, Formula)>,
}

impl Experiment {
    pub(crate) fn named<'a>(app: &'a App, name: &str) -> Result<&'a Self, Problem> {
        let found = app.local()?.counting.experiments.iter().find(|experiment| experiment.name == name);
        let why =
            || format!("there is no experiment `{name}`; the configuration's `experiments` declare them");
        found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, why()))
    }

    /// With other variants it is another experiment, since users change sides.
    fn id(&self) -> u64 {
        let variants = self.variants.iter().map(|(name, formula)| format!(" {name}={}", formula.name()));
        xxh3_64(format!("{}{}", self.name, String::from_iter(variants)).as_bytes())
    }

    pub(crate) fn variant_of(&self, user: &str) -> usize {
        variant_of(&self.name, user, self.variants.len())
    }
}
