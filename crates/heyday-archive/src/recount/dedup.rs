//! Drops repeated events. All rows with one event id are in one partition of the candidates, so sorting that
//! partition brings them together, and the earliest of them counts.
//!
//! A post may have several versions in an hour. Only the one that arrived last is left for that, unless a deletion came
//! after it.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{AsArray, BinaryBuilder, Int64Builder, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::TaskContext;
use hashbrown::HashSet;
use heyday_core::wire::Put;
use heyday_core::{WeightKind, hour_of};

use super::{Contribution, Plan, RecountSpec, SpillFile, SpillWriter, each_row, numbers};

const CANDIDATE_TEXTS: [&str; 4] = ["event_id", "item_id", "scopes", "user_id"];
const CANDIDATE_NUMBERS: [&str; 6] = ["post_hour", "age", "ts", "kind", "weight", "live"];
/// The `post_hour` of a plain event.
const NO_POST: i64 = i64::MIN;

/// A row whose id may be repeated. A deletion is a post's row without an item.
pub(super) struct Candidate<'a> {
    pub id: &'a [u8],
    pub hash: u64,
    pub row: Contribution<'a>,
    /// `None` for a plain event.
    pub post_arrival: Option<i64>,
}

impl Candidate<'_> {
    pub fn write(&self, candidates: &mut SpillWriter<'_>) -> Result<()> {
        let Contribution { item, scopes, user, time, kind, exact, live } = self.row;
        let texts = [self.id, item, scopes, user];
        // The last version sorts first, and a deletion before a version that arrived with it.
        let version =
            self.post_arrival.map(|arrival| [hour_of(time), -2 * arrival - i64::from(item.is_empty())]);
        let [post_hour, age] = version.unwrap_or([NO_POST, 0]);
        let bytes = texts.iter().map(|text| text.len() + 3).sum::<usize>() + 52;
        candidates.write(self.hash as u32 as usize % candidates.len(), bytes, |out| {
            for text in texts {
                out.bytes(text);
            }
            for number in [post_hour, age, time, kind as i64, exact as i64, live as i64] {
                out.signed(number);
            }
        })
    }
}

/// What has been seen of one id, in sorted rows.
#[derive(Default)]
struct Seen {
    id: Vec<u8>,
    has_event: bool,
    /// The hour of the last row of a post, and the age of that hour's last version.
    version: Option<(i64, i64)>,
    terms: HashSet<Box<[u8]>>,
}

impl Seen {
    /// Says whether the row counts.
    fn add(&mut self, id: &[u8], item: &[u8], post_hour: i64, age: i64) -> bool {
        if self.id != id {
            id.clone_into(&mut self.id);
            self.has_event = false;
            self.version = None;
            self.terms.clear();
        }
        if post_hour == NO_POST {
            return !std::mem::replace(&mut self.has_event, true);
        }
        self.version.take_if(|(hour, _)| *hour != post_hour);
        let (_, last_age) = *self.version.get_or_insert((post_hour, age));
        age == last_age && self.terms.insert(item.into())
    }
}

/// Writes the rows of one partition that count to `items`, and returns the weight of the rest.
pub(super) fn drop_repeats(
    spec: &RecountSpec,
    candidates: &Arc<SpillFile>,
    part: usize,
    context: &Arc<TaskContext>,
    items: &mut SpillWriter<'_>,
) -> Result<u64> {
    let fields = CANDIDATE_TEXTS.map(|name| Field::new(name, DataType::Binary, false)).into_iter();
    let fields = fields.chain(CANDIDATE_NUMBERS.map(|name| Field::new(name, DataType::Int64, false)));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let own = schema.clone();
    let to_batch = move |rows: Result<Vec<u8>>| {
        let mut texts = CANDIDATE_TEXTS.map(|_| BinaryBuilder::new());
        let mut numbers = CANDIDATE_NUMBERS.map(|_| Int64Builder::new());
        each_row(&rows?, |from| {
            for column in &mut texts {
                column.append_value(from.sized()?);
            }
            for column in &mut numbers {
                column.append_value(from.signed()?);
            }
            Some(())
        })?;
        let texts = texts.iter_mut().map(|column| Arc::new(column.finish()) as _);
        let columns = texts.chain(numbers.iter_mut().map(|column| Arc::new(column.finish()) as _));
        Ok(RecordBatch::try_new(own.clone(), columns.collect())?)
    };
    // The first is the earliest. The further keys only settle ties the same way in every engine.
    let ordering = ["event_id", "post_hour", "age", "ts", "item_id", "kind", "weight", "scopes", "user_id"];
    let period = spec.period.times();
    let mut repeats = 0u64;
    let mut seen = Seen::default();
    Plan::of(schema, candidates.read(part).map(to_batch))?.sort(&ordering)?.run(context, |batch| {
        let texts = CANDIDATE_TEXTS.map(|name| batch[name].as_binary::<i32>());
        let numbers = CANDIDATE_NUMBERS.map(|name| numbers(&batch, name));
        for row in 0..batch.num_rows() {
            let [id, item, scopes, user] = texts.map(|column| column.value(row));
            let [post_hour, age, time, kind, weight, live] = numbers.map(|column| column.value(row));
            let exact = if seen.add(id, item, post_hour, age) { weight as u64 } else { 0 };
            if period.contains(&time) && !item.is_empty() {
                repeats = repeats.saturating_add(weight as u64 - exact);
                let kind = WeightKind::ALL[kind as usize];
                Contribution { item, scopes, user, time, kind, exact, live: live as u64 }
                    .write(spec, items)?;
            }
        }
        Ok(())
    })?;
    Ok(repeats)
}
