//! How far behind a consumer is. A background thread notes the topic's ends with the time, several times a
//! second. Once the consumer's stored offsets reach some noted ends, it has caught up with that time.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use heyday_db::{BotShare, wall_clock};
use parking_lot::Mutex;

use super::{NOTHING_YET, Offsets, Source, StreamMetrics, drain_events, offsets, rest};

const POLL: Duration = Duration::from_millis(250);
/// In rounds.
const SKEW_EVERY: usize = 40;
const MAX_PENDING_ENDS: usize = 64;
/// A consumer has first caught up when it is no further behind than this.
const CAUGHT_UP_MICROS: i64 = 10_000_000;

/// A topic's ends at some times, which a reader has yet to reach.
#[derive(Default)]
pub(super) struct PendingEnds(VecDeque<(i64, Offsets)>);

impl PendingEnds {
    pub fn add(&mut self, time: i64, ends: Offsets) {
        if self.0.len() >= MAX_PENDING_ENDS {
            self.0.remove(1);
        }
        self.0.push_back((time, ends));
    }

    /// Drops the ends that these offsets have reached, and returns the time of the last.
    pub fn pass(&mut self, next: &Offsets) -> Option<i64> {
        let is_reached = |(_, ends): &mut (i64, Offsets)| {
            ends.iter().all(|(partition, end)| next.get(partition) >= Some(end))
        };
        let mut passed = None;
        while let Some((time, _)) = self.0.pop_front_if(is_reached) {
            passed = Some(time);
        }
        passed
    }
}

#[derive(Default)]
struct State {
    partitions: Vec<i32>,
    /// How far the consumer's own partitions are stored.
    stored: Offsets,
    ends: Offsets,
    pending_ends: PendingEnds,
    caught_up_at: Option<i64>,
    /// The watermark of the workers or the Flink job, if a server is behind them.
    watermark: Option<i64>,
    skew: f64,
}

impl State {
    fn update_caught_up(&mut self) {
        if let Some(time) = self.pending_ends.pass(&self.stored)
            && (self.caught_up_at.is_some() || wall_clock() - time < CAUGHT_UP_MICROS)
        {
            self.caught_up_at = Some(time);
        }
    }
}

pub(super) struct ConsumerStatus {
    state: Mutex<State>,
    /// Only a worker counts these here. A server's database counts its own.
    pub bots: Mutex<BotShare>,
    pub metrics: StreamMetrics,
}

/// The busiest partition's new records, over the mean.
fn skew(before: &Offsets, after: &Offsets) -> f64 {
    let growths =
        || after.iter().map(|(partition, end)| (end - before.get(partition).unwrap_or(end)).max(0) as f64);
    let mean = growths().sum::<f64>() / after.len() as f64;
    if mean > 0.0 { growths().fold(0.0, f64::max) / mean } else { 1.0 }
}

impl ConsumerStatus {
    pub fn new(metrics: StreamMetrics) -> Self {
        Self { state: Mutex::default(), bots: Mutex::default(), metrics }
    }

    pub fn skew(&self) -> f64 {
        self.state.lock().skew
    }

    /// By partition, how many records are not stored yet.
    pub fn lags(&self) -> Offsets {
        let State { stored, ends, .. } = &*self.state.lock();
        let lag = |partition, next| ends.get(partition).map_or(0, |end| i64::max(end - next, 0));
        stored.iter().map(|(partition, next)| (*partition, lag(partition, next))).collect()
    }

    pub fn partitions(&self) -> Vec<i32> {
        self.state.lock().partitions.clone()
    }

    pub fn caught_up_at(&self) -> Option<i64> {
        let state = self.state.lock();
        match state.watermark {
            None => state.caught_up_at,
            Some(NOTHING_YET) => None,
            Some(watermark) => state.caught_up_at.map(|own| own.min(watermark)),
        }
    }

    pub fn set_watermark(&self, watermark: Option<i64>) {
        self.state.lock().watermark = watermark;
    }

    pub fn has_partition(&self, partition: i32) -> bool {
        self.state.lock().stored.contains_key(&partition)
    }

    pub fn set_stored(&self, offsets: &Offsets) {
        let mut state = self.state.lock();
        state.stored.clone_from(offsets);
        state.update_caught_up();
    }

    /// Counts a batch that is now stored. `sent` is when its first event was sent.
    pub fn observe(&self, records: usize, dead_letters: usize, sent: Option<i64>) {
        self.metrics.records.inc_by(records as u64);
        self.metrics.dead_letters.inc_by(dead_letters as u64);
        if let Some(sent) = sent {
            self.metrics.freshness.observe((wall_clock() - sent).max(0) as f64 / 1e6);
        }
    }

    /// Follows the topic's ends until `is_over`, with a client of its own that no fetch holds up.
    pub fn watch(&self, source: &Source, is_over: &AtomicBool) -> Result<()> {
        let consumer = source.consumer()?;
        let mut earlier = Offsets::new();
        for round in (0..).take_while(|&round| round == 0 || rest(POLL, is_over)) {
            drain_events(&consumer);
            // The time comes first, so that it passes no partition that was just added.
            let time = wall_clock();
            let Ok(partitions) = offsets::partitions(&consumer, &source.topic) else { continue };
            self.state.lock().partitions.clone_from(&partitions);
            let Ok(ends) = offsets::ends(&consumer, &source.topic, &partitions) else { continue };
            let mut state = self.state.lock();
            if round % SKEW_EVERY == 0 || earlier.is_empty() {
                state.skew = skew(&std::mem::replace(&mut earlier, ends.clone()), &ends);
            }
            state.pending_ends.add(time, ends.clone());
            state.ends = ends;
            state.update_caught_up();
        }
        Ok(())
    }
}
