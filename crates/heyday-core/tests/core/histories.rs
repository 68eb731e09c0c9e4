//! Random events in any order, on tiny budgets, against an exact map.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use heyday_core::{CountPlan, Error, List, MICROS_PER_SECOND, Mode, Tally, Windows};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Event, batch, event, lists, partials, rank};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Roughly in time order around 1970, with stragglers, and leaders that change.
fn events(most: usize) -> impl Strategy<Value = Vec<Event>> {
    (prop_oneof![Just(1u64), Just(9), Just(1 << 50)], any::<bool>()).prop_flat_map(
        move |(heaviest, is_scoped)| {
            let lateness = prop_oneof![9 => 0..3i64, 1 => 0..120i64];
            let id = prop_oneof![0..3u32, 0..30u32, 0..100_000u32];
            vec((lateness, id, prop_oneof![3 => Just(1), 1 => 0..=heaviest], 0..5u8), 1..most).prop_map(
                move |rows| {
                    let len = rows.len() as i64;
                    let events = rows.into_iter().zip(0..).map(|((lateness, id, weight, scope), i)| {
                        let second = i * 90 / len - 45 - lateness;
                        let key = if id < 3 { format!("burst-{}-{id}", second / 8) } else { id.to_string() };
                        Event {
                            scope: is_scoped.then(|| format!("s{}", scope / 2)),
                            ..event(second, key, weight)
                        }
                    });
                    events.collect()
                },
            )
        },
    )
}

fn count_plan() -> impl Strategy<Value = CountPlan> {
    let windows = prop_oneof![
        1 => Just(None),
        1 => (1..100u64).prop_map(|length| Windows::latest(length).ok()),
        4 => (1..10u64, 1..5u64, 1..8u64).prop_map(|(length, step, unit)| Windows::every(length * unit, step * unit).ok()),
    ];
    (1..12usize, windows).prop_map(|(k, windows)| CountPlan { windows, ..CountPlan::top(k) })
}

fn within<'a>(count_plan: CountPlan, list: &'a List, events: &'a [Event]) -> impl Iterator<Item = &'a Event> {
    let times = count_plan.windows.map_or(i64::MIN..i64::MAX, |windows| windows.times(list.end));
    events.iter().filter(move |event| {
        times.contains(&(event.second * MICROS_PER_SECOND))
            && event.scope.as_ref().map(String::as_bytes) == list.scope.as_deref()
    })
}

fn assert_true(count_plan: CountPlan, list: &List, events: &[Event]) {
    let mut truth: BTreeMap<&[u8], u64> = BTreeMap::new();
    within(count_plan, list, events)
        .for_each(|event| *truth.entry(event.key.as_bytes()).or_default() += event.weight);
    assert_eq!(list.total, truth.values().sum::<u64>());
    assert!(list.items.len() <= count_plan.k);
    if count_plan.half_life_micros.is_none() {
        assert!(list.items.is_sorted_by(|a, b| (b.lower, &a.key) < (a.lower, &b.key)));
    }
    for item in &list.items {
        let count = truth.remove(&*item.key).expect("a listed key occurs, and is listed once");
        assert!((item.lower..=item.upper).contains(&count), "{item:?} has {count}");
    }
    assert!(truth.values().all(|&count| count <= list.others_at_most));
}

