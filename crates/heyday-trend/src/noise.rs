//! How far a scope's counts stray from what is expected when nothing is happening.
//!
//! Independent events would give Poisson counts, whose variance is their mean. Real events come in clumps, such as the
//! requests of one visit or the bytes of one download, and an item's rate swings from hour to hour. A negative binomial
//! count has both: its variance is `dispersion · mean + swing · mean²`.

use serde::{Deserialize, Serialize};

/// A smaller swing changes no figure, and would only lose precision.
const LEAST_SWING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    /// The count that is worth one independent event. It is in the unit of the weights, so every threshold that is a
    /// multiple of it gives the same list for grams as for kilograms.
    pub dispersion: f64,
    /// The variance of an item's rate, relative to its square. Swings of 30% make it 0.09.
    pub swing: f64,
}

impl Default for Noise {
    fn default() -> Self {
        Self::POISSON
    }
}

impl Noise {
    pub const POISSON: Self = Self { dispersion: 1.0, swing: 0.0 };

    /// The log-likelihood ratio of a count against what was expected, or 0 if it is no higher. It is half of what
    /// statisticians call the deviance.
    pub fn evidence(self, count: f64, expected: f64) -> f64 {
        if count <= expected {
            return 0.0;
        }
        let count = count / self.dispersion;
        let expected = expected / self.dispersion;
        let shape = 1.0 / self.swing.max(LEAST_SWING);
        count * (count / expected).ln() - (count + shape) * ((count - expected) / (expected + shape)).ln_1p()
    }

    /// The noise of a few minutes, which have their own swings on top of those of their hour.
    #[must_use]
    pub(crate) fn within(self, longer: Self) -> Self {
        Self { dispersion: self.dispersion.max(longer.dispersion), swing: self.swing + longer.swing }
    }
}
