//! Random histories against an exact map.

use heyday_sketch::{Counter, Error, Summary};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{Truth, assert_true_to, key, seeded};

/// Skewed keys, with weights around every width that a filter cell can have.
pub fn updates(most: usize) -> impl Strategy<Value = Vec<(Vec<u8>, u64)>> {
    let heaviest =
        prop_oneof![Just(1), Just(5), Just(1 << 14), Just(1 << 30), Just(1 << 48), Just(u64::MAX / 40)];
    heaviest.prop_flat_map(move |heaviest| {
        let id = prop_oneof![0..4u16, 0..40u16, 0..2_000u16];
        vec((id.prop_map(key), prop_oneof![Just(1), 0..=heaviest]), 0..most)
    })
}

#[derive(Clone, Debug)]
enum Step {
    Add(Vec<(Vec<u8>, u64)>),
    AddAll(Vec<(Vec<u8>, u64)>),
    Resize(usize),
    /// Adds the counter to the summary, and starts one of this size.
    Close(usize),
    Cut(usize),
    StoreAndLoad,
}

fn step() -> impl Strategy<Value = Step> {
    let bytes = || prop_oneof![0..600usize, 0..20_000usize];
    prop_oneof![
        2 => updates(100).prop_map(Step::Add),
        4 => updates(700).prop_map(Step::AddAll),
        1 => bytes().prop_map(Step::Resize),
        2 => bytes().prop_map(Step::Close),
        1 => (0..20usize).prop_map(Step::Cut),
        1 => Just(Step::StoreAndLoad),
    ]
}

/// Counts until the total would overflow.
pub fn record(truth: &mut Truth, updates: &[(Vec<u8>, u64)]) -> Result<(), Error> {
    let mut total: u64 = truth.values().sum();
    for (key, weight) in updates {
        total = total.checked_add(*weight).ok_or(Error::Overflow)?;
        *truth.entry(key.clone()).or_default() += weight;
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_history_breaks_a_bound(mut max_bytes in 0..3_000usize, steps in vec(step(), 1..14)) {
        let (mut counter, mut open) = (Counter::new(max_bytes), Truth::new());
        let (mut summary, mut closed) = (Summary::default(), Truth::new());
        for step in steps {
            match step {
                Step::Add(updates) => {
                    let outcome = updates.iter().try_for_each(|(key, weight)| counter.add(key, *weight));
                    assert_eq!(outcome, record(&mut open, &updates));
                }
                Step::AddAll(updates) => {
                    let outcome = counter.add_all(updates.iter().map(|(key, weight)| (&key[..], *weight)));
                    assert_eq!(outcome, record(&mut open, &updates));
                }
                Step::Resize(bytes) => {
                    max_bytes = bytes;
                    counter.set_max_bytes(bytes);
                }
                Step::Close(bytes) => {
                    match summary.add(&counter.summary()) {
                        Ok(sum) => {
                            summary = sum;
                            record(&mut closed, &Vec::from_iter(open)).unwrap();
                        }
                        Err(_) => assert_eq!(summary.total().checked_add(counter.total()), None),
                    }
                    (counter, open, max_bytes) = (Counter::new(bytes), Truth::new(), bytes);
                }
                Step::Cut(len) => {
                    summary = summary.cut(len);
                    assert!(summary.len() <= len);
                }
                Step::StoreAndLoad => summary = Summary::from_bytes(&summary.to_bytes()).unwrap(),
            }
            assert_true_to(&summary, &closed);
            assert_true_to(&counter.summary(), &open);
            assert!(counter.memory_bytes() <= max_bytes.max(256));
            for (key, count) in &open {
                let bounds = counter.get(key);
                assert!((bounds.lower..=bounds.upper).contains(count) && bounds.upper - bounds.lower <= counter.floor());
            }
        }
    }
}

#[test]
fn a_key_too_long_to_hold_is_covered_by_the_floor() {
    let mut counter = Counter::new(1_024);
    counter.add(b"short", 3).unwrap();
    counter.add(&[b'x'; 5_000], 70_000).unwrap();
    counter.add(b"short", 1).unwrap();
    assert_true_to(&counter.summary(), &Truth::from([(b"short".to_vec(), 4), (vec![b'x'; 5_000], 70_000)]));
}

#[test]
fn a_large_table_stays_exact() {
    let keys: Vec<String> = (0..300_000).map(|n| n.to_string()).collect();
    let mut counter = Counter::new(64 << 20);
    counter.add_all(keys.iter().chain(&keys).map(|key| (key.as_bytes(), 1))).unwrap();
    assert_eq!((counter.len(), counter.floor()), (keys.len(), 0));
    assert!(counter.iter().all(|entry| (entry.lower, entry.upper) == (2, 2)));
}
