mod bounds;
mod classics;
mod format;
mod pitfalls;

use std::collections::BTreeMap;

use heyday_sketch::Summary;
use proptest::test_runner::{Config, RngSeed};

type Truth = BTreeMap<Vec<u8>, u64>;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Keys of every length class that the hash treats differently.
fn key(id: u16) -> Vec<u8> {
    format!("{id:0width$}", width = usize::from(id) * 7 % 45).into_bytes()
}

#[track_caller]
fn assert_true_to(summary: &Summary, truth: &Truth) {
    assert_eq!(summary.total(), truth.values().sum::<u64>());
    assert!(summary.iter().is_sorted_by(|a, b| a.key < b.key));
    for key in truth.keys().map(Vec::as_slice).chain(summary.iter().map(|entry| entry.key)) {
        let (bounds, count) = (summary.get(key), truth.get(key).copied().unwrap_or(0));
        assert!((bounds.lower..=bounds.upper).contains(&count), "{key:?} has {count}, not {bounds:?}");
    }
    let top = summary.top(3);
    for (key, &count) in truth {
        assert!(count <= top.others_at_most || top.entries.iter().any(|entry| entry.key == key));
    }
}
