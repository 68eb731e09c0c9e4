//! A schema registry with Confluent's API.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::Agent;
use ureq::http::Uri;
use uuid::Uuid;

/// Any other 404 may be a wrong URL, which must not make a dead letter of every record.
const SCHEMA_NOT_FOUND: u32 = 40_403;
const MAX_REFERENCES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    /// From the front of a record or a header: the byte 0 and a number, or the byte 1 and a GUID.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        match bytes.split_off_first()? {
            0 => Some(Self::Number(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))),
            1 => Some(Self::Guid(Uuid::from_slice(bytes.split_off(..16)?).ok()?)),
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    #[serde(rename = "error_code")]
    error_code: u32,
    message: String,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub(super) struct Text {
    pub kind: Option<String>,
    pub schema: String,
    /// Each comes after those that it needs.
    pub references: Vec<String>,
}

pub(super) struct Registry {
    /// It may hold a password, so no message has it.
    url: String,
    agent: Agent,
}

impl Registry {
    pub fn new(url: &str, agent: Agent) -> Result<Self> {
        let is_sound = url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        ensure!(is_sound, "give a URL such as http://127.0.0.1:8081");
        Ok(Self { url: url.trim_end_matches('/').into(), agent })
    }

    fn ask(&self, path: &str) -> Result<Reply> {
        let mut response = self.agent.get(format!("{}{path}", self.url)).call()?;
        let reply: Reply = serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
        if reply.schema.is_none() && reply.error_code != SCHEMA_NOT_FOUND {
            bail!("{path}: status {} {}", response.status(), reply.message);
        }
        Ok(reply)
    }

    pub fn get(&self, id: SchemaId) -> Result<Option<Text>> {
        let reply = self.ask(&format!(
            "/schemas/{}/{id}",
            if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" }
        ))?;
        let Some(schema) = reply.schema else { return Ok(None) };
        let mut text = Text { kind: reply.schema_type, schema, references: Vec::new() };
        self.follow(reply.references, &mut Vec::new(), &mut text.references)?;
        Ok(Some(text))
    }

    fn follow(
        &self,
        references: Option<Vec<Reference>>,
        seen: &mut Vec<Reference>,
        schemas: &mut Vec<String>,
    ) -> Result<()> {
        for reference in references.into_iter().flatten() {
            if !seen.contains(&reference) {
                ensure!(
                    seen.len() < MAX_REFERENCES,
                    "a schema refers to more than {MAX_REFERENCES} others, which is the limit"
                );
                let subject = utf8_percent_encode(&reference.subject, NON_ALPHANUMERIC);
                let reply =
                    self.ask(&format!("/subjects/{subject}/versions/{}?deleted=true", reference.version))?;
                seen.push(reference);
                self.follow(reply.references, seen, schemas)?;
                schemas.push(reply.schema.context("a schema that another refers to is missing")?);
            }
        }
        Ok(())
    }
}
