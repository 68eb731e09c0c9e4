//! Avro records as JSON, so that one reader checks the fields of both.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::Fatal;
use super::registry::{Registry, SchemaId, Text};

const MAX_SCHEMAS: usize = 1_000;
const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;
/// An id that the registry lacks is asked for again after this long.
const UNKNOWN_FOR: Duration = Duration::from_secs(10);

pub(super) enum Failure {
    BadRecord(String),
    /// The record may be good, so it has to wait.
    Outage(anyhow::Error),
}

enum Decoder {
    Avro(Box<GenericDatumReader<'static>>),
    Json,
    /// Why no record with this id can be read.
    Unusable(String),
}

#[derive(Default)]
struct Known {
    decoders: HashMap<SchemaId, Arc<Decoder>>,
    missing: HashMap<SchemaId, Instant>,
}

pub struct Avro(Schemas);

enum Schemas {
    One(Arc<Decoder>),
    Registered(Registry, Mutex<Known>),
}

/// A reader borrows its schemas. They are few, and needed for as long as the process runs.
fn decoder(schema: &str, references: &[String]) -> Result<Decoder> {
    apache_avro::util::max_allocation_bytes(MAX_VALUE_BYTES);
    apache_avro::util::max_decode_recursion_depth(2 * MAX_DEPTH);
    let (schema, others) = &*Box::leak(Box::new(Schema::parse_str_with_list(schema, references)?));
    let builder =
        GenericDatumReader::builder(schema).writer_schemata(others.iter().chain([schema]).collect())?;
    Ok(Decoder::Avro(Box::new(builder.build()?)))
}

/// A value that JSON has no form for is null, and so spoils only a field that is wanted.
struct AsJson<'a>(&'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) | Value::Enum(_, text) => out.serialize_str(text),
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => str::from_utf8(bytes).ok().serialize(out),
            Value::Union(_, value) => AsJson(value).serialize(out),
            Value::Array(values) => out.collect_seq(values.iter().map(AsJson)),
            Value::Record(fields) => {
                out.collect_map(fields.iter().map(|(name, value)| (name, AsJson(value))))
            }
            Value::Map(fields) => out.collect_map(fields.iter().map(|(name, value)| (name, AsJson(value)))),
            &Value::Float(number) => out.serialize_f32(number),
            &Value::Date(days) => out.serialize_i64(i64::from(days) * 86_400),
            other => serde_json::Value::try_from(other.clone()).unwrap_or_default().serialize(out),
        }
    }
}

impl Avro {
    /// For records that are nothing but a value of this schema.
    pub fn of_schema(json: &str) -> Result<Self> {
        Ok(Self(Schemas::One(Arc::new(decoder(json, &[])?))))
    }

    pub fn of_registry(url: &str, agent: ureq::Agent) -> Result<Self> {
        Ok(Self(Schemas::Registered(Registry::new(url, agent)?, Mutex::default())))
    }

    pub(super) fn to_json(
        &self,
        mut value: &[u8],
        header: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let decoder = match &self.0 {
            Schemas::One(decoder) => decoder.clone(),
            Schemas::Registered(registry, known) => {
                let id = header
                    .map_or_else(|| SchemaId::take(&mut value), |mut header| SchemaId::take(&mut header));
                let unframed = || Failure::BadRecord("it does not name a schema in Confluent's way".into());
                known.lock().find(id.ok_or_else(unframed)?, registry)?
            }
        };
        out.clear();
        match &*decoder {
            Decoder::Json => out.extend_from_slice(value),
            Decoder::Unusable(cause) => return Err(Failure::BadRecord(cause.clone())),
            Decoder::Avro(reader) => {
                let misfit =
                    |cause: String| Failure::BadRecord(format!("it is not Avro of its schema: {cause}"));
                let decoded = reader.read_value(&mut value).map_err(|error| misfit(error.to_string()))?;
                if !value.is_empty() {
                    return Err(misfit(format!(
                        "{} bytes are left over; framed records need --kafka-registry",
                        value.len()
                    )));
                }
                serde_json::to_writer(out, &AsJson(&decoded)).expect("all keys are strings");
            }
        }
        Ok(())
    }
}

impl Known {
    fn find(&mut self, id: SchemaId, registry: &Registry) -> Result<Arc<Decoder>, Failure> {
        if let Some(decoder) = self.decoders.get(&id) {
            return Ok(decoder.clone());
        }
        self.missing.retain(|_, since| since.elapsed() < UNKNOWN_FOR);
        let found =
            if self.missing.contains_key(&id) { None } else { registry.get(id).map_err(Failure::Outage)? };
        let Some(Text { kind, schema, references }) = found else {
            self.missing.entry(id).or_insert_with(Instant::now);
            return Err(Failure::BadRecord(format!("the registry has no schema {id}")));
        };
        if self.decoders.len() >= MAX_SCHEMAS {
            return Err(Failure::Outage(anyhow!(Fatal(format!(
                "the records use more than {MAX_SCHEMAS} schemas, which is the limit"
            )))));
        }
        let decoder = match kind.as_deref() {
            None | Some("AVRO") => decoder(&schema, &references)
                .unwrap_or_else(|error| Decoder::Unusable(format!("its schema {id} is not valid: {error}"))),
            Some("JSON") => Decoder::Json,
            Some(other) => Decoder::Unusable(format!(
                "its schema {id} is of type {other}, and only AVRO and JSON are read"
            )),
        };
        Ok(self.decoders.entry(id).or_insert(Arc::new(decoder)).clone())
    }
}
