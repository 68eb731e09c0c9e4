//! A record as it was read from a topic, and the dead letter that is made of a bad one. A dead letter has the
//! record's key and value, and headers that say where it was and why it was refused.

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::KafkaProducer;

/// With its headers, a dead letter must fit what Kafka takes by default. They say where the whole record is.
const MAX_KEY_BYTES: usize = 16_000;
const MAX_VALUE_BYTES: usize = 900_000;
/// Where Confluent's newer producers name the schema.
const SCHEMA_HEADER: &str = "__value_schema_id";

pub(super) struct DeadLetter {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: OwnedHeaders,
}

impl DeadLetter {
    pub fn send(&self, topic: &str, producer: &KafkaProducer) -> Result<()> {
        let [key, payload] = [&self.key, &self.value].map(Option::as_deref);
        producer.send_record(BaseRecord {
            key,
            payload,
            ..BaseRecord::to(topic).headers(self.headers.clone())
        })
    }
}

/// One record of a topic.
pub(super) struct KafkaRecord<'m> {
    pub partition: i32,
    pub offset: i64,
    pub millis: Option<i64>,
    pub key: Option<&'m [u8]>,
    pub value: Option<&'m [u8]>,
    /// The id of its Avro schema, if a header names one.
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

    pub fn to_dead_letter(&self, topic: &str, cause: &str) -> DeadLetter {
        let [partition, offset] = [self.partition.into(), self.offset].map(|number| number.to_string());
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
        let headers = own.chain(schema).fold(OwnedHeaders::new(), OwnedHeaders::insert);
        DeadLetter { key: cut(self.key, MAX_KEY_BYTES), value: cut(self.value, MAX_VALUE_BYTES), headers }
    }
}

fn schema_header<'m>(message: &'m BorrowedMessage<'_>) -> Option<&'m [u8]> {
    let headers = message.headers()?;
    let mut all = (0..headers.count()).filter_map(|at| headers.try_get(at));
    all.rfind(|header| header.key == SCHEMA_HEADER)?.value.filter(|id| id.len() < 100)
}
