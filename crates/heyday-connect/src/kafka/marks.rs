//! Telling a topic from another of the same name, by the last record that was read from each partition.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use heyday_store::Progress;

use super::gather::Fetched;
use super::offsets::Offsets;
use super::{Fatal, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark {
    offset: i64,
    millis: i64,
}

/// By partition.
pub(super) type Marks = BTreeMap<i32, Mark>;

impl Mark {
    #[inline]
    pub fn of(record: &Fetched<'_>) -> Self {
        Self { offset: record.offset, millis: record.millis.unwrap_or(-1) }
    }
}

impl Source {
    /// What the log calls the marks' offsets, and their times.
    fn mark_names(&self) -> [String; 2] {
        ["offsets", "times"].map(|what| format!("kafka-last-{what}:{}", self.stream))
    }

    pub(super) fn to_progress(&self, marks: &Marks) -> [Progress; 2] {
        let column = |source: String, of: fn(&Mark) -> i64| Progress {
            source,
            offsets: marks.iter().map(|(&partition, mark)| (partition, of(mark))).collect(),
        };
        let [offsets, times] = self.mark_names();
        [column(offsets, |mark| mark.offset), column(times, |mark| mark.millis)]
    }

    pub(super) fn marks_in(&self, sources: &BTreeMap<String, Offsets>) -> Marks {
        let [offsets, times] = self.mark_names().map(|name| sources.get(&name).cloned().unwrap_or_default());
        let mark = |(partition, offset)| Some((partition, Mark { offset, millis: *times.get(&partition)? }));
        offsets.into_iter().filter_map(mark).collect()
    }

    /// Whether the topic is another than the one that was read up to `next`, and the user has chosen to read it.
    pub(super) fn is_made_anew(&self, partitions: &[i32], next: &Offsets, marks: &Marks) -> Result<bool> {
        let topic = &self.topic;
        if let Some(gone) = next.keys().find(|partition| !partitions.contains(partition)) {
            bail!(Fatal(format!(
                "the topic `{topic}` has no partition {gone} any more, so it is not the one that was counted; give another --data"
            )));
        }
        let read = marks.iter().filter(|&(partition, mark)| next.get(partition) > Some(&mark.offset));
        let mut changed = None;
        self.first_records(
            topic,
            &read.map(|(&partition, mark)| (partition, mark.offset)).collect(),
            |record| {
                let (found, known) = (Mark::of(record), marks[&record.partition]);
                if found.offset == known.offset && found != known {
                    changed = Some((record.partition, known.offset));
                }
            },
        )?;
        let Some((partition, offset)) = changed else { return Ok(false) };
        let cause = format!(
            "offset {offset} of partition {partition} is not the record that was read there, so the topic was made anew, or is \
             another cluster's"
        );
        if !self.skips_gaps {
            bail!(Fatal(format!(
                "the topic `{topic}`: {cause}. To count it from its oldest record, on top of what is counted, give --kafka-skip-gaps"
            )));
        }
        tracing::error!(topic, cause, "going on from the oldest record, because of --kafka-skip-gaps");
        Ok(true)
    }
}
