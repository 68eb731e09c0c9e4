//! The classic sketches keep true bounds, and the errors that their docs state.

use heyday_sketch::{CountMin, Decayed, Error, LossyCounting, SpaceSaving, Summary};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::bounds::{record, updates};
use crate::{Truth, assert_true_to, key, seeded};

fn widest(summary: &Summary) -> u64 {
    summary.iter().map(|entry| entry.upper - entry.lower).fold(summary.floor(), u64::max)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn space_saving(capacity in 1..30usize, updates in updates(600)) {
        let (mut sketch, mut truth) = (SpaceSaving::new(capacity).unwrap(), Truth::new());
        assert_eq!(updates.iter().try_for_each(|(key, weight)| sketch.add(key, *weight)), record(&mut truth, &updates));
        let summary = sketch.summary();
        assert_true_to(&summary, &truth);
        assert!(summary.len() <= capacity && widest(&summary) <= summary.total() / capacity as u64);
        assert!(truth.keys().all(|key| sketch.get(key) == summary.get(key)));
    }

    #[test]
    fn lossy_counting(width in 2..60u64, updates in updates(600)) {
        let (mut sketch, mut truth) = (LossyCounting::new(1.0 / width as f64).unwrap(), Truth::new());
        assert_eq!(updates.iter().try_for_each(|(key, weight)| sketch.add(key, *weight)), record(&mut truth, &updates));
        let summary = sketch.summary();
        assert_true_to(&summary, &truth);
        assert!(widest(&summary) <= summary.total() / width);
        assert!(truth.keys().all(|key| sketch.get(key) == summary.get(key)));
    }

    #[test]
    fn count_min_across_merges(epsilon in 0.02..0.9, candidates in 1..12usize, parts in vec(updates(200), 1..5)) {
        let empty = CountMin::new(epsilon, 0.1, candidates).unwrap();
        let (mut sum, mut truth) = (empty.clone(), Truth::new());
        for (i, part) in parts.iter().enumerate() {
            let mut after = truth.clone();
            if record(&mut after, part).is_err() {
                continue;
            }
            let mut other = empty.clone();
            let target = if i % 2 == 0 { &mut sum } else { &mut other };
            part.iter().for_each(|(key, weight)| target.add(key, *weight).unwrap());
            sum.merge(&other).unwrap();
            truth = after;
            assert_true_to(&sum.summary(), &truth);
            assert!(truth.iter().all(|(key, count)| (sum.get(key).lower..=sum.get(key).upper).contains(count)));
        }
    }

    #[test]
    fn decay_in_any_order(capacity in 1..40usize, events in vec((0..60u16, 0..1_000u64, -500..500i64), 0..300)) {
        let mut sketch = Decayed::new(100, capacity).unwrap();
        events.iter().for_each(|&(id, weight, time)| sketch.add(&key(id), weight, time));
        let decayed = |&(_, weight, time): &(u16, u64, i64)| weight as f64 * ((time - 500) as f64 / 100.0).exp2();
        let total: f64 = events.iter().map(decayed).sum();
        for id in 0..60 {
            let truth: f64 = events.iter().filter(|event| event.0 == id).map(decayed).sum();
            let score = sketch.get(&key(id), 500);
            assert!(score.lower - 1e-6 <= truth && truth <= score.upper + 1e-6, "{truth} is not in {score:?}");
            assert!(score.upper - score.lower <= total * 4.0 / 3.0 / capacity as f64 + 1e-6);
        }
        assert!(sketch.iter().len() <= capacity);
    }
}

#[test]
fn count_min_is_sized_by_epsilon_and_delta() {
    let mut sketch = CountMin::new(0.001, 0.01, 10).unwrap();
    assert_eq!((sketch.width(), sketch.depth()), (2_719, 5));
    (0..50_000).for_each(|id| sketch.add(&key(id), 1).unwrap());
    let too_high = (0..50_000).filter(|&id| sketch.get(&key(id)).upper > 1 + 50).count();
    assert!(too_high <= 500, "{too_high}");
}

#[test]
fn bad_arguments_are_refused() {
    for epsilon in [0.0, 1.0, -1.0, f64::NAN] {
        assert!(CountMin::new(epsilon, 0.1, 1).is_err() && CountMin::new(0.1, epsilon, 1).is_err());
        assert!(LossyCounting::new(epsilon).is_err());
    }
    assert!(CountMin::new(1e-12, 0.1, 1).is_err() && CountMin::new(0.1, 0.1, 0).is_err());
    assert!(SpaceSaving::new(0).is_err() && Decayed::new(0, 1).is_err() && Decayed::new(1, 0).is_err());
    let other = CountMin::new(0.2, 0.1, 1).unwrap();
    assert!(matches!(CountMin::new(0.1, 0.1, 1).unwrap().merge(&other), Err(Error::Argument(_))));
}

#[test]
fn scores_too_old_for_a_float_keep_their_order() {
    let mut sketch = Decayed::new(1, 10).unwrap();
    for (key, time) in [(b"a", 0), (b"c", 1_000_000), (b"b", 5_000)] {
        sketch.add(key, 1, time);
    }
    assert_eq!(Vec::from_iter(sketch.top(3, 1_000_000).iter().map(|(key, _)| *key)), [b"c", b"b", b"a"]);
}
