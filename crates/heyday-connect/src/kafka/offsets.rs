//! A topic's offsets: looking them up, choosing where a new consumer starts, and finding gaps. A gap is a run
//! of records that left the topic unread. It is fatal unless the user has chosen to skip it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use heyday_db::wall_clock;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Fatal, KafkaConsumer, KafkaRecord, REQUEST_TIMEOUT, Source, check_readable};

/// By partition, the offset of the next record.
pub(super) type Offsets = BTreeMap<i32, i64>;

pub fn to_list(topic: &str, offsets: &Offsets) -> TopicPartitionList {
    offsets.iter().map(|(&partition, &at)| (topic.to_owned(), partition, Offset::Offset(at))).collect()
}

/// Leaves out the partitions that have no offset.
pub fn of_list(list: &TopicPartitionList) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        let partition = element.partition();
        element.error().with_context(|| format!("partition {partition} of `{}`", element.topic()))?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(partition, offset);
        }
    }
    Ok(offsets)
}

pub fn partitions(consumer: &KafkaConsumer, topic: &str) -> Result<Vec<i32>> {
    let metadata = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    let found = metadata.topics().first().context("the brokers said nothing of the topic")?;
    if let Some(error) = found.error() {
        bail!("the topic `{topic}`: {}", RDKafkaErrorCode::from(error));
    }
    Ok(found.partitions().iter().map(|partition| partition.id()).collect())
}

/// `what` is the beginning, the end of what is committed, or a time in milliseconds.
pub fn look_up(consumer: &KafkaConsumer, topic: &str, partitions: &[i32], what: Offset) -> Result<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let wanted = partitions.iter().map(|&partition| (topic.to_owned(), partition, what));
    of_list(&consumer.offsets_for_times(wanted.collect(), REQUEST_TIMEOUT)?)
}

/// Fails unless every one of the partitions has an end.
pub fn ends(consumer: &KafkaConsumer, topic: &str, partitions: &[i32]) -> Result<Offsets> {
    let ends = look_up(consumer, topic, partitions, Offset::End)?;
    let is_whole = !ends.is_empty() && ends.len() == partitions.len();
    ensure!(is_whole, "the brokers gave no end for some of `{topic}`");
    Ok(ends)
}

pub fn topic_ends(consumer: &KafkaConsumer, topic: &str) -> Result<Offsets> {
    ends(consumer, topic, &partitions(consumer, topic)?)
}

/// For each partition, the first record at or after its own time in milliseconds, if there is one.
pub fn at_times(consumer: &KafkaConsumer, topic: &str, times: &Offsets) -> Result<Offsets> {
    of_list(&consumer.offsets_for_times(to_list(topic, times), REQUEST_TIMEOUT)?)
}

/// The group's offsets, in those of the partitions that have one.
pub fn committed(consumer: &KafkaConsumer, topic: &str, of: &[i32], timeout: Duration) -> Result<Offsets> {
    let wanted = of.iter().map(|&partition| (topic.to_owned(), partition, Offset::Offset(0)));
    of_list(&consumer.committed_offsets(wanted.collect(), timeout)?)
}

impl Source {
    /// Where a new consumer starts.
    pub(super) fn starts(&self, consumer: &KafkaConsumer, partitions: &[i32]) -> Result<Offsets> {
        let Some(reach) = self.reach_micros else {
            return look_up(consumer, &self.topic, partitions, Offset::Beginning);
        };
        // The ends come first, so that nothing can slip in between.
        let mut starts = look_up(consumer, &self.topic, partitions, Offset::End)?;
        let since = Offset::Offset((wall_clock() - reach).max(0) / 1_000);
        starts.extend(look_up(consumer, &self.topic, partitions, since)?);
        Ok(starts)
    }

    /// Visits each partition's first committed record with a wanted value, from an offset on, or from the oldest if
    /// that offset is gone.
    pub(super) fn first_records(
        &self,
        topic: &str,
        from: &Offsets,
        is_wanted: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(&KafkaRecord<'_>),
    ) -> Result<()> {
        let consumer =
            self.consumer_with(&[("auto.offset.reset", "earliest"), ("enable.partition.eof", "true")])?;
        let mut left = from.clone();
        let started = Instant::now();
        consumer.assign(&to_list(topic, from))?;
        while !left.is_empty() {
            ensure!(started.elapsed() < 3 * REQUEST_TIMEOUT, "the topic `{topic}` could not be read");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) if !is_wanted(record.payload().unwrap_or_default()) => {}
                Some(Ok(record)) if left.remove(&record.partition()).is_some() => {
                    visit(&KafkaRecord::of(&record, false));
                    consumer.pause(&to_list(topic, &[(record.partition(), 0)].into()))?;
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = left.remove(&partition),
                Some(Err(error)) => check_readable(&error, topic)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if any of the offsets is no longer in its partition, unless the user has chosen to skip that.
    pub(super) fn check_gaps(&self, consumer: &KafkaConsumer, offsets: &mut Offsets) -> Result<()> {
        let topic = &self.topic;
        let partitions = Vec::from_iter(offsets.keys().copied());
        let mut gaps = Vec::new();
        let ends = look_up(consumer, topic, &partitions, Offset::End)?;
        for (partition, first) in look_up(consumer, topic, &partitions, Offset::Beginning)? {
            let next = offsets[&partition];
            let end = ends.get(&partition).copied().unwrap_or(i64::MAX);
            if next < first {
                let last = first - 1;
                gaps.push(format!(
                    "offsets {next} to {last} of partition {partition} left Kafka's retention unread"
                ));
            } else if next > end.max(first) {
                gaps.push(format!(
                    "partition {partition} ends at offset {end} but was read up to {next}, so it was \
                     truncated or made anew"
                ));
            } else {
                continue;
            }
            offsets.insert(partition, first);
        }
        if gaps.is_empty() {
            return Ok(());
        }
        let gaps = gaps.join("; ");
        if !self.skips_gaps {
            bail!(Fatal(format!(
                "the topic `{topic}` has a gap: {gaps}. The counts would be wrong without those events; to \
                 go on from the oldest record all the same, give --kafka-skip-gaps"
            )));
        }
        tracing::error!(topic, gaps, "going on from the oldest record, because of --kafka-skip-gaps");
        Ok(())
    }
}
