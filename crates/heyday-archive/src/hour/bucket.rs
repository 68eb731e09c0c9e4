//! One bucket of an hour's recount. Its exact counts are cut to the same budget of entries that a live
//! segment has, and are checked against the live bounds on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use heyday_core::{Bucket, BucketBudget, Resolution, ScopeSize, WORLD, share_out};
use heyday_db::Audit;

use super::HourRecount;
use super::audit::{Auditor, LiveSummary, TOP};
use super::top_k::TopK;
use crate::recount::{SpillFile, each_row};

/// More than a server can be set to count.
const MAX_SCOPES: usize = 250_000;

/// Gets a scope, an item, its exact count, and what the live path counted of it.
type Visit<'a> = dyn FnMut(&str, &[u8], u64, u64) + 'a;

impl HourRecount {
    /// Reads a bucket twice: to learn each scope's share of the segment, and to fill it.
    pub(super) fn recount_bucket(
        &self,
        bucket: Bucket,
        spill: &Arc<SpillFile>,
        part: usize,
        live: &BTreeMap<String, LiveSummary>,
        mut auditor: Option<Auditor<'_>>,
        audit: &mut Audit,
    ) -> Result<BTreeMap<String, TopK>> {
        let each = |visit: &mut Visit<'_>| {
            for rows in spill.read(part) {
                each_row(&rows?, |from| {
                    let scope = from.text()?;
                    let item = from.sized()?;
                    let count = from.number()?;
                    let live = from.number()?;
                    if self.has_scope(scope) {
                        visit(scope, item, count, live);
                    }
                    Some(())
                })?;
            }
            anyhow::Ok(())
        };
        let unknown = live.keys().map(|scope| (scope.clone(), Default::default()));
        let mut sizes = HashMap::<String, (ScopeSize, u64)>::from_iter(unknown);
        each(&mut |scope, _, count, live| {
            if sizes.len() <= MAX_SCOPES {
                let (size, counted) = sizes.entry_ref(scope).or_default();
                size.add(ScopeSize { entries: usize::from(count > 0), total: count });
                *counted += live;
            }
        })?;
        ensure!(sizes.len() <= MAX_SCOPES, "the hour has more than {MAX_SCOPES} scopes, which is the limit");
        let mut filled = Vec::from_iter(sizes.iter().map(|(scope, &(size, _))| (scope.as_str(), size)));
        filled.retain(|(_, size)| size.entries > 0);
        filled.sort_by_key(|&(scope, _)| scope);
        let shares = share_out(filled, BucketBudget::new(bucket, self.now, 0));
        let mut scopes = HashMap::<&str, TopK>::from_iter(shares.map(|(scope, len)| (scope, TopK::new(len))));

        let world = live.get(WORLD).filter(|_| bucket.resolution == Resolution::Hour);
        let listed = world.map(|live| live.published.top(TOP).entries);
        let mut truths =
            HashMap::<&[u8], u64>::from_iter(listed.iter().flatten().map(|entry| (entry.key, 0)));
        let mut top = TopK::new(2 * TOP);
        each(&mut |scope, item, count, live| {
            if let Some(kept) = scopes.get_mut(scope) {
                kept.add(item, count);
            }
            if live == 0 {
                return;
            }
            let Some(auditor) = &mut auditor else { return };
            let truth = auditor.check(scope, item, live);
            if listed.is_some() && scope == WORLD {
                top.add(item, truth);
                if let Some(known) = truths.get_mut(item) {
                    *known = truth;
                }
            }
        })?;
        if let Some(mut auditor) = auditor {
            for (scope, &(_, counted)) in &sizes {
                auditor.check_total(scope, counted);
            }
            auditor.finish();
            audit.checked_bounds += auditor.checked;
            audit.broken_bounds += auditor.broken;
            if listed.is_some() {
                let top = Vec::from_iter(top.summary()?.top(2 * TOP).entries.iter().map(|entry| entry.lower));
                [audit.precision_ppm, audit.rank_error_ppm] = auditor.grade(&top, |item| truths[item]);
            }
        }
        Ok(scopes.into_iter().map(|(scope, top)| (scope.into(), top)).collect())
    }
}
