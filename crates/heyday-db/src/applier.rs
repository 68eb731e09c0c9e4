//! What is done with a record once it is in the log, whether it is new or replayed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::StreamMeta;
use crate::checkpoint::Lsn;
use crate::{
    Action, Counts, Cut, Downstream, Ending, Form, IdempotencyCache, Progress, Record, Rejection, Reply,
    Settings,
};

/// A checkpoint starts after this many events or terms, so that a restart has only seconds of log to replay.
const MAX_EVENTS_BETWEEN_CHECKPOINTS: u64 = 16_000_000;

pub(crate) struct Applier {
    pub settings: Arc<Settings>,
    pub counts: Arc<Counts>,
    pub replies: IdempotencyCache,
    /// Where the last checkpoint was cut, and what has come since.
    pub cut_at: Lsn,
    pub events_since_cut: u64,
    pub has_pending_rewrites: bool,
}

impl Applier {
    /// Applies the record at `mark`, and returns its request's reply if it is the last.
    pub fn apply(&mut self, record: Record, mark: Lsn, downstream: &mut impl Downstream) -> Option<Reply> {
        let is_text = record.is_text() == Some(true);
        let Record { stream, arrival, events, ending, command, form, progress, .. } = record;
        let has_long_replay = self.events_since_cut >= MAX_EVENTS_BETWEEN_CHECKPOINTS
            || mark.position - self.cut_at.position >= self.settings.log_bytes / 4;
        if downstream.is_full() || (has_long_replay && downstream.may_checkpoint(true)) {
            downstream.checkpoint(self.cut(mark, arrival));
        }
        if let Some(command) = command {
            self.counts.catalog.lock().apply_command(&stream, &command, arrival, mark.position);
            self.has_pending_rewrites |= command
                .actions
                .iter()
                .any(|action| matches!(action, Action::Ban { .. } | Action::Alias { .. }));
            if !matches!(command.actions[..], [Action::DeletePost { .. }]) {
                self.counts.revise();
            }
        }
        if events.rows() > 0 && !matches!(form, Form::Samples { .. }) {
            self.events_since_cut += events.items.len() as u64;
            let mut catalog = self.counts.catalog.lock();
            let mut admitted = catalog.admit(&stream, events, is_text, arrival, &self.settings);
            let meta = catalog.meta(&stream);
            let aliases = meta.moderation.aliases(meta.is_text(&stream));
            drop(catalog);
            // A worker's sums no longer show which terms came together.
            if form == Form::Events {
                admitted.companion = aliases.overlaps(&admitted).map(Box::new);
            }
            downstream.count(&stream, admitted);
        }
        if let Some(Progress { source, offsets }) = progress {
            self.counts.catalog.lock().offsets.entry(source).or_default().extend(offsets);
        }

        let Ending { key, rejected, errors } = ending?;
        let mut reply = std::mem::take(&mut self.counts.catalog.lock().reply);
        reply.rejected = reply.rejected.saturating_add(rejected);
        reply.errors.extend(errors);
        reply.errors.sort_by_key(|rejection| rejection.index);
        reply.errors.truncate(Rejection::SHOWN);
        key.into_iter().for_each(|key| self.replies.insert(key, arrival, &reply));
        Some(reply)
    }

    pub fn cut(&mut self, mark: Lsn, now: i64) -> Cut {
        (self.cut_at, self.events_since_cut) = (mark, 0);
        let mut catalog = self.counts.catalog.lock();
        catalog.tidy(&self.settings);
        self.replies.expire(catalog.clock.now());
        let (reach, mut retractions) = (catalog.ban_reach, BTreeMap::new());
        if std::mem::take(&mut self.has_pending_rewrites) {
            let collect = |(name, meta): (&String, &mut StreamMeta)| {
                (name.clone(), meta.moderation.collect_retractions(reach))
            };
            retractions.extend(
                catalog.streams.iter_mut().map(collect).filter(|(_, retractions)| !retractions.is_empty()),
            );
        }
        let mut new_groups = BTreeMap::new();
        for (name, meta) in &mut catalog.streams {
            let targets = std::mem::take(&mut meta.moderation.new_groups);
            if !targets.is_empty() && meta.is_text(name) {
                new_groups.insert(name.clone(), targets);
            }
        }
        Cut {
            mark,
            now,
            new_groups,
            catalog: catalog.clone(),
            replies: self.replies.save(),
            retractions,
            latest_horizon: None,
        }
    }
}
