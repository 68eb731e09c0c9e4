//! Gathering a body's events into batches, each small enough for the memtable to count in one step.
//!
//! A scope enters a batch under its one spelling, so `us`, `US` and that country's WOEID are the same scope. A
//! region brings the wider regions that it lies in.

use heyday_core::{Batch, BatchBuilder, FULL_DIMENSIONS, ITEM_OVERHEAD_BYTES, NO_SCOPE, RowValues, Scope};
use heyday_text::fold_key;

use super::schema::{REGION, Schema};
use super::values::Items;

const MAX_ROWS: usize = 8_192;

/// Adds an event, which is at `index` in its body, and says whether the batch is now full.
#[inline(always)]
pub(super) fn push(
    builder: &mut BatchBuilder,
    schema: &Schema,
    index: u32,
    items: Items<'_>,
    values: RowValues<'_>,
    scopes: &[(usize, &[u8])],
) -> bool {
    let batch = &mut builder.batch;
    match items {
        Items::One(item) if schema.folds => push_folded(batch, item),
        Items::One(item) => batch.items.push(item),
        Items::Terms(terms) => {
            for (term, spelling) in terms.iter().filter(|(term, _)| term.len() <= schema.limits.key_bytes) {
                batch.items.push(term);
                batch.spellings.push(spelling);
            }
            batch.minhashes.push(terms.minhash().0);
        }
    }
    batch.indexes.push(index);
    for &(field, text) in scopes {
        let scope = find_scope(builder, schema, field, text);
        builder.set_scope(field - REGION, scope);
        if schema.folds && scope != NO_SCOPE {
            builder.batch.spelled_scopes.push((scope, text.into()));
        }
    }
    builder.end_row(values);
    let items = &builder.batch.items;
    let bytes = (items.bytes.len() + items.len() * ITEM_OVERHEAD_BYTES) * (scopes.len() + 2);
    builder.rows() == MAX_ROWS
        || bytes + 4 * builder.dimension_bytes() > schema.limits.piece_bytes
        || builder.batch.dimensions.len() >= FULL_DIMENSIONS
}

pub(super) fn push_folded(batch: &mut Batch, item: &[u8]) {
    let key = fold_key(item);
    batch.spellings.push(if key == item { &[] } else { item });
    batch.items.push(&key);
}

#[inline(always)]
fn find_scope(builder: &mut BatchBuilder, schema: &Schema, field: usize, text: &[u8]) -> u32 {
    builder.find_scope(field as u32, text, |builder| define_scope(builder, schema, field, text))
}

#[inline(never)]
fn define_scope(builder: &mut BatchBuilder, schema: &Schema, field: usize, text: &[u8]) -> u32 {
    match schema.spelling(field, str::from_utf8(text).expect("values were checked")) {
        None => NO_SCOPE,
        // Spellings are looked up apart from what rows say, so that none is spelled a second time.
        Some((value, parent)) => builder.find_scope(!(field as u32), value.as_bytes(), |builder| {
            let parent =
                parent.map_or(NO_SCOPE, |parent| find_scope(builder, schema, field, parent.as_bytes()));
            builder.add_scope(Scope::new(&schema.scope_names[field - REGION], &value), parent)
        }),
    }
}

/// `None` if it has neither events nor withdrawals.
pub(super) fn finish(builder: BatchBuilder) -> Option<Batch> {
    let mut batch = builder.finish();
    if batch.weights.is_empty() {
        batch.indexes = Vec::new();
    }
    (batch.rows() > 0 || !batch.withdrawals.is_empty()).then_some(batch)
}
