//! A logistic regression that learns one case at a time, as an extended Kalman filter. It keeps no cases.

use serde::{Deserialize, Serialize};

use super::outlook::FEATURES;

type Vector = [f64; FEATURES];

/// How unsure each first weight is, and how much doubt comes back with each case, so that it follows a changing stream.
const FIRST_VARIANCE: f64 = 0.05;
const DRIFT: f64 = 2e-7;
const LEAST_SLOPE: f64 = 1e-4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Logistic {
    weights: Vector,
    covariance: [Vector; FEATURES],
}

fn dot(a: &Vector, b: &Vector) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn sigmoid(odds: f64) -> f64 {
    1.0 / (1.0 + (-odds).exp())
}

impl Logistic {
    pub fn new(weights: Vector) -> Self {
        let row = |row| std::array::from_fn(|column| if row == column { FIRST_VARIANCE } else { 0.0 });
        Self { weights, covariance: std::array::from_fn(row) }
    }

    pub fn probability(&self, features: &Vector) -> f64 {
        sigmoid(dot(&self.weights, features))
    }

    pub fn learn(&mut self, features: &Vector, is_so: bool) {
        let spread = self.covariance.map(|row| dot(&row, features));
        let odds = dot(&self.weights, features);
        let variance = dot(&spread, features);
        // The likeliest change of the odds is found by halving, since a plain step overshoots after a surprise.
        let truth = f64::from(u8::from(is_so));
        let mut range = -1.0..1.0;
        for _ in 0..24 {
            let step = f64::midpoint(range.start, range.end);
            let is_low = step < truth - sigmoid(odds + step * variance);
            range = if is_low { step..range.end } else { range.start..step };
        }
        let step = f64::midpoint(range.start, range.end);
        let probability = sigmoid(odds + step * variance);
        let slope = (probability * (1.0 - probability)).max(LEAST_SLOPE);
        for (at, row) in self.covariance.iter_mut().enumerate() {
            self.weights[at] += step * spread[at];
            for (cell, its) in row.iter_mut().zip(spread) {
                *cell -= spread[at] * its / (1.0 / slope + variance);
            }
            row[at] += if row[at] < FIRST_VARIANCE { DRIFT * slope } else { 0.0 };
        }
    }
}
