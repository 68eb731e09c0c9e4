//! Produces events to a Kafka topic, one record for each. Kafka's own client retries.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_connect::kafka::{Cluster, KafkaProducer, StopSignal};

use super::combine::{Combiner, Fields};
use super::{DEFAULT_RETRY_FOR, Lines, Target, Totals};

/// Kafka's own default limit is a little more.
const MAX_RECORD_BYTES: usize = 990_000;
const USUAL_SCOPES: [&str; 3] = ["region", "category", "lang"];
const COMBINE_FOR: Duration = Duration::from_secs(1);
/// A stream's `fields` may make any other field the weight, the user or the id, so events that have one stay apart.
const COMBINABLE_FIELDS: [&str; 10] =
    ["item_id", "itemId", "ts", "weight", "region", "scope", "woeid", "category", "lang", "bot_score"];
/// After a signal it goes on for this long at most, since a pipe's writer is usually ending too.
const DRAIN_FOR: Duration = Duration::from_secs(2);
const STOPPED: &str = "a signal stopped it; the events that it accepted are in the topic";

pub struct TopicSettings {
    pub name: String,
    /// Otherwise an event's item picks its partition.
    pub is_keyed_by_user: bool,
    /// Whether each second's repeats are added up first.
    pub combines: bool,
    pub retry_for: Option<Duration>,
}

pub struct Topic {
    producer: KafkaProducer,
    settings: TopicSettings,
    combiner: Combiner,
    combined_since: Instant,
    /// The kind of scope that --scope is.
    scope_name: Option<String>,
    stop: StopSignal,
    /// It has them all only once it has finished.
    taken: u64,
    totals: Totals,
}

impl Topic {
    pub fn new(cluster: &Cluster, settings: TopicSettings) -> Result<Self> {
        let producer = KafkaProducer::new(cluster, settings.retry_for.unwrap_or(DEFAULT_RETRY_FOR))?;
        producer.check(&settings.name)?;
        Ok(Self {
            producer,
            settings,
            combiner: Combiner::default(),
            combined_since: Instant::now(),
            scope_name: None,
            stop: StopSignal::listen()?,
            taken: 0,
            totals: Totals::default(),
        })
    }

    fn send_combined(&mut self) -> Result<()> {
        self.combined_since = Instant::now();
        for (key, json) in self.combiner.drain() {
            self.producer.send(&self.settings.name, key.as_deref().map(str::as_bytes), json.as_bytes())?;
        }
        Ok(())
    }
}

impl Target for Topic {
    /// No server can be asked what the stream declares.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String> {
        let given = names.split_last().filter(|(_, field)| !field.is_empty());
        let name =
            given.map_or(names.first(), |(_, field)| field.iter().find(|name| USUAL_SCOPES.contains(name)));
        let name = *name.context("say with --scope-as which kind of scope that field is, such as region")?;
        self.scope_name = Some(name.into());
        Ok(name.into())
    }

    fn take(&mut self, lines: &Lines) -> Result<()> {
        let by_user = self.settings.is_keyed_by_user;
        let key_names: &[&str] = if by_user { &["user_id"] } else { &["item_id", "itemId"] };
        for line in (0..lines.ends.len()).map(|at| lines.slice(at..at + 1).trim_ascii_end()) {
            if line.len() > MAX_RECORD_BYTES {
                self.totals.rejected += 1;
                self.totals.add_example(line, "it is longer than the 990 KB that a record may be");
                continue;
            }
            // What is wrong with a line is for its consumer to say.
            let fields = Fields::of(line);
            let key = fields.text(key_names);
            let is_known =
                |name: &&str| COMBINABLE_FIELDS.contains(name) || self.scope_name.as_deref() == Some(name);
            let may_combine = self.settings.combines && fields.0.keys().all(is_known);
            if !may_combine || self.combiner.add(&fields, key.as_deref()).is_none() {
                self.producer.send(&self.settings.name, key.as_deref().map(str::as_bytes), line)?;
            }
            self.taken += 1;
        }
        if self.combined_since.elapsed() >= COMBINE_FOR || self.combiner.is_full() {
            self.send_combined()?;
        }
        // The caller then finishes, which delivers all that was taken.
        let is_stopped = self.stop.received_at().is_some_and(|time| time.elapsed() >= DRAIN_FOR);
        self.producer.failure()?;
        ensure!(!is_stopped, STOPPED);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.send_combined()?;
        self.producer.flush()?;
        self.totals.accepted = self.taken;
        ensure!(self.stop.received_at().is_none(), STOPPED);
        Ok(())
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }
}
