//! How each stream's events are read and judged, which servers and workers must agree on.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use heyday_db::POSTS;
use heyday_feeds::Service;
use heyday_input::{Kind, Limits, Places, Schema};
use heyday_server::check_stream_name;
use heyday_text::OwnStopWords;
use heyday_trend::Policy;
use jiff::tz::TimeZone;

use super::file::{self, ConfigFile};
use super::flags::{EventFlags, ProcessFlags};
use crate::cli;

const MIN_MEMORY_BYTES: u64 = 128_000_000;

pub struct Streams {
    pub memory_bytes: usize,
    pub places: Arc<Places>,
    /// Those that are configured, and the schema of any other.
    pub schemas: BTreeMap<String, Schema>,
    pub default_schema: Schema,
    pub policies: BTreeMap<String, Policy>,
    pub public_dimensions: BTreeMap<String, BTreeSet<String>>,
    pub zones: BTreeMap<String, TimeZone>,
    /// Those that are known to have posts.
    pub of_posts: BTreeSet<String>,
}

fn places(path: &Path) -> Result<Places> {
    let read = || Places::from_json(BufReader::new(file::open_text(path)?)).map_err(|cause| anyhow!(cause));
    read().with_context(|| path.display().to_string())
}

impl Streams {
    /// `events` is `None` for a process that reads none.
    pub fn new(flags: &ProcessFlags, events: Option<&EventFlags>, file: &ConfigFile) -> Result<Self> {
        file::check_variables()?;
        ensure!(flags.memory.as_u64() >= MIN_MEMORY_BYTES, "--memory must be at least 128MB");
        let memory_bytes = usize::try_from(flags.memory.as_u64().min(1 << 40)).unwrap_or(usize::MAX / 2);
        let places = Arc::new(flags.places.as_deref().map(places).transpose()?.unwrap_or_default());
        let key_bytes = events.map_or(0, |events| events.max_key);
        let json_depth = events.map_or(0, |events| events.max_json_depth as u32);
        let limits =
            Limits { key_bytes, json_depth, piece_bytes: memory_bytes / 32, term_bytes: memory_bytes / 16 };
        let schema = |scopes: &_, fields: &_| Schema::new(scopes, fields, places.clone(), limits);

        let mut schemas = BTreeMap::new();
        let mut policies = BTreeMap::new();
        let mut public_dimensions = BTreeMap::new();
        let mut zones = BTreeMap::new();
        let mut of_posts = BTreeSet::from([POSTS.into()]);
        for (name, stream) in &file.streams {
            let checked = check_stream_name(name).and_then(|()| {
                let words =
                    OwnStopWords::new(&stream.stop_words).map_err(|cause| format!("`stop_words` {cause}"))?;
                Ok(schema(&stream.scopes, &stream.fields)?.with_stop_words(words).with_folding(stream.fold))
            });
            schemas.insert(name.clone(), checked.map_err(|cause| anyhow!("the stream `{name}`: {cause}"))?);
            policies.insert(name.clone(), stream.policy().with_context(|| format!("the stream `{name}`"))?);
            public_dimensions.insert(name.clone(), stream.public_dimensions.clone());
            if let Some(text) = &stream.timezone {
                zones.insert(
                    name.clone(),
                    cli::zone(text).with_context(|| format!("the stream `{name}`: `timezone`"))?,
                );
            }
            if stream.posts {
                of_posts.insert(name.clone());
            }
        }
        let default_schema = schema(&[], &BTreeMap::new()).expect("the usual fields are sound");
        Ok(Self {
            memory_bytes,
            places,
            schemas,
            default_schema,
            policies,
            public_dimensions,
            zones,
            of_posts,
        })
    }

    /// Says what a feed's stream holds, and gives it the feed's own kind of scope.
    pub fn add_feed(&mut self, stream: &str, service: Service) -> Result<()> {
        match service.kind() {
            Kind::Posts => drop(self.of_posts.insert(stream.into())),
            Kind::Events => ensure!(
                !self.of_posts.contains(stream),
                "the stream `{stream}` is of posts; give {} another with --stream",
                service.title()
            ),
        }
        if let Some(scope) = service.scope() {
            let schema = self.schema(stream).clone().with_scope(scope);
            self.schemas
                .insert(stream.into(), schema.map_err(|cause| anyhow!("the stream `{stream}`: {cause}"))?);
        }
        Ok(())
    }

    pub fn schema(&self, stream: &str) -> &Schema {
        self.schemas.get(stream).unwrap_or(&self.default_schema)
    }
}