/// Takes the tally past the number of keys that it must count exactly, long before any window of interest.
fn flood(is_scoped: bool) -> impl Iterator<Item = Event> {
    (0..204_000).map(move |n| Event { scope: is_scoped.then(|| "flood".into()), ..event(-10_000, n, 1) })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn few_keys_are_exact_on_any_budget(count_plan in count_plan(), budget in 2_000..200_000usize, events in events(1_500)) {
        let lists = lists(count_plan, &Mode::Bounded, budget, &events);
        for list in &lists {
            assert_true(count_plan, list, &events);
            assert!(list.is_exact(count_plan.k));
        }
        assert_eq!(lists, crate::lists(count_plan, &Mode::Exact, 1 << 30, &events));
    }

    #[test]
    fn every_window_with_events_is_listed(length in 1..40i64, step in 1..15i64, events in events(40)) {
        let windows = Windows::every(length as u64, step as u64).unwrap();
        let lists = lists(CountPlan { windows: Some(windows), ..CountPlan::top(1) }, &Mode::Exact, 1 << 20, &events);
        let last_end = (events.iter().map(|event| event.second).max().unwrap().div_euclid(step) + 1) * step;
        let mut expected = BTreeSet::new();
        for event in &events {
            let ends = (event.second + 1..=last_end.min(event.second + length)).filter(|end| end % step == 0);
            expected.extend(ends.map(|end| (event.scope.as_ref().map(String::as_bytes), end - length, end)));
        }
        let found = lists.iter().map(|list| {
            let times = windows.times(list.end);
            (list.scope.as_deref(), times.start / MICROS_PER_SECOND, times.end / MICROS_PER_SECOND)
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }

    #[test]
    fn cut_and_split_partials_keep_their_bounds(count_plan in count_plan(), keep in 0..12usize, ways in 1..4usize, events in events(1_500)) {
        let newest = events.iter().map(|event| event.second).max().unwrap();
        let mut partials = partials(count_plan, &Mode::Exact, 50_000, &events);
        partials.iter_mut().for_each(|partial| partial.summary = partial.summary.cut(keep));
        for partials in partials.chunk_by(|a, b| a.scope == b.scope) {
            let mut joined: BTreeMap<i64, List> = BTreeMap::new();
            for way in 0..ways {
                let part = partials.iter().flat_map(|partial| partial.split(ways, 0)).filter(|(to, _)| *to == way);
                for list in rank(count_plan, &partials[0].scope, newest, part.map(|(_, partial)| partial)) {
                    match joined.get_mut(&list.end) {
                        Some(earlier) => earlier.join(list, count_plan.k),
                        None => drop(joined.insert(list.end, list)),
                    }
                }
            }
            joined.values().for_each(|list| assert_true(count_plan, list, &events));
        }
    }

    #[test]
    fn a_live_tally_keeps_its_bounds(length in 1..60u64, budget in 150_000..400_000usize, rank_budget in 2_000..50_000usize, events in events(6_000)) {
        let count_plan = CountPlan { windows: Windows::latest(length).ok(), ..CountPlan::top(5) };
        let (mut tally, mut seen) = (Tally::new(count_plan, Mode::Live, budget), 0);
        for chunk in events.chunks(700) {
            let now = (seen as i64 * 90 / events.len() as i64 - 40) * MICROS_PER_SECOND;
            tally.advance_to(now);
            seen += chunk.len();
            tally.add::<Error>(&batch(chunk), &mut |_| panic!("a live tally closes nothing")).unwrap();
            tally.lists_at(now, rank_budget).for_each(|list| assert_true(count_plan, &list.unwrap(), &events[..seen]));
        }
    }

    #[test]
    fn decayed_scores_match_the_formula(count_plan in count_plan(), budget in 5_000..200_000usize, mut events in events(600)) {
        events.iter_mut().for_each(|event| event.weight %= 1_000);
        let half_life = NonZeroU64::new(7_000_000).unwrap();
        let count_plan = CountPlan { half_life_micros: Some(half_life), ..count_plan };
        for list in lists(count_plan, &Mode::Bounded, budget, &events) {
            assert_true(count_plan, &list, &events);
            let mut truth: BTreeMap<&[u8], f64> = BTreeMap::new();
            let now = within(count_plan, &list, &events).map(|event| event.second).max().unwrap();
            for event in within(count_plan, &list, &events) {
                *truth.entry(event.key.as_bytes()).or_default() += event.weight as f64 * ((event.second - now) as f64 / 7.0).exp2();
            }
            let mut lowest = f64::MAX;
            for item in &list.items {
                let score = truth.remove(&*item.key).unwrap();
                assert!((item.score.at(now * MICROS_PER_SECOND, half_life) - score).abs() < 1e-6 && score <= lowest + 1e-6);
                lowest = score;
            }
            assert!(truth.values().all(|&score| score <= lowest + 1e-6));
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_tally_that_loses_keys_keeps_its_bounds(count_plan in count_plan(), decays: bool, budget in 100_000..2_000_000usize, events in events(40_000)) {
        let count_plan = CountPlan { half_life_micros: NonZeroU64::new(5_000_000).filter(|_| decays), ..count_plan };
        let events: Vec<Event> = flood(events[0].scope.is_some()).chain(events).collect();
        let lists = lists(count_plan, &Mode::Bounded, budget, &events);
        lists.iter().rev().step_by(3).take(12).for_each(|list| assert_true(count_plan, list, &events));
    }
}
