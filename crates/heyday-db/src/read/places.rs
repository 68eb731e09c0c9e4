//! Where an item is counted most.

use std::cmp::Reverse;

use heyday_sketch::Bounds;

use super::{Ask, ReadError, Reader};
use crate::{History, RequestError};

/// So many places are looked at, countries first, and so many are given.
const SEARCHED: usize = 600;
const GIVEN: usize = 20;

/// Each with its scope.
pub type PlaceCounts = Vec<(String, Bounds)>;

impl Reader {
    /// It reads each place's summaries without caching their sum, which would push the lists' sums out.
    pub fn places(
        &self,
        history: &History,
        ask: Ask<'_>,
        item: &[u8],
        wall_clock: i64,
    ) -> Result<PlaceCounts, ReadError> {
        let (mut scopes, mut found) = (self.counts.scopes(ask.stream), Vec::new());
        scopes.retain(|scope| scope.starts_with("region="));
        scopes.sort_by_key(String::len);
        for scope in scopes.into_iter().take(SEARCHED) {
            let bounds = self.attempt(Some(history), Ask { scope: &scope, ..ask }, wall_clock, |reading| {
                let (key, Some((window, _))) = (reading.snapshot.key_of(item)?, reading.snapshot.window)
                else {
                    return Ok(None);
                };
                let span = reading.span(window.resolution, window.times());
                Ok(reading.tally(&span, window.buckets(window.resolution), &[&key])?.1.pop())
            });
            match bounds {
                Err(ReadError::Refused(RequestError::ScopeNotCounted(_))) => {}
                bounds => {
                    found.extend(bounds?.1.filter(|bounds| bounds.lower > 0).map(|bounds| (scope, bounds)))
                }
            }
        }
        found.sort_by_key(|(_, bounds)| Reverse(bounds.lower));
        found.truncate(GIVEN);
        Ok(found)
    }
}
