//! Cutting one bucket's scopes to a size that can be stored.

use heyday_sketch::Summary;

use super::{Shares, claim_of};
use crate::{Bucket, EXACT_KEYS, Resolution, Sum};

/// What even the quietest scope may keep, unless there are very many.
const LEAST_ENTRIES: usize = 256;
/// Hours are kept fuller while windows and baselines need them, since their floors would hide small rises.
const BASELINE_HOURS: i64 = 29 * 24;

/// How much of a bucket is kept. One with up to 100,000 keys over all its scopes is kept whole, so that a
/// window of no more than that is exact.
#[derive(Clone, Copy, Debug)]
pub struct BucketBudget {
    pub entries: usize,
    /// Enough to prove most of a top 1,000, and few enough to add up quickly.
    scope_entries: usize,
    /// For one scope's sum.
    bytes: usize,
}

impl BucketBudget {
    pub fn new(bucket: Bucket, now: i64, bytes: usize) -> Self {
        let is_filling = bucket.times().end > now;
        let is_live = bucket.times().end > now - BASELINE_HOURS * Resolution::Hour.micros();
        let (entries, scope_entries) = match bucket.resolution {
            // A middling city's 30th item comes about once a minute, so its minutes must be nearly whole.
            Resolution::Minute => (3 * EXACT_KEYS, 16_384),
            // An hour is cut again and again while it fills, and each cut may cost a leader its first counts.
            Resolution::Hour if is_live && is_filling => (15 * EXACT_KEYS, 32_768),
            Resolution::Hour if is_live => (6 * EXACT_KEYS, 32_768),
            _ => (EXACT_KEYS, 8_192),
        };
        Self { entries, scope_entries, bytes }
    }
}

/// What a scope's parts come to, before they are added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScopeSize {
    pub entries: usize,
    pub total: u64,
}

impl ScopeSize {
    pub fn add(&mut self, other: Self) {
        self.entries = self.entries.saturating_add(other.entries);
        self.total = self.total.saturating_add(other.total);
    }

    /// A few huge weights are not traffic.
    fn strength(self, scope: &str) -> f64 {
        claim_of(scope, (self.total as f64).min(16.0 * self.entries as f64).max(1.0))
    }
}

/// Puts the scopes in the order in which they are to take their shares.
fn line_up(scopes: &mut [(&str, ScopeSize)], room: BucketBudget) -> Shares {
    let neediness = |&(scope, claim): &(&str, ScopeSize)| {
        claim.entries.min(room.scope_entries) as f64 / claim.strength(scope)
    };
    scopes.sort_by(|a, b| neediness(a).total_cmp(&neediness(b)));
    Shares::new(room.entries, LEAST_ENTRIES, scopes.iter().map(|(scope, claim)| claim.strength(scope)))
}

/// How many entries each scope may keep, if the claims are of distinct keys.
pub fn share_out(
    mut scopes: Vec<(&str, ScopeSize)>,
    room: BucketBudget,
) -> impl Iterator<Item = (&str, usize)> {
    let is_whole = scopes.iter().map(|(_, claim)| claim.entries).sum::<usize>() <= EXACT_KEYS;
    let mut shares = line_up(&mut scopes, room);
    scopes.into_iter().map(move |(scope, claim)| match is_whole {
        true => (scope, claim.entries),
        false => (scope, shares.take(claim.strength(scope), claim.entries.min(room.scope_entries))),
    })
}

/// Has `fill` add up each scope, and gives `keep` its summary, cut to its share of the room.
pub fn fit_scopes<'a, E>(
    mut scopes: Vec<(&'a str, ScopeSize)>,
    room: BucketBudget,
    mut fill: impl FnMut(&'a str, &mut Sum) -> Result<(), E>,
    mut keep: impl FnMut(&'a str, Summary) -> Result<(), E>,
) -> Result<(), E> {
    let mut shares = line_up(&mut scopes, room);
    // Scopes stay whole for as long as the bucket may turn out small enough to be exact.
    let (mut whole, mut keys, mut bytes) = (Vec::new(), 0, 0);
    let mut sum = Sum::new(room.bytes);
    for (scope, claim) in scopes {
        sum.clear(claim.entries);
        fill(scope, &mut sum)?;
        let share = shares.take(claim.strength(scope), sum.len().min(room.scope_entries));
        keys += sum.len();
        if keys <= EXACT_KEYS && bytes <= room.bytes {
            let summary = sum.summary();
            bytes += summary.memory_bytes();
            whole.push((scope, summary, share));
            continue;
        }
        whole.drain(..).try_for_each(|(scope, summary, share)| keep(scope, summary.cut(share)))?;
        sum.cut(share);
        keep(scope, sum.summary())?;
    }
    whole.into_iter().try_for_each(|(scope, summary, _)| keep(scope, summary))
}
