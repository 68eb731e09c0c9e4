//! *Rollups*: the leading keys of a scope's sum over a block of past hours. A long list adds those up in the place of the
//! hours, so its cost does not grow with the traffic.
//!
//! A rollup is filed under the digest of its block's segments. Segments never change, so one that is found is right, and
//! one that is missing or damaged only costs time.

use std::collections::{BTreeMap, BTreeSet};

use heyday_core::{Bucket, EXACT_KEYS, Resolution, Sum};
use heyday_query::ROLLUP_KEYS;
use heyday_sketch::Summary;

use super::{History, Manifest, Segment, Writing, blob, packed, summary_checksum};
use crate::Result;

/// Blocks that have no row in `rollups` have one in `blocks` all the same, so that they are looked at only once.
const SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS blocks (digest INTEGER PRIMARY KEY) STRICT;
CREATE TABLE IF NOT EXISTS rollups (
  block INTEGER NOT NULL, scope TEXT NOT NULL, was_exact INTEGER NOT NULL, seal INTEGER NOT NULL, bytes BLOB NOT NULL,
  UNIQUE (block, scope)) STRICT;";

/// The lengths of blocks, from the longest. Each is made of whole shorter ones.
const BLOCK_HOURS: [i64; 2] = [16 * 24, 24];
/// A scope with fewer entries in a block is read quickly enough from the segments.
const MIN_ENTRIES: usize = 4 * ROLLUP_KEYS;
/// One checkpoint begins no further block once it has read so many entries.
const MAX_ENTRIES: usize = 4_000_000;

fn blocks(segments: &[Segment], hours: i64) -> impl Iterator<Item = &[Segment]> {
    segments.chunk_by(move |a, b| a.bucket.number.div_euclid(hours) == b.bucket.number.div_euclid(hours))
}

fn digest(block: &[Segment]) -> i64 {
    block.iter().fold(0, |sum, segment| sum.wrapping_add(segment.checksum))
}

fn rollup_checksum(block: i64, was_exact: bool, scope: &str, bytes: &[u8]) -> i64 {
    summary_checksum(block ^ i64::from(was_exact), scope, bytes)
}

impl History {
    /// As [`each_summary`](Self::each_summary), with rollups in the place of the hours that have them. `visit` is also
    /// told whether a summary had no floor before it was cut to a rollup.
    pub(crate) fn each_rolled_up(
        &self,
        segments: &[Segment],
        scope: &str,
        sum_bytes: usize,
        visit: &mut dyn FnMut(&Summary, bool) -> Result<()>,
    ) -> Result<bool> {
        let has_hours = segments.iter().all(|segment| segment.bucket.resolution == Resolution::Hour);
        self.each_in_blocks(segments, if has_hours { &BLOCK_HOURS } else { &[] }, scope, sum_bytes, visit)
    }

    fn each_in_blocks(
        &self,
        segments: &[Segment],
        lengths: &[i64],
        scope: &str,
        sum_bytes: usize,
        visit: &mut dyn FnMut(&Summary, bool) -> Result<()>,
    ) -> Result<bool> {
        let Some((&hours, shorter)) = lengths.split_first() else {
            return self.each_summary(segments, scope, sum_bytes, |_, part| visit(part, part.floor() == 0));
        };
        for block in blocks(segments, hours) {
            if let Some((rollup, was_exact)) = self.rollup(digest(block), scope) {
                visit(&rollup, was_exact)?;
            } else if !self.each_in_blocks(block, shorter, scope, sum_bytes, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn rollup(&self, block: i64, scope: &str) -> Option<(Summary, bool)> {
        let sql = "SELECT was_exact, seal, bytes FROM rollups WHERE block = ? AND scope = ?";
        let found = self.first_row(sql, (block, scope), |row| {
            let (was_exact, bytes) = (row.get(0)?, blob(row, 2)?);
            let is_sound = row.get::<_, i64>(1)? == rollup_checksum(block, was_exact, scope, bytes);
            Ok(packed::unpack(bytes).filter(|_| is_sound).map(|rollup| (rollup, was_exact)))
        });
        found.ok()??
    }
}

impl Writing<'_> {
    /// Drops the rollups of blocks that have changed, and makes those of blocks that lie before a stream's `settled` hour.
    /// A block with a `touched` bucket waits, since more may come.
    pub fn roll_up(
        &self,
        manifest: &Manifest,
        settled: &BTreeMap<&str, (i64, BTreeSet<Bucket>)>,
        sum_bytes: usize,
    ) -> Result<()> {
        self.history.run(SCHEMA)?;
        let mut stale = BTreeSet::new();
        self.history
            .each_row("SELECT digest FROM blocks", (), |row| row.get(0).map(|it: i64| stale.extend([it])))?;
        let made = stale.clone();
        let mut entries = 0;
        for (name, stream) in &manifest.streams {
            let hours = stream.buckets.range(Bucket { resolution: Resolution::Hour, number: i64::MIN }..);
            let segments = Vec::from_iter(hours.flat_map(|(_, segments)| segments).copied());
            for level in (0..BLOCK_HOURS.len()).rev() {
                let hours = BLOCK_HOURS[level];
                for block in blocks(&segments, hours) {
                    let digest = digest(block);
                    stale.remove(&digest);
                    let end = (block[0].bucket.number.div_euclid(hours) + 1) * hours;
                    let is_at_rest = settled.get(name.as_str()).is_some_and(|(settled, touched)| {
                        end <= *settled && !block.iter().any(|segment| touched.contains(&segment.bucket))
                    });
                    if is_at_rest && !made.contains(&digest) && entries < MAX_ENTRIES {
                        entries += self.roll_up_block(block, &BLOCK_HOURS[level + 1..], sum_bytes)?;
                    }
                }
            }
        }
        for digest in stale {
            self.history.change("DELETE FROM rollups WHERE block = ?", [digest])?;
            self.history.change("DELETE FROM blocks WHERE digest = ?", [digest])?;
        }
        Ok(())
    }

    /// Returns how many entries it read.
    fn roll_up_block(&self, block: &[Segment], shorter: &[i64], sum_bytes: usize) -> Result<usize> {
        let history = self.history;
        let digest = digest(block);
        history.change("REPLACE INTO blocks VALUES (?)", [digest])?;
        let mut entries = 0;
        for (scope, size) in history.claims(block)?.unwrap_or_default() {
            if size.entries < MIN_ENTRIES {
                continue;
            }
            let mut sum = Sum::new(sum_bytes);
            let mut was_exact = true;
            let is_whole =
                history.each_in_blocks(block, shorter, &scope, sum_bytes, &mut |part, is_exact| {
                    was_exact &= is_exact;
                    entries += part.len();
                    Ok(sum.add_summary(part)?)
                })?;
            if is_whole {
                was_exact &= sum.len() <= EXACT_KEYS;
                sum.cut(ROLLUP_KEYS);
                let bytes = packed::pack(&sum.summary());
                let row =
                    (digest, &scope, was_exact, rollup_checksum(digest, was_exact, &scope, &bytes), &bytes);
                history.change("REPLACE INTO rollups VALUES (?, ?, ?, ?, ?)", row)?;
            }
        }
        Ok(entries)
    }
}
