//! What the registry has said of one topic's schemas, and how long a record waits for one that it lacks.
//!
//! A replica of the registry may lag, so an unknown id is asked for again for a minute before its record is
//! refused. The records that were already in the topic when that wait began have had their minute too, and
//! are refused at once if their ids are unknown. Otherwise each of many damaged records would hold up the
//! topic. Offsets tell which records those are, since a producer may give a record any timestamp.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use heyday_core::MICROS_PER_SECOND;

use super::json::Types;
use super::registry::{RegisteredSchema, Registry, SchemaId};
use super::{AvroFailure, AvroRecord, Decoder};
use crate::kafka::{Fatal, Offsets};

const MAX_SCHEMAS: usize = 1_000;
/// An id that the registry still lacks after this long is taken to be wrong.
const REGISTRY_LAG_MICROS: i64 = 60 * MICROS_PER_SECOND;
/// Such an id is asked for again after this long.
const ASK_AGAIN_MICROS: i64 = 10 * MICROS_PER_SECOND;

/// A wait for an id that the registry lacks.
#[derive(Clone)]
struct Wait {
    /// When the id was first and last found missing.
    first: i64,
    last: i64,
    /// The topic's ends when the wait began.
    ends: Offsets,
}

impl Wait {
    fn is_given_up(&self) -> bool {
        self.last - self.first >= REGISTRY_LAG_MICROS
    }

    /// Whether this wait, given up just now, was the record's too.
    fn covers(&self, record: AvroRecord<'_>, now: i64) -> bool {
        now - self.last < REGISTRY_LAG_MICROS
            && self.ends.get(&record.partition).is_some_and(|&end| record.offset < end)
    }
}

#[derive(Default)]
pub(super) struct TopicSchemas {
    /// Each with its subject.
    decoders: HashMap<SchemaId, (Arc<Decoder>, Option<String>)>,
    /// By subject, the latest version as of the last new id. It is the reader's schema.
    latest: HashMap<String, (String, &'static Types)>,
    missing: HashMap<SchemaId, Wait>,
    last_given_up: Option<Wait>,
}

impl TopicSchemas {
    /// The decoder of the writer's schema, and the reader's schema.
    pub fn find(
        &mut self,
        id: SchemaId,
        record: AvroRecord<'_>,
        now: i64,
        registry: &Registry,
    ) -> Result<(Arc<Decoder>, Option<&'static Types>), AvroFailure> {
        if !self.decoders.contains_key(&id) {
            let is_wrong = |it: &Wait| it.is_given_up() && now - it.last < ASK_AGAIN_MICROS;
            if self.missing.get(&id).is_some_and(is_wrong) {
                return Err(no_schema(id));
            }
            let Some(text) = registry.get(id).map_err(AvroFailure::Outage)? else {
                return Err(self.wait_or_give_up(id, record, now));
            };
            self.add(id, text, record.topic, registry).map_err(AvroFailure::Outage)?;
        }
        let (decoder, subject) = &self.decoders[&id];
        let reader = subject.as_ref().and_then(|subject| self.latest.get(subject));
        Ok((decoder.clone(), reader.map(|&(_, types)| types)))
    }

    fn wait_or_give_up(&mut self, id: SchemaId, record: AvroRecord<'_>, now: i64) -> AvroFailure {
        let missing = match self.missing.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                if self.last_given_up.as_ref().is_some_and(|wait| wait.covers(record, now)) {
                    return no_schema(id);
                }
                match (record.topic_ends)() {
                    Ok(ends) => entry.insert(Wait { first: now, last: now, ends }),
                    Err(error) => return AvroFailure::Outage(error),
                }
            }
        };
        let was_given_up = missing.is_given_up();
        missing.last = now;
        if !missing.is_given_up() {
            return AvroFailure::Outage(anyhow!("the registry has no schema {id} yet"));
        }
        if !was_given_up {
            self.last_given_up = Some(missing.clone());
        }
        no_schema(id)
    }

    fn add(&mut self, id: SchemaId, text: RegisteredSchema, topic: &str, registry: &Registry) -> Result<()> {
        if self.decoders.len() >= MAX_SCHEMAS {
            bail!(Fatal(format!("the records use more than {MAX_SCHEMAS} schemas, which is the limit")));
        }
        // This may fail, so it comes first: a parsed schema's memory is never given back.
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
