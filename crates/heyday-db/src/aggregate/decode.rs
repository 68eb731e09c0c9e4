//! Reading a partial aggregate into records for the log.

use hashbrown::HashSet;
use heyday_core::wire::{Take, is_time};
use heyday_core::{
    Batch, CELL_OVERHEAD_BYTES, KEY_OVERHEAD_BYTES, NO_SCOPE, Resolution, Scope, WeightKind, Withdrawal,
};
use heyday_sketch::Summary;
use heyday_trend::UserEntry;

use super::{
    HAS_USERS, IS_TEXT, KINDS_VERSION, MAGIC, MERGED_VERSION, MergeProgress, TEXT_VERSION, VERSION, merged,
};
use crate::{Form, LoggedBatch, envelope};

/// Kinds of scope in one summary, and places within each other.
const MAX_KINDS: usize = 32;
const MAX_DEPTH: usize = 8;
/// The most that counting one record may take, which is what the smallest server allows a request's piece.
const RECORD_BYTES: usize = 4_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is a summary of format version {0}, which needs a newer heyday")]
    Newer(u8),
    #[error("it is a damaged summary, or one that is cut short or more than an hour ahead of the clock")]
    Damaged,
}

#[derive(Debug, Default)]
pub struct PartialAggregate {
    /// When the first of its events was sent, or a watermark's time.
    pub sent: i64,
    pub records: Vec<LoggedBatch>,
    /// How far a merger has come, in the place of any records.
    pub progress: Option<MergeProgress>,
    /// Where its sums lie in its bytes, counted back from its checksum.
    pub(super) sums_from_end: [usize; 2],
}

impl PartialAggregate {
    pub fn is_watermark(&self) -> bool {
        self.records.is_empty() && self.progress.is_none()
    }
}

