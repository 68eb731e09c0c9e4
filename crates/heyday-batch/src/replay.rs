//! From the archive's rows back to the log's records, and through a store.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float32Type, Int32Type, SchemaRef, TimestampMicrosecondType};
use hashbrown::{HashMap, HashSet};
use heyday_engine::live::{Events, MAX_WEIGHT, NO_SCOPE, Verdict};
use heyday_engine::wire::is_time;
use heyday_store::{Pipeline, Policy, Progress, Record, judge, wall_clock};
use heyday_trend::Cap;

use crate::archive::{VERDICTS, schema};
use crate::recount::{columns, numbers, patiently, texts};
use crate::{Archive, Period};

const COLUMNS: [&str; 11] = [
    "ts",
    "item_id",
    "weight",
    "verdict",
    "user_id",
    "event_id",
    "scopes",
    "bot_score",
    "term",
    "spelling",
    "minhash",
];
/// What an item may add to one scope's counts, beside its key.
const ROW_BYTES: usize = 432;
const GROUP_ROWS: usize = 50_000;
/// In the ledger, the hour that is being replayed.
const NO_HOUR: i64 = i64::MIN;

pub struct Replay<'a> {
    pub stream: &'a str,
    pub period: Period,
    /// With this, the bot filter and the cap decide anew.
    pub policy: Option<&'a Policy>,
    /// Otherwise an hour that has counts is passed over.
    pub replaces: bool,
    pub memory_bytes: usize,
    pub progress: &'a dyn Fn(usize, usize),
}

#[derive(Default)]
pub struct Replayed {
    pub rows: u64,
    /// Of the period's hours that have events.
    pub last_hour: i64,
    /// How many were replayed, had counts, had more than the archive, and are older than the history.
    pub hours: usize,
    pub kept_hours: usize,
    pub short_hours: usize,
    pub old_hours: usize,
}

/// The events of one record.
#[derive(Default)]
struct Piece {
    events: Events,
    scopes: HashMap<String, u32>,
    /// Each kind of scope's column, and for a list of scopes its place in each.
    fields: Vec<String>,
    settings: HashMap<String, Vec<(usize, u32)>>,
    /// The terms of the post that has not ended yet.
    terms: usize,
    bytes: usize,
}

impl Piece {
    fn learn(&mut self, list: &str) -> Option<()> {
        let names: Vec<String> = serde_json::from_str(list).ok()?;
        let field = |name: &String| name.split_once('=').map(|(field, _)| field.to_owned());
        let mut setting = Vec::new();
        for lineage in names.chunk_by(|a, b| field(a) == field(b)) {
            let own = lineage.iter().rev().fold(NO_SCOPE, |parent, name| {
                *self.scopes.entry_ref(name).or_insert_with(|| {
                    self.events.scopes.push((name.clone(), parent));
                    self.events.scopes.len() as u32 - 1
                })
            });
            let field = field(&lineage[0])?;
            let column = self.fields.iter().position(|known| *known == field).unwrap_or_else(|| {
                self.fields.push(field);
                self.events.scope_columns.push(vec![NO_SCOPE; self.events.times.len()]);
                self.fields.len() - 1
            });
            setting.push((column, own));
        }
        self.settings.insert(list.into(), setting);
        Some(())
    }

    fn end_post(&mut self) {
        if std::mem::take(&mut self.terms) > 0 {
            self.events.items.end_row(self.events.times.len() - 1);
        }
    }

    fn finish(mut self) -> Events {
        self.end_post();
        let events = &mut self.events;
        for column in
            [&mut events.users, &mut events.ids].into_iter().filter(|column| column.bytes.is_empty())
        {
            column.clear();
        }
        events.indexes = vec![0; events.rows()];
        self.events
    }
}

struct Feeder<'a> {
    replay: &'a Replay<'a>,
    pipeline: &'a Pipeline,
    banned: &'a HashSet<&'a str>,
    cap: Cap,
    piece: Piece,
    records: Vec<Record>,
    rows: u64,
}

