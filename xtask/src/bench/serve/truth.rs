//! Holding a list to its promises, given each generated item's true count.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Quality {
    /// The share of the true top `k` that the list has, ties counting as right.
    pub precision: f64,
    pub proven: u64,
}

/// It fails if the total or any bound is wrong.
pub fn judge(list: &Value, k: usize, truth: &[impl Into<u64> + Copy]) -> Result<Quality> {
    let mut unlisted = Vec::from_iter(truth.iter().map(|&count| count.into()));
    ensure!(list["total"] == unlisted.iter().sum::<u64>(), "a total is wrong");
    let least = *unlisted.clone().select_nth_unstable_by(k - 1, |a, b| b.cmp(a)).1;
    let mut right = 0;
    for item in list["items"].as_array().context("no items")? {
        let id = item["item_id"].as_str().and_then(|id| id.strip_prefix("item-")).context("no id")?;
        let count = std::mem::take(&mut unlisted[id.parse::<usize>()?]);
        let bounds = item["lower"].as_u64()..=item["upper"].as_u64();
        ensure!(bounds.contains(&Some(count)), "{item} is truly {count}");
        right += usize::from(count >= least);
    }
    ensure!(unlisted.into_iter().max() <= list["others_at_most"].as_u64(), "others_at_most is wrong");
    Ok(Quality { precision: right as f64 / k as f64, proven: list["proven"].as_u64().context("no proven")? })
}
