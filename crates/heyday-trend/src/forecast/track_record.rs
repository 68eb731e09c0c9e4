//! Whether a forecast's probabilities have come true on its own stream. Each is scored before the forecast learns from
//! its case.

use serde::{Deserialize, Serialize};

/// Probabilities are judged in bands that begin at these.
const BANDS: [f64; 4] = [0.0, 0.05, 0.2, 0.5];
/// A band is judged once it has promised so many rises, and forgets half of its past when it has promised the second.
const LEAST_RISES: f64 = 30.0;
const MOST_RISES: f64 = 600.0;
/// The rises that came may be more or fewer than those promised by this factor.
const TOLERANCE: f64 = 1.25;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Band {
    cases: f64,
    promised: f64,
    rises: f64,
    squared_error: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TrackRecord([Band; BANDS.len()]);

fn band_of(probability: f64) -> usize {
    BANDS.partition_point(|&least| least <= probability).saturating_sub(1)
}

impl TrackRecord {
    pub fn add(&mut self, probability: f64, has_risen: bool) {
        let outcome = f64::from(u8::from(has_risen));
        let Band { cases, promised, rises, squared_error } = &mut self.0[band_of(probability)];
        *cases += 1.0;
        *promised += probability;
        *rises += outcome;
        *squared_error += (probability - outcome).powi(2);
        if promised.max(*rises) > MOST_RISES {
            for sum in [cases, promised, rises, squared_error] {
                *sum /= 2.0;
            }
        }
    }

    /// Whether probabilities like this one were about right, and all of them better than giving every term the same.
    pub fn supports(&self, probability: f64) -> bool {
        let sum = |figure: fn(&Band) -> f64| self.0.iter().map(figure).sum::<f64>();
        let all_rises = sum(|band| band.rises);
        let error_of_base_rate = all_rises * (1.0 - all_rises / sum(|band| band.cases));
        let Band { promised, rises, .. } = self.0[band_of(probability)];
        promised >= LEAST_RISES
            && (promised / TOLERANCE..=promised * TOLERANCE).contains(&rises)
            && sum(|band| band.squared_error) < error_of_base_rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_probabilities_that_came_true_are_supported() {
        let mut record = TrackRecord::default();
        assert!(!record.supports(0.1));
        for n in 0..1_000 {
            record.add(0.1, n % 10 == 0);
            record.add(0.4, n % 5 == 0);
            record.add(0.9, n % 10 > 0);
        }
        assert_eq!([0.01, 0.1, 0.4, 0.9].map(|it| record.supports(it)), [false, true, false, true]);
    }
}
