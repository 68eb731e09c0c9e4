mod fit;

pub use self::fit::{BucketBudget, ScopeSize, fit_scopes, share_out};
use crate::WORLD;

/// A scope's claim is the square root of its traffic. The whole stream's is larger: a rise that is plain in a town
/// would lie under its floor.
pub(crate) fn claim_of(scope: &str, traffic: f64) -> f64 {
    traffic.sqrt() * if scope == WORLD { 4.0 } else { 1.0 }
}

/// Divides room among scopes by their claims. Taken in rising order of need over claim, what one scope
/// leaves goes to those after it.
pub(crate) struct Shares {
    least: usize,
    spare: usize,
    claims: f64,
}

impl Shares {
    /// Each scope is sure of `least`, or of what half of the room allows.
    pub fn new(room: usize, least: usize, claims: impl ExactSizeIterator<Item = f64>) -> Self {
        let least = least.min(room / 2 / claims.len().max(1));
        Self { least, spare: room - least * claims.len(), claims: claims.sum() }
    }

    /// The next scope's share, which is at most its need.
    pub fn take(&mut self, claim: f64, need: usize) -> usize {
        let extra = ((self.spare as f64 * claim / self.claims) as usize).min(self.spare);
        let share = need.min(self.least + extra);
        (self.spare, self.claims) = (self.spare + self.least - share, self.claims - claim);
        share
    }
}