pub fn is_aggregate(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub fn decode(bytes: &[u8], stream: &str, arrival: i64) -> Result<PartialAggregate, Fault> {
    match envelope::open(bytes, MAGIC) {
        Some((version @ VERSION..=KINDS_VERSION, body)) => {
            read(Take(body), version, stream, arrival).ok_or(Fault::Damaged)
        }
        Some((MERGED_VERSION, body)) => merged::read(Take(body), stream, arrival).ok_or(Fault::Damaged),
        Some((version, _)) => Err(Fault::Newer(version)),
        None => Err(Fault::Damaged),
    }
}

/// The same partial aggregate with only its samples.
pub(super) fn without_sums(bytes: &[u8], aggregate: &PartialAggregate) -> Vec<u8> {
    let covered = &bytes[..bytes.len() - size_of::<u32>()];
    let [start, end] = aggregate.sums_from_end.map(|back| covered.len() - back);
    envelope::close([&covered[..start], &[0], &covered[end..]].concat())
}

/// The time of some events.
pub(super) fn read_time(from: &mut Take<'_>, arrival: i64) -> Option<i64> {
    from.signed().filter(|&time| is_time(time) && time <= arrival + Resolution::Hour.micros())
}

fn kind(scope: &str) -> Option<&str> {
    scope.split_once('=').map(|(kind, _)| kind)
}

/// Scopes that no event can count in twice.
fn read_scopes(from: &mut Take<'_>) -> Option<Vec<(Scope, u32)>> {
    let mut names = HashSet::new();
    let mut lineage = Vec::<(&str, usize)>::new();
    from.many(|from| {
        let name = from.text()?;
        let parent = from.small()?.wrapping_sub(1);
        let (parents_kind, depth) =
            if parent == NO_SCOPE { (kind(name)?, 0) } else { *lineage.get(parent as usize)? };
        lineage.push((parents_kind, depth + 1));
        let is_sound = names.insert(name) && kind(name)? == parents_kind && depth < MAX_DEPTH;
        is_sound.then(|| (name.into(), parent))
    })
}

/// The time and the scopes of a summary or a post.
fn read_setting(from: &mut Take<'_>, table: &[(Scope, u32)], arrival: i64) -> Option<(i64, Vec<u32>)> {
    let time = read_time(from, arrival)?;
    let scopes = from.many(|from| from.small().filter(|&scope| (scope as usize) < table.len()))?;
    let kind = |scope: u32| kind(&table[scope as usize].0);
    let is_new = |at: usize| scopes[..at].iter().all(|&earlier| kind(earlier) != kind(scopes[at]));
    (scopes.len() <= MAX_KINDS && (0..scopes.len()).all(is_new)).then_some((time, scopes))
}

/// Gives the rows that were added since the last call their time and scopes.
pub(super) fn settle(events: &mut Batch, time: i64, scopes: &[u32]) {
    let before = events.times.len();
    let rows = events.rows();
    events.times.resize(rows, time);
    events.scope_columns.resize_with(events.scope_columns.len().max(scopes.len()), || vec![NO_SCOPE; before]);
    for (kind, column) in events.scope_columns.iter_mut().enumerate() {
        column.resize(rows, scopes.get(kind).copied().unwrap_or(NO_SCOPE));
    }
}

fn read(mut from: Take<'_>, format: u8, stream: &str, arrival: i64) -> Option<PartialAggregate> {
    let [flags] = from.array()?;
    let sent = from.signed().filter(|&time| is_time(time))?;
    let table = read_scopes(&mut from)?;
    let mut records = Vec::new();
    let new = || Batch { scopes: table.clone(), ..Batch::default() };
    let record =
        |events, form| LoggedBatch { stream: stream.into(), arrival, events, form, ..LoggedBatch::default() };
    let sums = |mut events: Batch, users| {
        events.indexes = vec![0; events.rows()];
        record(events, Form::Sums { is_text: flags & IS_TEXT != 0, users })
    };

    let mut events = new();
    let mut users = Vec::new();
    let mut bytes = 0;
    let sums_start = from.0.len();
    for _ in 0..from.small()? {
        let (time, scopes) = read_setting(&mut from, &table, arrival)?;
        let weight_kind = if format == KINDS_VERSION {
            *WeightKind::ALL.get(from.small()? as usize)?
        } else {
            WeightKind::Whole
        };
        let summary = Summary::from_bytes(from.sized()?).ok()?;
        if summary.floor() != 0 || summary.iter().map(|entry| entry.lower).sum::<u64>() != summary.total() {
            return None;
        }
        bytes += CELL_OVERHEAD_BYTES * (scopes.len() + 2);
        for entry in summary.iter() {
            if entry.lower != entry.upper || entry.lower > weight_kind.max_magnitude() {
                return None;
            }
            if bytes > RECORD_BYTES {
                settle(&mut events, time, &scopes);
                records.push(sums(std::mem::replace(&mut events, new()), std::mem::take(&mut users)));
                bytes = 0;
            }
            events.items.push(entry.key);
            events.weights.push(entry.lower);
            events.weight_kinds.extend((format == KINDS_VERSION).then_some(weight_kind));
            bytes += (entry.key.len() + KEY_OVERHEAD_BYTES) * (scopes.len() + 2);
            if flags & HAS_USERS != 0 {
                let mut few = [UserEntry::ANYBODY; 2];
                for user in few.get_mut(..from.small()? as usize)? {
                    *user = u32::from_le_bytes(from.array()?);
                }
                users.push(few);
            }
        }
        settle(&mut events, time, &scopes);
    }
    if events.rows() > 0 {
        records.push(sums(events, users));
    }
    let sums_from_end = [sums_start, from.0.len()];

    let mut events = new();
    let mut stand_for = Vec::new();
    let mut versions = Vec::new();
    for _ in 0..from.small()? {
        let (time, scopes) = read_setting(&mut from, &table, arrival)?;
        let (user, id, minhash) = (from.sized()?, from.sized()?, from.array()?);
        let version = if format == TEXT_VERSION { Some(from.signed()?) } else { None };
        let terms = from.small()?;
        let row = events.minhashes.len();
        if terms == 0 {
            events.withdrawals.push(Withdrawal { rows_before: row, id: id.into() });
            continue;
        }
        events.users.push(user);
        events.ids.push(id);
        events.minhashes.push(u64::from_le_bytes(minhash));
        versions.extend(version);
        for _ in 0..terms {
            events.items.push(from.sized()?);
            events.spellings.push(from.sized()?);
            stand_for.push(from.small()?);
        }
        events.items.end_row(row);
        settle(&mut events, time, &scopes);
    }
    if events.rows() > 0 || !events.withdrawals.is_empty() {
        records.push(record(events, Form::Samples { stand_for, versions }));
    }
    let is_sound = from.0.is_empty() && flags & !(IS_TEXT | HAS_USERS) == 0;
    is_sound.then_some(PartialAggregate { sent, records, progress: None, sums_from_end })
}
