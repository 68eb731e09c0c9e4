//! Noticing that a partition was truncated or made anew. A consumer remembers the offset and the timestamp of
//! the last record that it read, and checks that this record is still there before it goes on. A server keeps
//! them in its log, and workers in the metadata of their group's offsets.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use heyday_db::Progress;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{Fatal, KafkaConsumer, KafkaRecord, Offsets, Source, offsets};

const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LastRecord {
    offset: i64,
    pub millis: i64,
}

/// By partition.
pub(super) type LastRecords = BTreeMap<i32, LastRecord>;

#[derive(Serialize, Deserialize)]
struct OffsetMetadata {
    version: u32,
    last: LastRecord,
}

impl LastRecord {
    #[inline]
    pub fn of(record: &KafkaRecord<'_>) -> Self {
        Self { offset: record.offset, millis: record.millis.unwrap_or(-1) }
    }
}

/// Offsets for a group to commit.
pub fn to_commit(topic: &str, next: &Offsets, last_records: &LastRecords) -> Result<TopicPartitionList> {
    let list = offsets::to_list(topic, next);
    for mut element in list.elements() {
        if let Some(&last) = last_records.get(&element.partition()) {
            element.set_metadata(serde_json::to_string(&OffsetMetadata { version: VERSION, last })?);
        }
    }
    Ok(list)
}

/// Offsets that Flink or Kafka's tools have set name no last record.
pub fn of_committed(list: &TopicPartitionList) -> LastRecords {
    let mut last_records = LastRecords::new();
    for element in list.elements() {
        if let Ok(OffsetMetadata { version: VERSION, last }) = serde_json::from_str(element.metadata()) {
            last_records.insert(element.partition(), last);
        }
    }
    last_records
}

impl Source {
    /// What the log calls the last records' offsets, and their timestamps.
    fn last_record_sources(&self) -> [String; 2] {
        ["offsets", "times"].map(|what| format!("kafka-last-{what}:{}", self.stream))
    }

    pub(super) fn to_progress(&self, last_records: &LastRecords) -> [Progress; 2] {
        let column = |source: String, of: fn(&LastRecord) -> i64| Progress {
            source,
            offsets: last_records.iter().map(|(&partition, last)| (partition, of(last))).collect(),
        };
        let [offsets, times] = self.last_record_sources();
        [column(offsets, |last| last.offset), column(times, |last| last.millis)]
    }

    pub(super) fn last_records_in(&self, sources: &BTreeMap<String, Offsets>) -> LastRecords {
        let [offsets, times] =
            self.last_record_sources().map(|name| sources.get(&name).cloned().unwrap_or_default());
        let last =
            |(partition, offset)| Some((partition, LastRecord { offset, millis: *times.get(&partition)? }));
        offsets.into_iter().filter_map(last).collect()
    }

    /// The last records before `next` that are gone for another reason than retention.
    fn lost(&self, consumer: &KafkaConsumer, next: &Offsets, read: &LastRecords) -> Result<LastRecords> {
        let mut lost = read.clone();
        lost.retain(|partition, last| next.get(partition) > Some(&last.offset));
        if lost.is_empty() {
            return Ok(lost);
        }
        let from = lost.iter().map(|(&partition, last)| (partition, last.offset)).collect();
        let keep_if_lost = |record: &KafkaRecord<'_>| {
            if read[&record.partition] == LastRecord::of(record) {
                lost.remove(&record.partition);
            }
        };
        self.first_records(&self.topic, &from, |_| true, keep_if_lost)?;
        let partitions = Vec::from_iter(lost.keys().copied());
        let firsts = offsets::look_up(consumer, &self.topic, &partitions, Offset::Beginning)?;
        lost.retain(|partition, last| firsts.get(partition) <= Some(&last.offset));
        Ok(lost)
    }

    /// Fails if a partition is not the one that was read up to `next`, unless the user has chosen to go on. It then
    /// goes on with the records that are newer than the lost one, so that those that it still has do not count twice.
    pub(super) fn check_truncation(
        &self,
        consumer: &KafkaConsumer,
        next: &mut Offsets,
        last_records: &LastRecords,
    ) -> Result<()> {
        let topic = &self.topic;
        let lost = self.lost(consumer, next, last_records)?;
        let Some((partition, LastRecord { offset, .. })) = lost.first_key_value() else { return Ok(()) };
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
        let times = lost.iter().map(|(&partition, last)| (partition, last.millis.saturating_add(1).max(0)));
        starts.extend(offsets::at_times(consumer, topic, &times.collect())?);
        for (partition, start) in starts {
            next.insert(partition, start.min(lost[&partition].offset));
        }
        Ok(())
    }
}
