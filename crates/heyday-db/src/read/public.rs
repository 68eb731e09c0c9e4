//! Which of a list's terms only a trusted reader may see.

use std::ops::Range;

use heyday_core::WORLD;
use heyday_trend::{PublicRules, SampleAccess, ScopeMask};

use super::{Ask, Reader};
use crate::sample_store::LockedSamples;

pub(super) fn mask_of(scope: &str) -> ScopeMask {
    if scope == WORLD { ScopeMask::default() } else { ScopeMask::default().with(scope.as_bytes()) }
}

impl Reader {
    /// For each term, which comes with the least that its count can be in these times. No plain item is private.
    pub fn are_private<'a>(
        &self,
        ask: Ask<'_>,
        times: Range<i64>,
        terms: impl Iterator<Item = (&'a [u8], u64)>,
    ) -> Vec<bool> {
        let (counts, policy) = (&self.counts, self.counts.settings.policy(ask.stream));
        if counts.settled_as_text(ask.stream) != Some(true) {
            return terms.map(|_| false).collect();
        }
        let public = PublicRules {
            rules: &counts.moderation(ask.stream).unwrap_or_default().rules,
            times,
            scope: mask_of(ask.scope),
            min_users: policy.min_users,
            signals: policy.signals(true),
            per_user: policy.cap(true).filter(|_| !counts.has_weighted_users(ask.stream)),
        };
        let mut stream_samples = LockedSamples { sample_store: &counts.sample_store, stream: ask.stream };
        stream_samples.with_samples(|stream_samples| {
            terms.map(|(term, count)| !public.allow(stream_samples, term, count)).collect()
        })
    }
}
