//! Finding an Avro record's schemas, and decoding it with them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use apache_avro::reader::datum::GenericDatumReader;
use heyday_core::MICROS_PER_SECOND;
use parking_lot::Mutex;

use super::Fatal;
use super::avro_json::{Json, Types};
use super::registry::{RegisteredSchema, Registry, SchemaId};

const MAX_SCHEMAS: usize = 1_000;
/// A replica of the registry may lag. An id that it still lacks after this long is taken to be wrong.
const REGISTRY_LAG_MICROS: i64 = 60 * MICROS_PER_SECOND;
/// Such an id is asked for again after this long.
const ASK_AGAIN_MICROS: i64 = 10 * MICROS_PER_SECOND;

#[derive(Debug)]
pub enum AvroFailure {
    BadRecord(String),
    /// The record may be good, so it has to wait.
    Outage(anyhow::Error),
}

#[derive(Clone, Copy)]
pub struct AvroRecord<'a> {
    pub topic: &'a str,
    pub value: &'a [u8],
    /// The header that names its schema.
    pub header: Option<&'a [u8]>,
    /// Its timestamp, in microseconds.
    pub sent: i64,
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

/// When the registry was first and last found to lack an id.
#[derive(Clone, Copy)]
struct Missing {
    first: i64,
    last: i64,
}

impl Missing {
    fn is_given_up(self) -> bool {
        self.last - self.first >= REGISTRY_LAG_MICROS
    }
}

/// What the registry has said of one topic's schemas.
#[derive(Default)]
struct TopicSchemas {
    /// Each with its subject.
    decoders: HashMap<SchemaId, (Arc<Decoder>, Option<String>)>,
    /// By subject, the latest version as of the last new id. It is the reader's schema.
    latest: HashMap<String, (String, &'static Types)>,
    missing: HashMap<SchemaId, Missing>,
    last_given_up: Option<Missing>,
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
                let Some(id) = id else {
                    let cause = "it does not name a schema in Confluent's way";
                    return Err(AvroFailure::BadRecord(cause.into()));
                };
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
                    return Err(misfit(format!(
                        "{} bytes are left over; framed records need --kafka-registry",
                        value.len()
                    )));
                }
                out.write(&decoded, writer, reader);
            }
        }
        Ok(())
    }
}

impl TopicSchemas {
    /// The decoder of the writer's schema, and the reader's schema.
    fn find(
        &mut self,
        id: SchemaId,
        record: AvroRecord<'_>,
        now: i64,
        registry: &Registry,
    ) -> Result<(Arc<Decoder>, Option<&'static Types>), AvroFailure> {
        if !self.decoders.contains_key(&id) {
            let is_wrong = |it: &Missing| it.is_given_up() && now - it.last < ASK_AGAIN_MICROS;
            if self.missing.get(&id).is_some_and(is_wrong) {
                return Err(no_schema(id));
            }
            let Some(text) = registry.get(id).map_err(AvroFailure::Outage)? else {
                return Err(self.wait_or_give_up(id, record.sent, now));
            };
            self.add(id, text, record.topic, registry).map_err(AvroFailure::Outage)?;
        }
        let (decoder, subject) = &self.decoders[&id];
        let reader = subject.as_ref().and_then(|subject| self.latest.get(subject));
        Ok((decoder.clone(), reader.map(|&(_, types)| types)))
    }

    fn wait_or_give_up(&mut self, id: SchemaId, sent: i64, now: i64) -> AvroFailure {
        // A record that was sent before the last wait began has had that wait too. Without this, each of many
        // damaged records would hold up the topic.
        let has_waited = |wait: Missing| sent < wait.first && now - wait.last < REGISTRY_LAG_MICROS;
        if self.last_given_up.is_some_and(has_waited) && !self.missing.contains_key(&id) {
            return no_schema(id);
        }
        let missing = self.missing.entry(id).or_insert(Missing { first: now, last: now });
        let was_given_up = missing.is_given_up();
        missing.last = now;
        if !missing.is_given_up() {
            return AvroFailure::Outage(anyhow!("the registry has no schema {id} yet"));
        }
        if !was_given_up {
            self.last_given_up = Some(*missing);
        }
        no_schema(id)
    }

    fn add(&mut self, id: SchemaId, text: RegisteredSchema, topic: &str, registry: &Registry) -> Result<()> {
        if self.decoders.len() >= MAX_SCHEMAS {
            return Err(anyhow!(Fatal(format!(
                "the records use more than {MAX_SCHEMAS} schemas, which is the limit"
            ))));
        }
        // It comes before the schema is parsed, which is done only once since its memory is never given back.
        let subject = if text.is_avro() { self.update_latest(topic, &text, registry)? } else { None };
        let decoder = match text.kind.as_deref() {
            None | Some("AVRO") => Decoder::of_avro(&text.schema, &text.references)
                .unwrap_or_else(|error| Decoder::Unusable(format!("its schema {id} is not valid: {error}"))),
            Some("JSON") => Decoder::Json,
            Some(other) => Decoder::Unusable(format!(
                "its schema {id} is of type {other}, and only AVRO and JSON are read"
            )),
        };
        self.decoders.insert(id, (Arc::new(decoder), subject));
        self.missing.remove(&id);
        Ok(())
    }

    /// Returns the subject of a writer's schema, under whichever of Confluent's three ways of naming it has one.
    fn update_latest(
        &mut self,
        topic: &str,
        writer: &RegisteredSchema,
        registry: &Registry,
    ) -> Result<Option<String>> {
        let mut subjects = vec![format!("{topic}-value")];
        if let Some(name) = writer.full_name() {
            subjects.extend([format!("{topic}-{name}"), name]);
        }
        for subject in subjects {
            let Some(latest) = registry.latest(&subject)?.filter(RegisteredSchema::is_avro) else { continue };
            if self.latest.get(&subject).is_none_or(|(known, _)| *known != latest.schema) {
                match Types::parse(&latest.schema, &latest.references) {
                    Ok(types) => _ = self.latest.insert(subject.clone(), (latest.schema, types)),
                    Err(error) => tracing::warn!(subject, %error, "the latest schema gives no defaults"),
                }
            }
            return Ok(Some(subject));
        }
        Ok(None)
    }
}

fn no_schema(id: SchemaId) -> AvroFailure {
    AvroFailure::BadRecord(format!("the registry has no schema {id}"))
}