impl Feeder<'_> {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let [items, verdicts, users, ids, scopes, spellings] =
            ["item_id", "verdict", "user_id", "event_id", "scopes", "spelling"]
                .map(|name| texts(batch, name));
        let (times, [weights, prints]) = (
            batch["ts"].as_primitive::<TimestampMicrosecondType>(),
            ["weight", "minhash"].map(|name| numbers(batch, name)),
        );
        let (scores, terms) =
            (batch["bot_score"].as_primitive::<Float32Type>(), batch["term"].as_primitive::<Int32Type>());
        for row in 0..batch.num_rows() {
            let [user, id, spelling] = [users, ids, spellings]
                .map(|column| if column.is_valid(row) { column.value(row) } else { "" });
            let (time, weight, is_post, list) =
                (times.value(row), weights.value(row) as u64, terms.is_valid(row), scopes.value(row));
            let verdict =
                VERDICTS.iter().position(|&known| known == verdicts.value(row)).map(|at| Verdict::ALL[at]);
            let verdict =
                verdict.filter(|_| is_time(time) && weight <= MAX_WEIGHT).context("a row makes no sense")?;
            // A worker's chunks may divide a post.
            if !is_post || terms.value(row) as usize != self.piece.terms || self.piece.terms == 0 {
                self.piece.end_post();
                if self.piece.bytes > self.replay.memory_bytes / 32
                    || is_post != self.piece.events.are_posts()
                {
                    self.end_piece()?;
                }
                if !self.piece.settings.contains_key(list) {
                    self.piece.learn(list).context("a row's `scopes` must be a JSON array of texts")?;
                }
                let Piece { events, settings, .. } = &mut self.piece;
                events.scope_columns.iter_mut().for_each(|column| column.push(NO_SCOPE));
                settings[list]
                    .iter()
                    .for_each(|&(column, scope)| events.scope_columns[column][events.times.len()] = scope);
                events.times.push(time);
                events.weights.push(weight);
                events.users.push(user.as_bytes());
                events.ids.push(id.as_bytes());
                events.bot_scores.push(
                    Some(scores.value(row))
                        .filter(|score| scores.is_valid(row) && score.is_finite())
                        .unwrap_or(0.0),
                );
                events.prints.extend(is_post.then(|| prints.value(row) as u64));
            }
            let Piece { events, settings, terms, bytes, .. } = &mut self.piece;
            *bytes += (items.value(row).len() + ROW_BYTES) * (settings.get(list).map_or(0, Vec::len) + 2)
                + user.len()
                + id.len();
            events.items.push(items.value(row).as_bytes());
            events.verdicts.push(if self.banned.contains(user) { Verdict::Banned } else { verdict });
            if is_post {
                events.spellings.push(spelling.as_bytes());
                *terms += 1;
            }
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    fn end_piece(&mut self) -> Result<()> {
        let (stream, events) = (self.replay.stream.into(), std::mem::take(&mut self.piece).finish());
        let mut record =
            Record { stream, arrival: wall_clock(), events, is_replayed: true, ..Record::default() };
        if let Some(policy) = self.replay.policy {
            record.events.verdicts.clear();
            let is_banned =
                |user: &[u8], _| str::from_utf8(user).is_ok_and(|user| self.banned.contains(user));
            judge(&mut record, policy, &mut self.cap, Some(is_banned));
        }
        self.records.extend((record.events.rows() > 0).then_some(record));
        let most = GROUP_ROWS.min(self.replay.memory_bytes / 16_384);
        if self.records.iter().map(|record| record.events.items.len()).sum::<usize>() >= most {
            self.pipeline.feed(std::mem::take(&mut self.records))?;
        }
        Ok(())
    }
}

