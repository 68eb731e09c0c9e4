//! A client of a schema registry with Confluent's API. It fetches a schema by its id or as the latest of its
//! subject, together with the schemas that it refers to.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use ureq::Agent;
use ureq::http::Uri;
use uuid::Uuid;

/// Any other 404 may be a wrong URL, which must not make a dead letter of every record.
const SCHEMA_NOT_FOUND: u32 = 40_403;
const MAX_REFERENCES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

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
    #[serde(skip)]
    status: u16,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub(super) struct RegisteredSchema {
    pub kind: Option<String>,
    pub schema: String,
    /// Each comes after those that it needs.
    pub references: Vec<String>,
}

impl RegisteredSchema {
    pub fn is_avro(&self) -> bool {
        self.kind.as_deref().is_none_or(|kind| kind == "AVRO")
    }

    /// A record's name, with its namespace.
    pub fn full_name(&self) -> Option<String> {
        let schema: serde_json::Value = serde_json::from_str(&self.schema).ok()?;
        let name = schema["name"].as_str()?;
        Some(match schema["namespace"].as_str() {
            Some(namespace) if !namespace.is_empty() && !name.contains('.') => format!("{namespace}.{name}"),
            _ => name.into(),
        })
    }
}

pub(super) struct Registry {
    /// Without the user and the password.
    url: String,
    authorization: Option<String>,
    agent: Agent,
}

impl Registry {
    /// All before the last `@` is the user and the password, since generated ones have `/` and are pasted as they are.
    pub fn new(url: &str, agent: Agent) -> Result<Self> {
        const EXAMPLE: &str = "give a URL such as http://127.0.0.1:8081";
        let (scheme, rest) = url.split_once("://").context(EXAMPLE)?;
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let url = format!("{scheme}://{}", address.trim_end_matches('/'));
        let is_sound = url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        ensure!(is_sound, EXAMPLE);
        let authorization = (!login.is_empty()).then(|| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let decoded = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
            format!("Basic {}", openssl::base64::encode_block(&decoded))
        });
        Ok(Self { url, authorization, agent })
    }

    /// A reply has a schema, unless `is_absent` takes it to mean that there is none.
    fn request(&self, path: &str, is_absent: fn(&Reply) -> bool) -> Result<Reply> {
        let mut request = self.agent.get(format!("{}{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response = request.call()?;
        let mut reply: Reply =
            serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
        reply.status = response.status().as_u16();
        if reply.schema.is_none() && !is_absent(&reply) {
            bail!("{path}: status {} {}", response.status(), reply.message);
        }
        Ok(reply)
    }

    pub fn get(&self, id: SchemaId) -> Result<Option<RegisteredSchema>> {
        let path = format!("/schemas/{}/{id}", if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" });
        self.schema_of(self.request(&path, |reply| reply.error_code == SCHEMA_NOT_FOUND)?)
    }

    /// A registry with rights answers 403 for a subject that is not this client's, whether or not it is there.
    pub fn latest(&self, subject: &str) -> Result<Option<RegisteredSchema>> {
        let path = format!("/subjects/{}/versions/latest", utf8_percent_encode(subject, ESCAPED));
        self.schema_of(self.request(&path, |reply| matches!(reply.status, 403 | 404))?)
    }

    fn schema_of(&self, mut reply: Reply) -> Result<Option<RegisteredSchema>> {
        let Some(schema) = reply.schema.take() else { return Ok(None) };
        let mut references = Vec::new();
        self.follow(&reply, &mut Vec::new(), &mut references)?;
        Ok(Some(RegisteredSchema { kind: reply.schema_type, schema, references }))
    }

    fn follow(&self, reply: &Reply, seen: &mut Vec<Reference>, schemas: &mut Vec<String>) -> Result<()> {
        for reference in reply.references.iter().flatten() {
            if !seen.contains(reference) {
                ensure!(
                    seen.len() < MAX_REFERENCES,
                    "a schema refers to more than {MAX_REFERENCES} others, which is the limit"
                );
                let subject = utf8_percent_encode(&reference.subject, ESCAPED);
                let path = format!("/subjects/{subject}/versions/{}?deleted=true", reference.version);
                let reply = self.request(&path, |_| false)?;
                seen.push(reference.clone());
                self.follow(&reply, seen, schemas)?;
                schemas.push(reply.schema.context("a schema that another refers to is missing")?);
            }
        }
        Ok(())
    }
}
