//! Events as the records of a topic.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_connect::kafka::Outlet;

use super::client::{DEFAULT_PATIENCE, Totals};
use super::combine::{Combiner, Fields};
use super::events::Lines;
use super::{KafkaKey, SendFlags, Target};
use crate::connect;

/// Kafka's own default limit is a little more.
const MAX_RECORD_BYTES: usize = 990_000;
const USUAL_SCOPES: [&str; 3] = ["region", "category", "lang"];
const COMBINE_FOR: Duration = Duration::from_secs(1);

pub struct Topic {
    outlet: Outlet,
    name: String,
    key: KafkaKey,
    combiner: Option<Combiner>,
    combined_since: Instant,
    /// It has them all only once it has finished.
    taken: u64,
    totals: Totals,
}

impl Topic {
    pub fn new(flags: &SendFlags, are_posts: bool) -> Result<Self> {
        let key = flags.kafka_key.unwrap_or(if are_posts { KafkaKey::User } else { KafkaKey::Item });
        ensure!(!are_posts || key == KafkaKey::User, "a post has many items, so it cannot be keyed by one");
        ensure!(!are_posts || !flags.combine, "a post has no weight, so --combine cannot go with posts");
        let name = connect::check_topic(flags.kafka_topic.as_deref().unwrap_or_default())?;
        let patience = flags.retry_for.map_or(DEFAULT_PATIENCE, Duration::from_secs);
        let outlet = Outlet::new(&connect::cluster(&flags.cluster)?, patience)?;
        outlet.check(&name)?;
        let combiner = flags.combine.then(Combiner::default);
        Ok(Self {
            outlet,
            name,
            key,
            combiner,
            combined_since: Instant::now(),
            taken: 0,
            totals: Totals::default(),
        })
    }

    fn send_combined(&mut self) -> Result<()> {
        self.combined_since = Instant::now();
        let mut sums = self.combiner.iter_mut().flat_map(Combiner::drain);
        sums.try_for_each(|(key, json)| {
            self.outlet.send(&self.name, key.as_deref().map(str::as_bytes), json.as_bytes())
        })
    }
}

impl Target for Topic {
    /// No server can be asked what the stream declares.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String> {
        let given = names.split_last().filter(|(_, field)| !field.is_empty());
        let name =
            given.map_or(names.first(), |(_, field)| field.iter().find(|name| USUAL_SCOPES.contains(name)));
        Ok((*name.context("say with --scope-as which kind of scope that field is, such as region")?).into())
    }

    fn take(&mut self, lines: &Lines) -> Result<()> {
        for line in (0..lines.ends.len()).map(|at| lines.slice(at..at + 1).trim_ascii_end()) {
            if line.len() > MAX_RECORD_BYTES {
                self.totals.rejected += 1;
                self.totals.show_rejection(line, "it is longer than the 990 KB that a record may be");
                continue;
            }
            // What is wrong with a line is for its consumer to say.
            let fields = Fields::of(line);
            let key =
                fields.text(if self.key == KafkaKey::User { &["user_id"] } else { &["item_id", "itemId"] });
            if !self.combiner.as_mut().is_some_and(|combiner| combiner.add(&fields, key.as_deref())) {
                self.outlet.send(&self.name, key.as_deref().map(str::as_bytes), line)?;
            }
            self.taken += 1;
        }
        if self.combined_since.elapsed() >= COMBINE_FOR
            || self.combiner.as_ref().is_some_and(Combiner::is_full)
        {
            self.send_combined()?;
        }
        self.outlet.failure()
    }

    fn finish(&mut self) -> Result<()> {
        self.send_combined()?;
        self.outlet.flush().map(|()| self.totals.accepted = self.taken)
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }
}
