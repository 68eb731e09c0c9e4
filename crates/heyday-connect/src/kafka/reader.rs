//! From a consumer's records to a batch, and from bad ones to dead letters.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use heyday_db::aggregate::{self, Fault};
use heyday_db::{Record, wall_clock};
use heyday_input::BodyReader;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::avro::{AvroFailure, AvroRecord};
use super::avro_json::Json;
use super::client::check_readable;
use super::fetch_queue::{FetchQueue, RawMessage};
use super::offsets::Offsets;
use super::truncation::{LastRecord, LastRecords};
use super::watermarks::add_watermark;
use super::{Fatal, KafkaProducer, Source, retry_until_stopped};

/// The clock is read after so many records, or when there are none.
const CLOCK_EVERY: usize = 512;
/// Short, since an inbox that fills meanwhile does not end it.
const IDLE_WAIT: Duration = Duration::from_millis(10);
/// What a record takes once it is read, beside its own bytes, and what a summary takes for each of its own.
const RECORD_BYTES: usize = 64;
const SUMMARY_GROWTH: usize = 5;
/// With its headers, a dead letter must fit what Kafka takes by default. They say where the whole record is.
const DEAD_LETTER_BYTES: [usize; 2] = [16_000, 900_000];
/// Where Confluent's newer producers name the schema.
const SCHEMA_HEADER: &str = "__value_schema_id";

pub(super) struct DeadLetter {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: OwnedHeaders,
}

#[derive(Default)]
pub(super) struct PolledBatch {
    pub records: Vec<Record>,
    pub dead_letters: Vec<DeadLetter>,
    /// How many of Kafka's records it was made from, and when the first event of them all was sent.
    pub len: usize,
    pub sent: Option<i64>,
    /// Whether a partition has stopped, because its next offset is not there.
    pub is_out_of_range: bool,
    /// The last record of each partition. That of the last partition is kept apart until another comes.
    pub last_records: LastRecords,
    latest_read: Option<(i32, LastRecord)>,
    /// Only for a server: each partition's last watermark, the first record that starts as a summary but is none, and
    /// when and where each event was sent.
    pub watermarks: Offsets,
    pub damaged_summary: Option<String>,
    rows_sent: Vec<i64>,
    rows_offsets: Vec<(i32, i64)>,
    bytes: usize,
}

pub(super) struct BatchReader<'a> {
    pub source: &'a Source,
    pub is_for_server: bool,
    pub fetch_queue: Option<&'a FetchQueue<'a>>,
    /// Records from these offsets on are passed over.
    pub until: Option<&'a Offsets>,
    /// A batch ends after this long, or with this much.
    pub len: Duration,
    pub max_bytes: usize,
    pub is_over: &'a AtomicBool,
}

/// One record of a topic.
pub(super) struct KafkaRecord<'m> {
    pub partition: i32,
    pub offset: i64,
    pub millis: Option<i64>,
    pub key: Option<&'m [u8]>,
    pub value: Option<&'m [u8]>,
    /// From its header.
    pub schema: Option<&'m [u8]>,
}

impl<'m> KafkaRecord<'m> {
    #[inline]
    pub fn of(message: &'m BorrowedMessage<'_>, may_name_schema: bool) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            key: message.key(),
            value: message.payload(),
            schema: may_name_schema.then(|| schema_header(message)).flatten(),
        }
    }

    fn to_dead_letter(&self, topic: &str, cause: &str) -> DeadLetter {
        let (partition, offset) = (self.partition.to_string(), self.offset.to_string());
        let own = [
            ("heyday-error", cause),
            ("heyday-topic", topic),
            ("heyday-partition", &partition),
            ("heyday-offset", &offset),
        ];
        let own = own.into_iter().map(|(key, value)| Header { key, value: Some(value.as_bytes()) });
        let schema = self.schema.map(|value| Header { key: SCHEMA_HEADER, value: Some(value) });
        let cut =
            |bytes: Option<&[u8]>, most: usize| bytes.map(|bytes| bytes[..bytes.len().min(most)].to_vec());
        DeadLetter {
            key: cut(self.key, DEAD_LETTER_BYTES[0]),
            value: cut(self.value, DEAD_LETTER_BYTES[1]),
            headers: own.chain(schema).fold(OwnedHeaders::new(), OwnedHeaders::insert),
        }
    }
}

