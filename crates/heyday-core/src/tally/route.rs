//! Sorting a batch's updates by the cell that they go to, so that each cell gets them all at once.

use xxhash_rust::xxh3::xxh3_64;

use crate::{Batch, Windows};

/// One item of one row, in one scope.
#[derive(Clone, Copy)]
pub(super) struct Update {
    pub bucket: i64,
    scope_hash: u32,
    scope: u32,
    pub row: u32,
    pub item: u32,
}

impl Update {
    pub fn scope(self, batch: &Batch) -> Option<&[u8]> {
        (!batch.scope_values.is_empty()).then(|| batch.scope_values.get(self.scope as usize))
    }
}

/// Replaces `updates` with those of the batch that are in `oldest_bucket` or later, and returns the number of
/// older rows.
pub(super) fn route(
    batch: &Batch,
    windows: Option<Windows>,
    oldest_bucket: i64,
    updates: &mut Vec<Update>,
) -> u64 {
    updates.clear();
    let mut late_rows = 0;
    // Neighbouring rows mostly share a bucket, which saves a division.
    let (mut bucket, mut bucket_times) = (0, 0..0);
    for row in 0..batch.rows() {
        if let Some(windows) = windows
            && !bucket_times.contains(&batch.times[row])
        {
            bucket = windows.bucket_of(batch.times[row]);
            bucket_times = windows.bucket_times(bucket);
        }
        if bucket < oldest_bucket {
            late_rows += 1;
            continue;
        }
        let mut push = |scope: usize, scope_hash: u32| {
            for item in batch.items.row(row) {
                updates.push(Update {
                    bucket,
                    scope_hash,
                    scope: scope as u32,
                    row: row as u32,
                    item: item as u32,
                });
            }
        };
        if batch.scope_values.is_empty() {
            push(0, 0);
        } else {
            batch
                .scope_values
                .row(row)
                .for_each(|scope| push(scope, xxh3_64(batch.scope_values.get(scope)) as u32));
        }
    }
    late_rows
}

/// Runs of updates for one cell. Scopes whose hashes collide only make for shorter runs.
pub(super) fn runs<'a>(batch: &Batch, updates: &'a mut [Update]) -> impl Iterator<Item = &'a [Update]> {
    updates.sort_unstable_by_key(|update| (update.bucket, update.scope_hash));
    updates.chunk_by(|a, b| a.bucket == b.bucket && a.scope(batch) == b.scope(batch))
}
