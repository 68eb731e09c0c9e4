//! Noticing that a partition was truncated or made anew, by the last record that was read from it. A server keeps these
//! marks in its log, and workers in the metadata of their group's offsets.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use heyday_db::Progress;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::gather::Fetched;
use super::offsets::{self, Offsets};
use super::{Fatal, Source};

const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    offset: i64,
    pub millis: i64,
}

/// By partition.
pub(super) type Marks = BTreeMap<i32, Mark>;

#[derive(Serialize, Deserialize)]
struct OffsetMetadata {
    version: u32,
    last: Mark,
}

impl Mark {
    #[inline]
    pub fn of(record: &Fetched<'_>) -> Self {
        Self { offset: record.offset, millis: record.millis.unwrap_or(-1) }
    }
}

/// Offsets for a group to commit.
pub(super) fn to_commit(topic: &str, next: &Offsets, marks: &Marks) -> Result<TopicPartitionList> {
    let list = offsets::to_list(topic, next);
    for mut element in list.elements() {
        if let Some(&last) = marks.get(&element.partition()) {
            element.set_metadata(serde_json::to_string(&OffsetMetadata { version: VERSION, last })?);
        }
    }
    Ok(list)
}

/// Offsets that Flink or Kafka's tools have set have none.
pub(super) fn of_committed(list: &TopicPartitionList) -> Marks {
    let mut marks = Marks::new();
    for element in list.elements() {
        if let Ok(OffsetMetadata { version: VERSION, last }) = serde_json::from_str(element.metadata()) {
            marks.insert(element.partition(), last);
        }
    }
    marks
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

    /// The marks of records that were read before `next`, and that are gone for another reason than retention.
    fn lost_marks<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        next: &Offsets,
        marks: &Marks,
    ) -> Result<Marks> {
        let mut lost = marks.clone();
        lost.retain(|partition, mark| next.get(partition) > Some(&mark.offset));
        if lost.is_empty() {
            return Ok(lost);
        }
        let from = lost.iter().map(|(&partition, mark)| (partition, mark.offset)).collect();
        self.first_records(&self.topic, &from, |record| {
            if marks[&record.partition] == Mark::of(record) {
                lost.remove(&record.partition);
            }
        })?;
        let partitions = Vec::from_iter(lost.keys().copied());
        let firsts = offsets::look_up(consumer, &self.topic, &partitions, Offset::Beginning)?;
        lost.retain(|partition, mark| firsts.get(partition) <= Some(&mark.offset));
        Ok(lost)
    }

    /// Fails if a partition is not the one that was read up to `next`, unless the user has chosen to go on. It then
    /// goes on with the records that are newer than its mark, so that those that it still has do not count twice.
    pub(super) fn mind_truncation<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        next: &mut Offsets,
        marks: &Marks,
    ) -> Result<()> {
        let (topic, lost) = (&self.topic, self.lost_marks(consumer, next, marks)?);
        let Some((partition, Mark { offset, .. })) = lost.first_key_value() else { return Ok(()) };
        let cause = format!(
            "offset {offset} of partition {partition} is not the record that was read there, so the partition was \
             truncated, or the topic was made anew or is another cluster's"
        );
        if !self.skips_gaps {
            bail!(Fatal(format!(
                "the topic `{topic}`: {cause}. To keep what is counted, and go on with the records that are newer than \
                 that one, give --kafka-skip-gaps"
            )));
        }
        tracing::error!(topic, cause, "going on with the newer records, because of --kafka-skip-gaps");
        // The ends come first, so that nothing can slip in between.
        let partitions = Vec::from_iter(lost.keys().copied());
        let mut starts = offsets::look_up(consumer, topic, &partitions, Offset::End)?;
        let times = lost.iter().map(|(&partition, mark)| (partition, mark.millis.saturating_add(1).max(0)));
        starts.extend(offsets::at_times(consumer, topic, &times.collect())?);
        for (partition, start) in starts {
            next.insert(partition, start.min(lost[&partition].offset));
        }
        Ok(())
    }
}
