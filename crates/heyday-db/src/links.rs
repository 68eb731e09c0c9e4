//! Moving the links of a frame's posts to their [link streams](link_stream), once the posts' edits are worked out.
//!
//! There each post with links is a post again, under the same id, and its links are its terms. The cap, edits, bans and
//! samples then need to know nothing of links.

use heyday_core::{BatchBuilder, Withdrawal, link_stream};

use crate::edits::{KnownIds, deleted_ids};
use crate::{Form, LoggedBatch, Record};

/// A post that is `known` may have had links, which must go if it has none now.
fn links_of(posts: &mut LoggedBatch, known: &KnownIds) -> LoggedBatch {
    let events = &mut posts.events;
    let links = std::mem::take(&mut events.links);
    let withdrawals = std::mem::take(&mut events.withdrawals);
    let mut batch = LoggedBatch {
        stream: link_stream::of(&posts.stream),
        arrival: posts.arrival,
        ..LoggedBatch::default()
    };
    let mut builder = BatchBuilder::default();
    let withdraw = |builder: &mut BatchBuilder, id: &[u8]| {
        if known.contains(&posts.stream, id) {
            let rows_before = builder.rows();
            builder.batch.withdrawals.push(Withdrawal { rows_before, id: id.into() });
        }
    };
    let mut links = links.iter().peekable();
    let mut withdrawals = withdrawals.iter().peekable();
    for row in 0..events.rows() {
        while let Some(withdrawal) = withdrawals.next_if(|it| it.rows_before <= row) {
            withdraw(&mut builder, &withdrawal.id);
        }
        if links.peek().is_none_or(|(of, _)| *of != row) {
            withdraw(&mut builder, events.post_id(row));
            continue;
        }
        while let Some((_, link)) = links.next_if(|(of, _)| *of == row) {
            builder.batch.items.push(link.as_bytes());
            builder.batch.spellings.push(&[]);
        }
        builder.end_as_post(events, row, posts.arrival);
        builder.batch.bot_scores.extend(events.bot_scores.get(row));
        batch.sent.extend(posts.sent.get(row));
        batch.offsets.extend(posts.offsets.get(row));
    }
    for withdrawal in withdrawals {
        withdraw(&mut builder, &withdrawal.id);
    }
    LoggedBatch { events: builder.finish(), ..batch }
}

/// The batches that are to follow these records in their frame. Some have only withdrawals.
pub(crate) fn take_links(records: &mut [Record], known: &KnownIds) -> Vec<Record> {
    let mut batches = Vec::new();
    for record in records {
        match record {
            Record::Batch(posts) => {
                let may_change_links = !posts.events.links.is_empty() || !known.is_empty();
                if may_change_links && posts.form == Form::Events && !posts.is_replayed {
                    batches.push(links_of(posts, known));
                }
            }
            Record::Command(logged) => {
                let stream = logged.stream.clone();
                let mut batch = LoggedBatch { stream: link_stream::of(&stream), ..LoggedBatch::default() };
                let withdrawal = |id: &[u8]| Withdrawal { rows_before: 0, id: id.into() };
                batch.events.withdrawals.extend(deleted_ids(record, &stream).map(withdrawal));
                batches.push(batch);
            }
            _ => {}
        }
    }
    batches.retain(|batch| batch.events.rows() > 0 || !batch.events.withdrawals.is_empty());
    batches.into_iter().map(Record::Batch).collect()
}
