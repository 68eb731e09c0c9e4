//! Decodes Avro records to JSON. The writer's schema is either one file for all records, or is named by each
//! record and fetched from a registry.

mod json;
mod registry;
mod schemas;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use apache_avro::reader::datum::GenericDatumReader;
use parking_lot::Mutex;

use self::json::Types;
use self::registry::{Registry, SchemaId};
use self::schemas::TopicSchemas;
use super::Offsets;

pub use self::json::Json;

#[derive(Debug)]
pub enum AvroFailure {
    BadRecord(String),
    /// The record may be good, so it has to wait.
    Outage(anyhow::Error),
}

#[derive(Clone, Copy)]
pub struct AvroRecord<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub value: &'a [u8],
    /// The header that names its schema.
    pub header: Option<&'a [u8]>,
    /// Asks the brokers where the topic ends now. Only an unknown schema id needs it.
    pub topic_ends: &'a dyn Fn() -> Result<Offsets>,
}

enum Decoder {
    Avro(Box<GenericDatumReader<'static>>, &'static Types),
    Json,
    /// Why no record with this id can be read.
    Unusable(String),
}

impl Decoder {
    fn of_avro(schema: &str, references: &[String]) -> Result<Self> {
        let types = Types::parse(schema, references)?;
        let reader = GenericDatumReader::builder(types.root).writer_schemata(types.all.clone())?.build()?;
        Ok(Self::Avro(Box::new(reader), types))
    }
}

pub struct Avro(Schemas);

enum Schemas {
    One(Arc<Decoder>),
    /// By topic.
    Registered(Registry, Mutex<HashMap<String, TopicSchemas>>),
}

impl Avro {
    /// For records that are nothing but a value of this schema.
    pub fn of_schema(json: &str) -> Result<Self> {
        Ok(Self(Schemas::One(Arc::new(Decoder::of_avro(json, &[])?))))
    }

    pub fn of_registry(url: &str, agent: ureq::Agent) -> Result<Self> {
        Ok(Self(Schemas::Registered(Registry::new(url, agent)?, Mutex::default())))
    }

    pub fn to_json(&self, record: AvroRecord<'_>, now: i64, out: &mut Json) -> Result<(), AvroFailure> {
        let mut value = record.value;
        let (decoder, reader) = match &self.0 {
            Schemas::One(decoder) => (decoder.clone(), None),
            Schemas::Registered(registry, topics) => {
                let id = match record.header {
                    Some(mut header) => SchemaId::take(&mut header),
                    None => SchemaId::take(&mut value),
                };
                let cause = "it does not name a schema in Confluent's way";
                let id = id.ok_or_else(|| AvroFailure::BadRecord(cause.into()))?;
                topics.lock().entry(record.topic.into()).or_default().find(id, record, now, registry)?
            }
        };
        out.clear();
        match &*decoder {
            Decoder::Json => out.text.extend_from_slice(value),
            Decoder::Unusable(cause) => return Err(AvroFailure::BadRecord(cause.clone())),
            Decoder::Avro(datum_reader, writer) => {
                let misfit =
                    |cause: String| AvroFailure::BadRecord(format!("it is not Avro of its schema: {cause}"));
                let decoded =
                    datum_reader.read_value(&mut value).map_err(|error| misfit(error.to_string()))?;
                if !value.is_empty() {
                    let cause =
                        format!("{} bytes are left over; framed records need --kafka-registry", value.len());
                    return Err(misfit(cause));
                }
                out.write(&decoded, writer, reader);
            }
        }
        Ok(())
    }
}
