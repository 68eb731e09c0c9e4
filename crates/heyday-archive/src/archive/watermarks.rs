//! Up to when the archive has everything.
//!
//! Each writer keeps a *watermark* for a stream: every event that reached it before that time is in the archive. An
//! event that comes later with an old time is late, and leads to a new revision.

use anyhow::{Context, Result};
use heyday_db::wall_clock;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Archive, Period};

const VERSION: u64 = 1;
/// Of a writer that has not caught up with its topic yet.
pub(crate) const NOTHING_YET: i64 = 0;

#[derive(Clone, Copy)]
pub(crate) enum Writer<'a> {
    /// A data folder, by its name. Only it has the events that were posted to it.
    Folder(&'a str),
    /// All replicas or workers together, since any of them can tell how far the topic is archived.
    Kafka,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    archived_until: String,
    /// Whether the writer may have later events. One that stopped with all archived holds nobody else back.
    is_active: bool,
}

#[derive(Clone)]
pub(crate) struct Watermark {
    pub time: i64,
    is_active: bool,
    address: String,
}

pub(crate) fn write_time(micros: i64) -> Result<String> {
    Ok(format!("{:.3}", Timestamp::from_microsecond(micros)?))
}

fn folder_of(stream: &str) -> String {
    format!("watermarks/{stream}")
}

impl Writer<'_> {
    fn path(self, stream: &str) -> String {
        match self {
            Self::Folder(name) => format!("{}/folder-{name}.json", folder_of(stream)),
            Self::Kafka => format!("{}/kafka.json", folder_of(stream)),
        }
    }
}

impl Watermark {
    /// Why a period that ends after it has no final counts.
    pub fn refusal(&self, period: &Period) -> anyhow::Error {
        let reach = match write_time(self.time) {
            Ok(time) if self.time != NOTHING_YET => format!("the archive has everything only until {time}"),
            _ => "its writers have not caught up with Kafka yet".into(),
        };
        let mut advice = "Wait for them, or give `heyday recount` --partial for the counts so far".to_owned();
        if self.is_active && period.times().end <= wall_clock() {
            advice += &format!(". If that writer is gone for good, remove {}", self.address);
        }
        anyhow::anyhow!("{period} may lack events that its writers have not archived: {reach}. {advice}")
    }
}

impl Archive {
    fn read_watermark(&self, path: &str) -> Result<Option<Watermark>> {
        let Some(stored) = self.read_json::<Stored>(path, VERSION)? else { return Ok(None) };
        let address = self.address_of(path);
        let time: Timestamp = stored.archived_until.parse().context(address.clone())?;
        Ok(Some(Watermark { time: time.as_microsecond(), is_active: stored.is_active, address }))
    }

    /// That of the slowest active writer, or else the latest. It must be read before the events are listed.
    pub(crate) fn watermark(&self, stream: &str) -> Result<Option<Watermark>> {
        let mut all = Vec::new();
        for file in self.objects.list(&folder_of(stream))? {
            if file.location.extension() == Some("json") {
                all.extend(self.read_watermark(file.location.as_ref())?);
            }
        }
        all.sort_by_key(|watermark| watermark.time);
        let decisive = all.iter().find(|watermark| watermark.is_active).or(all.last()).cloned();
        // A writer's clock may be ahead.
        Ok(decisive.map(|watermark| Watermark { time: watermark.time.min(wall_clock()), ..watermark }))
    }

    pub(crate) fn set_watermark(
        &self,
        stream: &str,
        writer: Writer<'_>,
        time: i64,
        is_active: bool,
    ) -> Result<()> {
        let stored = Stored { version: VERSION, archived_until: write_time(time)?, is_active };
        self.objects.put(&writer.path(stream), serde_json::to_vec(&stored)?)
    }

    /// Comes before a writer's events, so that the first part of a backlog never passes for all of it.
    pub(crate) fn begin_watermark(&self, stream: &str, writer: Writer<'_>, time: i64) -> Result<()> {
        if self.objects.get(&writer.path(stream))?.is_none() {
            self.set_watermark(stream, writer, time, true)?;
        }
        Ok(())
    }

    /// A replica that lags does not move it back, but a time in the future came from a wrong clock.
    pub(crate) fn advance_kafka_watermark(&self, stream: &str, time: i64) -> Result<()> {
        let known = self.read_watermark(&Writer::Kafka.path(stream))?;
        if known.is_some_and(|known| (time..=wall_clock()).contains(&known.time)) {
            return Ok(());
        }
        self.set_watermark(stream, Writer::Kafka, time, true)
    }
}
