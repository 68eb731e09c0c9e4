//! Terms that were stored under the first release's folding, which kept Turkish, Greek and Arabic spellings apart.
//!
//! Nothing is rewritten. Its segments, log records and rules get today's keys whenever they are read.

use std::collections::BTreeMap;

use heyday_core::{Batch, Column, Verdict};
use heyday_sketch::{Bounds, Entry, Summary};
use heyday_text::fold;

use crate::{Action, ModerationCommand};

/// Today's key, if it is another.
fn refolded(key: &[u8]) -> Option<String> {
    // The first bytes of combining marks, and of Greek and Arabic letters.
    key.iter().find(|byte| matches!(byte, 0xcc | 0xce | 0xcf | 0xd8..=0xdb | 0xe1))?;
    let term = str::from_utf8(key).ok()?;
    Some(fold(term)).filter(|folded| !matches!(&**folded, "" | "#") && folded != term)
}

pub(crate) fn term(term: &str) -> String {
    refolded(term.as_bytes()).unwrap_or_else(|| term.into())
}

pub(crate) fn command(command: &mut ModerationCommand) {
    for action in &mut command.actions {
        match action {
            Action::Block { term: old } | Action::Approve { term: old } | Action::Clear { term: old } => {
                *old = term(old);
            }
            Action::Alias { term: old, to } => (*old, *to) = (term(old), term(to)),
            _ => {}
        }
    }
}

pub(crate) fn items(events: &mut Batch) {
    if !events.items.iter().any(|key| refolded(key).is_some()) {
        return;
    }
    let mut items = Column::default();
    for row in 0..events.rows() {
        let places = events.items.row(row);
        for item in places.clone() {
            let old = events.items.get(item);
            items.push(refolded(old).as_ref().map_or(old, String::as_bytes));
            // A post with two spellings of a term counts once.
            let is_twin = |earlier| {
                items.get(earlier) == items.get(item) && events.verdict(earlier) == Verdict::Counted
            };
            if (places.start..item).any(is_twin) {
                events.verdicts.resize(events.items.len(), Verdict::Counted);
                events.verdicts[item] = Verdict::Capped;
            }
        }
        items.end_row(row);
    }
    events.items = items;
}

/// A post may have had two spellings, so their lower bounds do not add.
pub(crate) fn summary(old: Summary) -> Summary {
    let mut joined = BTreeMap::<String, Bounds>::new();
    let mut kept = Vec::new();
    for entry in old.iter() {
        let Some(key) = refolded(entry.key) else {
            kept.push(entry);
            continue;
        };
        let bounds = joined.entry(key).or_insert_with_key(|key| old.get(key.as_bytes()));
        bounds.lower = bounds.lower.max(entry.lower);
        bounds.upper = bounds.upper.saturating_add(entry.upper).min(old.total());
    }
    if joined.is_empty() {
        return old;
    }
    kept.retain(|entry| !str::from_utf8(entry.key).is_ok_and(|key| joined.contains_key(key)));
    for (key, &Bounds { lower, upper }) in &joined {
        kept.push(Entry { key: key.as_bytes(), lower, upper });
    }
    Summary::from_entries(old.total(), old.floor(), kept)
        .expect("each key comes once, and no lower bound grew")
}
