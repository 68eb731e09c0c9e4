//! Drops repeated events. All rows with one event id are in one partition of the candidates, so sorting that
//! partition brings them together, and the earliest of them counts.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{AsArray, BinaryBuilder, Int64Builder, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::TaskContext;
use heyday_core::wire::Put;

use super::{Contribution, Plan, RecountSpec, SpillFile, SpillWriter, each_row, numbers};

const CANDIDATE_TEXTS: [&str; 5] = ["event_id", "term", "item_id", "scopes", "user_id"];
const CANDIDATE_NUMBERS: [&str; 3] = ["ts", "weight", "live"];

/// Writes the first row of each id in one partition to `items`, and returns the weight of the rest.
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
    let ordering = ["event_id", "term", "ts", "item_id", "weight", "scopes", "user_id"];
    let period = spec.period.times();
    let mut repeats = 0u64;
    let mut last = Vec::new();
    let mut key = Vec::new();
    Plan::of(schema, candidates.read(part).map(to_batch))?.sort(&ordering)?.run(context, |batch| {
        let texts = CANDIDATE_TEXTS.map(|name| batch[name].as_binary::<i32>());
        let numbers = CANDIDATE_NUMBERS.map(|name| numbers(&batch, name));
        for row in 0..batch.num_rows() {
            let [id, term, item, scopes, user] = texts.map(|column| column.value(row));
            let [time, weight, live] = numbers.map(|column| column.value(row));
            key.clear();
            key.bytes(id);
            key.bytes(term);
            let exact = if key == last { 0 } else { weight as u64 };
            std::mem::swap(&mut key, &mut last);
            if period.contains(&time) {
                repeats = repeats.saturating_add(weight as u64 - exact);
                Contribution { item, scopes, user, time, exact, live: live as u64 }.write(spec, items)?;
            }
        }
        Ok(())
    })?;
    Ok(repeats)
}
