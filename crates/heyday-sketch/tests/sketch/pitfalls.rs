//! Faults that other counters have shipped.

use heyday_sketch::{Bounds, CountMin, Counter, Error, LossyCounting, SpaceSaving, Summary};

/// What each kind of sketch makes of the updates, with room for about `keys` keys.
fn summaries(keys: usize, updates: impl Iterator<Item = (String, u64)>) -> [Summary; 4] {
    let (mut counter, mut count_min) =
        (Counter::new(keys * 100), CountMin::new(0.1 / keys as f64, 0.01, keys).unwrap());
    let (mut space_saving, mut lossy) =
        (SpaceSaving::new(keys).unwrap(), LossyCounting::new(1.0 / keys as f64).unwrap());
    for (key, weight) in updates {
        counter.add(key.as_bytes(), weight).unwrap();
        count_min.add(key.as_bytes(), weight).unwrap();
        space_saving.add(key.as_bytes(), weight).unwrap();
        lossy.add(key.as_bytes(), weight).unwrap();
    }
    [counter.summary(), count_min.summary(), space_saving.summary(), lossy.summary()]
}

fn exact(updates: &[(&str, u64)]) -> Summary {
    let mut counter = Counter::new(4_096);
    counter.add_all(updates.iter().map(|(key, weight)| (key.as_bytes(), *weight))).unwrap();
    counter.summary()
}

#[test]
fn keys_weighted_by_their_own_value() {
    for summary in summaries(100_000, (0..100_000).map(|n| (n.to_string(), n))) {
        assert_eq!(
            Vec::from_iter(summary.top(5).entries.iter().map(|e| e.lower)),
            [99_999, 99_998, 99_997, 99_996, 99_995]
        );
    }
}

#[test]
fn summaries_that_never_overflowed_add_exactly() {
    let sum = exact(&[("a", 1), ("b", 2)]).add(&exact(&[("b", 3), ("c", 4)])).unwrap();
    assert_eq!(sum.cut(3), exact(&[("a", 1), ("b", 5), ("c", 4)]));
}

#[test]
fn a_purged_summary_keeps_its_total_and_floor() {
    let purged = Summary::from_bytes(&exact(&[("a", 7), ("b", 2)]).cut(0).to_bytes()).unwrap();
    assert_eq!((purged.len(), purged.total(), purged.floor()), (0, 9, 7));
    for sum in [purged.add(&exact(&[("a", 1)])).unwrap(), exact(&[("a", 1)]).add(&purged).unwrap()] {
        assert_eq!((sum.total(), sum.floor(), sum.get(b"a")), (10, 7, Bounds { lower: 1, upper: 8 }));
    }
}

#[test]
fn an_item_that_only_some_parts_list_is_covered_for_the_others() {
    let parts = [exact(&[("x", 9), ("y", 1)]), exact(&[("p", 8), ("x", 5)]), exact(&[("q", 6), ("x", 4)])];
    let sum = parts.iter().fold(Summary::default(), |sum, part| sum.add(&part.cut(1)).unwrap());
    assert_eq!(sum.get(b"x"), Bounds { lower: 9, upper: 18 });
}

#[test]
fn churn_never_lists_a_key_twice() {
    for summary in summaries(3, (0..5_000u64).map(|n| (format!("key-{}", n * n % 7 + n / 900), 1 + n % 3))) {
        assert!(summary.iter().is_sorted_by(|a, b| a.key < b.key));
    }
}

#[test]
fn counts_pass_32_bits_and_never_wrap() {
    for summary in summaries(8, (0..10).map(|_| ("bytes".to_owned(), 1 << 31))) {
        assert_eq!(summary.get(b"bytes"), Bounds { lower: 10 << 31, upper: 10 << 31 });
    }
    let mut counter = Counter::new(4_096);
    counter.add(b"a", u64::MAX).unwrap();
    assert_eq!(counter.add(b"b", 1), Err(Error::Overflow));
    assert_eq!(counter.summary(), exact(&[("a", u64::MAX)]));
    assert_eq!(counter.summary().add(&exact(&[("a", 1)])), Err(Error::Overflow));
}

/// If the cost followed the weight, this would never end.
#[test]
fn an_enormous_weight_is_one_update() {
    let updates = (0..1_000).map(|n| (n.to_string(), if n == 500 { 1 << 62 } else { 1 }));
    for summary in summaries(16, updates) {
        assert_eq!((summary.top(1).entries[0].key, summary.top(1).proven()), (&b"500"[..], 1));
    }
}
