//! Which variant a user gets, and whether one is clicked more than the others.
//!
//! A user's clicks go together, so errors are worked out from users and not from impressions. People look at a test
//! again and again, so the intervals are a confidence sequence: they hold at every look at once.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The chance of ever naming a winner among equal variants.
const ERROR: f64 = 0.05;
/// Each variant needs so many users, and so many who clicked.
const LEAST_USERS: f64 = 200.0;
const LEAST_CLICKERS: f64 = 30.0;
/// Intervals are tightest for about ten times this many users in a variant.
const TUNED_USERS: f64 = 500.0;

/// It never changes, or users would change sides.
pub fn variant_of(experiment: &str, user: &str, variants: usize) -> usize {
    (xxh3_64_with_seed(user.as_bytes(), xxh3_64(experiment.as_bytes())) % variants as u64) as usize
}

/// Sums over a variant's users.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arm {
    pub users: f64,
    pub clickers: f64,
    pub impressions: f64,
    pub clicks: f64,
    /// Of impressions squared, impressions times clicks, and clicks squared.
    pub products: [f64; 3],
}

/// How many standard errors an interval reaches, by Robbins' normal mixture.
fn reach(users: f64, error: f64) -> f64 {
    let ratio = users / TUNED_USERS;
    ((1.0 + 1.0 / ratio) * ((1.0 + ratio) / (error * error)).ln()).sqrt()
}

impl Arm {
    /// A click counts only once its impression has come.
    pub fn add_user(&mut self, impressions: u64, clicks: u64) {
        let shown = impressions as f64;
        let clicked = clicks.min(impressions) as f64;
        self.users += shown.min(1.0);
        self.clickers += clicked.min(1.0);
        self.impressions += shown;
        self.clicks += clicked;
        self.products[0] += shown * shown;
        self.products[1] += shown * clicked;
        self.products[2] += clicked * clicked;
    }

    pub fn rate(&self) -> Option<f64> {
        (self.impressions > 0.0).then(|| self.clicks / self.impressions)
    }

    /// Of the rate, by the delta method. `None` with too little data.
    fn variance(&self) -> Option<f64> {
        let rate = self.rate()?;
        let [shown, both, clicked] = self.products;
        let residuals = (clicked - 2.0 * rate * both + rate * rate * shown).max(0.0);
        // One user with most of the impressions sets the rate, and so seems to agree with it.
        let effective_users = self.impressions * self.impressions / shown;
        let is_enough = self.users >= LEAST_USERS && self.clickers.min(effective_users) >= LEAST_CLICKERS;
        let variance = residuals / (self.impressions * self.impressions);
        is_enough.then(|| variance * effective_users / (effective_users - 1.0))
    }

    pub fn interval(&self) -> Option<[f64; 2]> {
        let rate = self.rate()?;
        let margin = reach(self.users, ERROR) * self.variance()?.sqrt();
        Some([(rate - margin).max(0.0), (rate + margin).min(1.0)])
    }
}

/// The variant that is surely clicked more than each other.
pub fn winner(arms: &[Arm]) -> Option<usize> {
    let figures =
        arms.iter().map(|arm| Some((arm.rate()?, arm.variance()?, arm.users))).collect::<Option<Vec<_>>>()?;
    // Any of them could be lucky, but each interval errs upwards only half the time.
    let error = 2.0 * ERROR / arms.len() as f64;
    let beats = |own: usize, other: usize| {
        let (rate, variance, users) = figures[own];
        let (its_rate, its_variance, its_users) = figures[other];
        rate - its_rate > reach(users.min(its_users), error) * (variance + its_variance).sqrt()
    };
    (0..arms.len()).find(|&own| (0..arms.len()).all(|other| other == own || beats(own, other)))
}
