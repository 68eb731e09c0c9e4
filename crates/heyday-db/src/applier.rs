//! What is done with a record once it is in the log, whether it is new or replayed: it changes the catalog, and its
//! rows are queued for counting. The applier knows where in the log it stands, so it also makes each checkpoint's barrier.

use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_core::link_stream;

use crate::checkpoint::{Barrier, Lsn};
use crate::correction::Corrections;
use crate::queue::Queue;
use crate::state::State;
use crate::{
    Action, Ending, Form, IdempotencyCache, LoggedBatch, LoggedCommand, Progress, Record, Rejection, Reply,
    StreamKind,
};

/// A checkpoint starts after this many events or terms, so that a restart has only seconds of log to replay.
const MAX_EVENTS_BETWEEN_CHECKPOINTS: u64 = 16_000_000;

pub(crate) struct Applier {
    pub state: Arc<State>,
    pub queue: Arc<Queue>,
    pub replies: IdempotencyCache,
    /// Where the last checkpoint's barrier is, and what has come since.
    pub barrier_at: Lsn,
    pub events_since_barrier: u64,
    /// Whether a ban, an unban or an alias waits for a checkpoint to change past counts.
    pub has_pending_rewrites: bool,
    pub corrections: Corrections,
}

impl Applier {
    /// Applies the record at `lsn`, and returns its request's reply if it is the last.
    pub fn apply(&mut self, record: Record, lsn: Lsn) -> Option<Reply> {
        match record {
            _ if record.is_blank() => {}
            Record::Batch(batch) => return self.apply_batch(batch, lsn),
            Record::Command(logged) => self.apply_command(&logged, lsn),
            Record::Offsets(Progress { source, offsets }) => {
                self.state.catalog.lock().offsets.entry(source).or_default().extend(offsets)
            }
        }
        None
    }

    fn apply_batch(&mut self, mut batch: LoggedBatch, lsn: Lsn) -> Option<Reply> {
        let arrival = batch.arrival;
        let ending = batch.ending.take();
        let has_long_replay = self.events_since_barrier >= MAX_EVENTS_BETWEEN_CHECKPOINTS
            || lsn.position - self.barrier_at.position >= self.state.settings.log_bytes / 4;
        let is_due = has_long_replay || self.corrections.bytes >= self.state.settings.queue_bytes();
        if self.queue.is_full() || (is_due && self.queue.may_checkpoint(true)) {
            let barrier = self.barrier(lsn, arrival);
            self.queue.push_barrier(barrier);
        }
        if batch.events.rows() > 0 {
            let meta = self.state.catalog.lock().meta(&batch.stream);
            let is_retraction = !batch.retracted().is_empty();
            meta.lock().log_index.add(
                lsn.position,
                arrival,
                &batch.events.times,
                is_retraction,
                &self.state.settings,
            );
        }
        if !batch.retracted().is_empty() {
            self.corrections.add_retractions(batch);
        } else if let Some(kind) = batch.kind()
            && batch.events.rows() > 0
        {
            self.count(batch, kind);
        }
        Some(self.finish_request(ending?, arrival))
    }

    fn apply_command(&mut self, LoggedCommand { stream, time, command }: &LoggedCommand, lsn: Lsn) {
        self.state.catalog.lock().apply_command(stream, command, *time, lsn.position);
        let rewrites_past = |action: &Action| {
            matches!(
                action,
                Action::Ban { .. } | Action::Unban { .. } | Action::Erase(_) | Action::Alias { .. }
            )
        };
        self.has_pending_rewrites |= command.actions.iter().any(rewrites_past);
        if !matches!(command.actions[..], [Action::DeletePost { .. }]) {
            self.state.revise();
        }
    }

    fn count(&mut self, batch: LoggedBatch, kind: StreamKind) {
        let LoggedBatch { ref stream, arrival: time, events, form, edits, cut, .. } = batch;
        // A worker's sums no longer show which terms came together.
        let are_whole_posts = form == Form::Events;
        self.events_since_barrier += events.items.len() as u64;
        let mut catalog = self.state.catalog.lock();
        let meta = catalog.meta(stream);
        let arrival = catalog.arrive(time, &self.state.settings);
        // A post's links are no further events of its request.
        let has_reply = !link_stream::is(stream);
        let mut reply = if has_reply { std::mem::take(&mut catalog.reply) } else { Reply::default() };
        drop(catalog);

        let mut meta = meta.lock();
        if are_whole_posts {
            meta.note_weights(&events.weights);
        } else {
            meta.note_sums(cut.as_ref().map_or_else(|| events.weights.contains(&1), |cut| cut.has_ones));
        }
        let mut admitted = meta.admit(events, kind, arrival, &self.state.settings, &mut reply);
        let aliases = meta.moderation.aliases(meta.is_text());
        drop(meta);
        admitted.cut = cut;

        if has_reply {
            self.state.catalog.lock().reply = reply;
        }
        if !edits.is_empty() {
            self.corrections.take_edits(stream, &mut admitted, &edits, &aliases);
        }
        if are_whole_posts {
            admitted.companion = aliases.overlaps(&admitted).map(Box::new);
        }
        self.queue.push(stream, admitted);
    }

    pub fn finish_request(&mut self, ending: Ending, arrival: i64) -> Reply {
        let mut reply = std::mem::take(&mut self.state.catalog.lock().reply);
        reply.rejected = reply.rejected.saturating_add(ending.rejected);
        reply.filtered = reply.filtered.saturating_add(ending.private);
        reply.errors.extend(ending.errors);
        reply.errors.sort_by_key(|rejection| rejection.index);
        reply.errors.truncate(Rejection::SHOWN);
        if let Some(key) = ending.key {
            self.replies.insert(key, arrival, &reply);
        }
        reply
    }

    /// All that a checkpoint at `lsn` needs from this stage.
    pub fn barrier(&mut self, lsn: Lsn, now: i64) -> Barrier {
        self.barrier_at = lsn;
        self.events_since_barrier = 0;
        let catalog = self.state.catalog.lock().clone();
        catalog.tidy(&self.state.settings);
        self.replies.expire(catalog.clock.now());
        let has_pending_rewrites = std::mem::take(&mut self.has_pending_rewrites);
        let mut ban_changes = BTreeMap::new();
        let mut new_groups = BTreeMap::new();
        for (name, meta) in &catalog.streams {
            let mut meta = meta.lock();
            if has_pending_rewrites {
                ban_changes.insert(name.clone(), meta.moderation.take_ban_changes());
            }
            let targets = std::mem::take(&mut meta.moderation.new_groups);
            if !targets.is_empty() && meta.is_text() {
                new_groups.insert(name.clone(), targets);
            }
        }
        ban_changes.retain(|_, of_stream| !of_stream.is_empty());
        let replies = self.replies.save();
        let catalog = catalog.detached();
        let corrections = std::mem::take(&mut self.corrections);
        Barrier {
            mark: lsn,
            now,
            catalog,
            replies,
            corrections,
            ban_changes,
            new_groups,
            latest_horizon: None,
        }
    }
}