impl Replay<'_> {
    fn source(&self) -> String {
        format!("replay:{}", self.stream)
    }

    fn mark(&self, hour: i64) -> Record {
        let progress = Some(Progress { source: self.source(), offsets: BTreeMap::from([(0, hour)]) });
        Record { arrival: wall_clock(), progress, ..Record::default() }
    }

    /// Whether the folder has counted more of an hour than the archive has.
    fn is_short(&self, archive: &Archive, pipeline: &Pipeline, hour: i64) -> Result<bool> {
        let (counted, was_replayed) = pipeline.shelves(|shelves, counts| {
            let pin =
                shelves.pin(counts, self.stream, hour, wall_clock()).context("the history is not settled")?;
            shelves.unpin();
            anyhow::Ok((pin.counted(shelves.history())?, pin.earlier.is_some_and(|it| it.replayed_at > 0)))
        })??;
        let (wanted, mut archived) = (columns(&schema(), &["verdict", "weight"]), 0u64);
        patiently(|| {
            archived = 0;
            self.scan_hour(archive, hour, &wanted, |batch| {
                // Another replay may have had other rules.
                let counts = |verdict: Option<&str>| {
                    was_replayed || verdict == Some(VERDICTS[Verdict::Counted as usize])
                };
                let rows = texts(&batch, "verdict").iter().zip(numbers(&batch, "weight").values());
                archived = rows
                    .filter(|&(verdict, _)| counts(verdict))
                    .fold(archived, |sum, (_, &weight)| sum.saturating_add(weight as u64));
                Ok(())
            })
        })?;
        Ok(archived < counted)
    }

    fn scan_hour(
        &self,
        archive: &Archive,
        hour: i64,
        wanted: &SchemaRef,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for file in archive.files(self.stream, &Period::hour(hour))? {
            archive
                .slices(&file.meta, |_| true)?
                .iter()
                .try_for_each(|slice| archive.scan(slice, wanted, &mut visit))?;
        }
        Ok(())
    }

    /// Each hour is replayed whole or, after a crash, again. `None` if the period has no events.
    pub fn run(&self, archive: &Archive, pipeline: &Pipeline) -> Result<Option<Replayed>> {
        let stream = self.stream;
        let kept_from = archive.head(stream)?.kept_from.unwrap_or(i64::MIN);
        let mut hours = Vec::from_iter(
            archive
                .files(stream, &self.period)?
                .iter()
                .map(|file| file.hour)
                .filter(|&hour| hour >= kept_from),
        );
        hours.dedup();
        let Some(&last_hour) = hours.last() else { return Ok(None) };
        let (mut done, mut chosen) = (Replayed { last_hour, ..Replayed::default() }, Vec::new());
        archive.lend_bans(stream, pipeline)?;
        let moderation = pipeline.counts.moderation(stream)?;
        let banned = HashSet::from_iter(moderation.banned());
        pipeline.settle()?;
        let standing = pipeline.shelves(|shelves, _| shelves.standing(stream, wall_clock()))?;
        let unfinished = pipeline
            .counts
            .offsets()
            .get(&self.source())
            .and_then(|it| it.get(&0).copied())
            .filter(|&hour| hour != NO_HOUR);
        if let Some(hour) = unfinished.filter(|hour| !hours.contains(hour)) {
            hours.insert(0, hour);
        }
        let has_counts = |hour| {
            standing.live_hours.contains(&hour)
                || standing.recounts.hours.get(&hour).is_some_and(|it| it.at.is_some())
        };
        for hour in hours {
            match hour {
                _ if hour < standing.oldest_hour => done.old_hours += 1,
                _ if has_counts(hour) && !self.replaces && Some(hour) != unfinished => done.kept_hours += 1,
                _ if has_counts(hour) && self.is_short(archive, pipeline, hour)? => done.short_hours += 1,
                _ => chosen.push(hour),
            }
        }

        let wanted = columns(&schema(), &COLUMNS);
        for (number, &hour) in chosen.iter().enumerate() {
            (self.progress)(number, chosen.len());
            let mut is_empty = !has_counts(hour);
            done.rows += patiently(|| {
                pipeline.feed(vec![self.mark(hour)])?;
                if !std::mem::take(&mut is_empty) {
                    pipeline.settle()?;
                }
                pipeline.shelves(|shelves, counts| shelves.clear(counts, stream, hour))??;
                let (piece, records, cap) = (Piece::default(), Vec::new(), Cap::new(self.memory_bytes / 20));
                let mut feeder =
                    Feeder { replay: self, pipeline, banned: &banned, cap, piece, records, rows: 0 };
                self.scan_hour(archive, hour, &wanted, |batch| feeder.add(&batch))?;
                feeder.end_piece()?;
                feeder.records.push(self.mark(NO_HOUR));
                pipeline.feed(feeder.records)?;
                Ok(feeder.rows)
            })?;
        }
        pipeline.settle()?;
        Ok(Some(Replayed { hours: chosen.len(), ..done }))
    }
}
