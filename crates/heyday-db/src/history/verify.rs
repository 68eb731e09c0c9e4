//! Loading the history, and checking it against its checksums.

use std::sync::Arc;

use heyday_core::wire::is_time;
use heyday_core::{Horizon, MICROS_PER_SECOND, Resolution};
use heyday_sketch::Summary;

use super::{History, Manifest, SavedReplies, Segment, blob, checksum, segment_checksum};
use crate::history::manifest::SegmentKind;
use crate::{Checkpoint, Error, IdempotencyCache};

/// How much of the newest history a start reads. The rest is checked as it is used, and by a repair.
const CHECKED_AT_START_BYTES: u64 = 256 << 20;

impl History {
    pub(crate) fn checkpoint(&self) -> Result<Checkpoint, Error> {
        let found = self
            .first_row("SELECT bytes FROM checkpoint", (), |row| Ok(Checkpoint::from_bytes(blob(row, 0)?)))?;
        found.flatten().ok_or_else(|| self.damaged("its checkpoint is not what was written"))
    }

    pub(crate) fn load(&self, replies: &mut IdempotencyCache) -> Result<(Checkpoint, Manifest), Error> {
        let checkpoint = self.checkpoint()?;
        let mut manifest = Manifest::of(&checkpoint);
        let mut is_readable = true;
        self.load_segments(&mut manifest)?;
        self.each_replies(|saved, bytes| {
            is_readable &= replies.load(bytes).is_some();
            manifest.replies.push_back(saved);
        })?;
        if !is_readable || manifest.digest() != checkpoint.digest {
            return Err(self.damaged("its segments and cached replies are not those of its checkpoint"));
        }
        Ok((checkpoint, manifest))
    }

    pub(crate) fn load_segments(&self, manifest: &mut Manifest) -> Result<(), Error> {
        self.each_row(
            "SELECT id, stream, start, seconds, entries, bytes, seal FROM packs ORDER BY id",
            (),
            |row| {
                let stream = row.get_ref(1)?.as_str()?;
                let [start, seconds] = [row.get::<_, i64>(2)?, row.get(3)?];
                let resolution = Resolution::ALL
                    .into_iter()
                    .find(|resolution| resolution.micros() / MICROS_PER_SECOND == seconds.saturating_abs());
                let start = start.checked_mul(MICROS_PER_SECOND).filter(|&start| is_time(start));
                // A row that makes no sense is left out, which the digest then shows.
                if let (Some(resolution), Some(start), Some(stream_manifest)) =
                    (resolution, start, manifest.streams.get_mut(stream))
                {
                    let entries = row.get::<_, u32>(4)? as usize;
                    let bytes = row.get::<_, u32>(5)?.into();
                    let id: i64 = row.get(0)?;
                    let segment = Segment {
                        id,
                        // A recount's id is negative, and the archive that it read may be of any age.
                        has_old_terms: stream_manifest.last_old_segment.is_some_and(|last| id <= last),
                        bucket: resolution.bucket_of(start),
                        kind: if seconds < 0 {
                            SegmentKind::Retraction
                        } else if id < 0 {
                            SegmentKind::Recount
                        } else {
                            SegmentKind::Live
                        },
                        entries,
                        bytes,
                        checksum: 0,
                    };
                    let segment =
                        Segment { checksum: segment_checksum(stream, &segment, row.get(6)?), ..segment };
                    Arc::make_mut(stream_manifest).buckets.entry(segment.bucket).or_default().push(segment);
                }
                Ok(())
            },
        )
    }

    pub(crate) fn each_replies(&self, mut visit: impl FnMut(SavedReplies, &[u8])) -> Result<(), Error> {
        self.each_row("SELECT id, time, keys, bytes FROM receipts ORDER BY id", (), |row| {
            let id = row.get(0)?;
            let time = row.get(1)?;
            let keys = row.get::<_, u32>(2)?;
            let bytes = blob(row, 3)?;
            visit(
                SavedReplies {
                    id,
                    time,
                    keys: keys as usize,
                    checksum: checksum(id, &[time, keys.into()], &[bytes]),
                },
                bytes,
            );
            Ok(())
        })
    }

    /// Visits all of a segment's summaries.
    pub(crate) fn read_segment(
        &self,
        segment: &Segment,
        mut visit: impl FnMut(&str, &Summary) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (scope, _) in self.directory(segment)?.ok_or_else(|| self.damaged_segment(segment))? {
            self.each_stored(&[*segment], &scope, |_, summary| visit(&scope, summary))?;
        }
        Ok(())
    }

    pub(crate) fn check_newest(&self, manifest: &Manifest) -> Result<(), Error> {
        let mut segments = Vec::from_iter(manifest.segments().map(|(_, segment)| segment));
        segments.sort_unstable_by_key(|segment| std::cmp::Reverse(segment.id.unsigned_abs()));
        let mut bytes = 0;
        for segment in segments {
            self.read_segment(segment, |_, _| Ok(()))?;
            bytes += segment.bytes;
            if bytes > CHECKED_AT_START_BYTES {
                return Ok(());
            }
        }
        self.check_pages()
    }

    /// Has SQLite check its own structures.
    pub(crate) fn check_pages(&self) -> Result<(), Error> {
        match self.first_row("PRAGMA integrity_check(1)", (), |row| row.get::<_, String>(0))? {
            Some(verdict) if verdict != "ok" => Err(self.damaged(verdict.replace('\n', " "))),
            _ => Ok(()),
        }
    }
}

impl Manifest {
    /// With the checkpoint's manifests, still empty.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let stream_manifest = |(name, &horizon): (&String, _)| {
            let recounts = checkpoint.recounts.get(name).cloned().unwrap_or_default();
            let is_text = checkpoint.catalog.streams.get(name).is_some_and(|meta| meta.lock().is_text());
            let last_old_segment = checkpoint.catalog.last_old_segment.filter(|&last| is_text && last > 0);
            let stream_manifest = super::StreamManifest {
                horizon: Horizon(horizon),
                recounts,
                last_old_segment,
                ..Default::default()
            };
            (name.clone(), Arc::new(stream_manifest))
        };
        let streams = checkpoint.horizons.iter().map(stream_manifest).collect();
        Self { streams, next_id: checkpoint.next_id, ..Self::default() }
    }
}