fn schema_header<'m>(message: &'m BorrowedMessage<'_>) -> Option<&'m [u8]> {
    let headers = message.headers()?;
    let mut all = (0..headers.count()).filter_map(|at| headers.try_get(at));
    all.rfind(|header| header.key == SCHEMA_HEADER)?.value.filter(|id| id.len() < 100)
}

impl PolledBatch {
    pub fn send_dead_letters(&self, source: &Source, producer: &KafkaProducer) -> Result<()> {
        self.dead_letters.iter().try_for_each(|DeadLetter { key, value, headers }| {
            let record = BaseRecord::to(&source.dead_letters).headers(headers.clone());
            producer.send_record(BaseRecord { key: key.as_deref(), payload: value.as_deref(), ..record })
        })
    }

    #[inline]
    fn note_read(&mut self, record: &KafkaRecord<'_>) {
        if let Some((partition, last)) = self.latest_read.replace((record.partition, LastRecord::of(record)))
            && partition != record.partition
        {
            self.last_records.insert(partition, last);
        }
    }

    fn note_sent(&mut self, sent: i64) {
        self.sent = Some(self.sent.map_or(sent, |first| first.min(sent)));
    }
}

impl BatchReader<'_> {
    /// `None` if `is_cancelled` came true, or the process is stopping with a record unread.
    pub fn read_batch<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Option<PolledBatch>> {
        let (started, mut now, mut batch, mut json) =
            (Instant::now(), wall_clock(), PolledBatch::default(), Json::default());
        let (mut parser, mut wait) = (self.source.schema.reader(self.source.kind, now), Duration::ZERO);
        let (mut taken, mut clock_read_at) = (Vec::new(), 0);
        while batch.bytes < self.max_bytes && !is_cancelled() {
            let polled = consumer.poll(wait);
            // After a rebalance, what is there belongs to the next batch.
            self.fetch_queue
                .filter(|_| !is_cancelled())
                .into_iter()
                .for_each(|fetch_queue| fetch_queue.take(&mut taken));
            let has_records = matches!(polled, Some(Ok(_))) || !taken.is_empty();
            let checks_clock = !wait.is_zero() || !has_records || batch.len >= clock_read_at + CLOCK_EVERY;
            wait = if polled.is_none() && taken.is_empty() { IDLE_WAIT } else { Duration::ZERO };
            if checks_clock {
                (now, clock_read_at) = (wall_clock(), batch.len);
                parser.set_clock(now);
            }
            let one = polled.iter().map(|polled| match polled {
                Ok(message) => Ok(KafkaRecord::of(message, self.source.avro.is_some())),
                Err(error) => Err(error.clone()),
            });
            for fetched in one.chain(taken.iter().map(RawMessage::read)) {
                match fetched {
                    Ok(record) if !self.take(&record, now, &mut parser, &mut json, &mut batch)? => {
                        return Ok(None);
                    }
                    Ok(_) => {}
                    Err(error) => self.handle_error(error, &mut batch)?,
                }
            }
            taken.clear();
            if checks_clock && (started.elapsed() >= self.len || self.is_over.load(Ordering::Relaxed)) {
                break;
            }
        }
        batch.last_records.extend(batch.latest_read);
        let (mut rows_sent, mut rows_offsets) = (&*batch.rows_sent, &*batch.rows_offsets);
        let record = |events: heyday_core::Batch| {
            let sent = rows_sent.split_off(..events.rows()).unwrap_or_default().into();
            let offsets = rows_offsets.split_off(..events.rows()).unwrap_or_default().into();
            Record {
                stream: self.source.stream.clone(),
                arrival: now,
                events,
                sent,
                offsets,
                ..Record::default()
            }
        };
        batch.records.extend(parser.finish().pieces.into_iter().map(record));
        Ok((!is_cancelled()).then_some(batch))
    }

    fn handle_error(&self, error: KafkaError, batch: &mut PolledBatch) -> Result<()> {
        match error {
            KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset) => batch.is_out_of_range = true,
            KafkaError::MessageConsumptionFatal(_) => bail!(error),
            _ => check_readable(&error, &self.source.topic)?,
        }
        Ok(())
    }

    /// Returns what is wrong with it, if it was not taken.
    fn take_aggregate(
        &self,
        record: &KafkaRecord<'_>,
        value: &[u8],
        now: i64,
        batch: &mut PolledBatch,
    ) -> Result<Option<Fault>> {
        let KafkaRecord { partition, offset, .. } = *record;
        match aggregate::decode(value, &self.source.stream, now) {
            Ok(aggregate) if aggregate.is_watermark() => {
                add_watermark(&mut batch.watermarks, partition, aggregate.sent)
            }
            Ok(aggregate) => {
                batch.note_sent(aggregate.sent);
                batch.records.extend(aggregate.records);
                batch.bytes += SUMMARY_GROWTH * value.len();
            }
            Err(fault) => {
                let cause =
                    format!("offset {offset} of partition {partition} of `{}`: {fault}", self.source.topic);
                if matches!(fault, Fault::Newer(_)) {
                    bail!(Fatal(cause));
                }
                batch.damaged_summary.get_or_insert(cause);
                return Ok(Some(fault));
            }
        }
        Ok(None)
    }

    /// Returns false if it had to be left unread.
    #[inline]
    fn take(
        &self,
        record: &KafkaRecord<'_>,
        now: i64,
        parser: &mut BodyReader<'_>,
        json: &mut Json,
        batch: &mut PolledBatch,
    ) -> Result<bool> {
        if self.until.is_some_and(|until| until.get(&record.partition) <= Some(&record.offset)) {
            return Ok(true);
        }
        batch.note_read(record);
        batch.len += 1;
        // A tombstone is no event, and no mistake either.
        let Some(value) = record.value else { return Ok(true) };
        batch.bytes += RECORD_BYTES + value.len();
        let source = self.source;
        let mut body = if value.is_empty() { Err("the record has no value".to_owned()) } else { Ok(value) };
        if self.is_for_server && aggregate::is_aggregate(value) {
            match self.take_aggregate(record, value, now, batch)? {
                None => return Ok(true),
                // Avro can start with any bytes.
                Some(_) if source.avro.is_some() => {}
                Some(fault) => body = Err(fault.to_string()),
            }
        }
        let sent = record.millis.map_or(now, |millis| millis.saturating_mul(1_000));
        if let (Some(avro), Ok(_)) = (&source.avro, &body) {
            let encoded = AvroRecord { topic: &source.topic, value, header: record.schema, sent };
            let decode = || match avro.to_json(encoded, wall_clock(), json) {
                Err(AvroFailure::Outage(error)) => Err(error),
                Err(AvroFailure::BadRecord(cause)) => Ok(Err(cause)),
                Ok(()) => Ok(Ok(())),
            };
            let Some(decoded) = retry_until_stopped("get a schema from the registry", self.is_over, decode)?
            else {
                return Ok(false);
            };
            body = decoded.map(|()| &json.text[..]);
        }

        batch.note_sent(sent);
        let cause = body.map_or_else(Some, |body| {
            let mut first = None;
            let term_bytes = parser.add(body, Some(sent), |index, cause| {
                first.get_or_insert_with(|| if index == 0 { cause() } else { format!("at index {index}: {}", cause()) });
            });
            batch.bytes += 2 * term_bytes;
            let is_cut = term_bytes > source.schema.limits().term_bytes;
            first.map(|cause| json.explain(cause)).or_else(|| is_cut.then(|| "the terms of its posts take too much memory, so only the first were counted; raise --memory".into()))
        });
        if self.is_for_server {
            batch.rows_sent.resize(parser.rows(), sent);
            batch.rows_offsets.resize(parser.rows(), (record.partition, record.offset));
        }
        if let Some(cause) = cause {
            batch.bytes += 8 * RECORD_BYTES + cause.len();
            batch
                .dead_letters
                .push(record.to_dead_letter(&source.topic, &cause[..cause.floor_char_boundary(1_000)]));
        }
        Ok(true)
    }
}
