//! `heyday-sketch` beside other crates: string updates on one thread.
//!
//! Peers take sizes in their own units, so each runs first, and a `Counter` then gets the bytes it held.

use std::time::Instant;

use anyhow::Result;
use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use heavykeeper::{BucketedTopK, CuckooTopK, TopK};
use heyday_sketch::Counter;
use topk::FilteredSpaceSaving;

use super::plot::{Panel, Point};
use super::streams::{self, Truth};
use super::{K, heap, median, race};

const UPDATES: u64 = 10_000_000;

/// A sketch that has counted, and can give its leading keys.
type Counted = Box<dyn Fn() -> Vec<String>>;
type Count = fn(&[&str], usize) -> Counted;

/// The depth and decay are those of heavykeeper's README, and so is the power-of-two width.
macro_rules! heavykeeper {
    ($kind:ident) => {
        |keys, scale| {
            let mut sketch: $kind<String> = $kind::new(K, 2_048 * scale, 4, 0.9);
            keys.iter().for_each(|&key| sketch.add(key, 1));
            Box::new(move || sketch.list().into_iter().map(|node| node.item).collect())
        }
    };
}

const PEERS: [(&str, Count); 5] = [
    ("heavykeeper TopK", heavykeeper!(TopK)),
    ("heavykeeper BucketedTopK", heavykeeper!(BucketedTopK)),
    ("heavykeeper CuckooTopK", heavykeeper!(CuckooTopK)),
    ("datasketches", |keys, scale| {
        let mut sketch: FrequentItemsSketch<String> =
            FrequentItemsSketch::new(4_096 * scale).expect("a power of two");
        keys.iter().for_each(|&key| sketch.update_ref(key));
        Box::new(move || {
            let mut rows = sketch.frequent_items_with_threshold(ErrorType::NoFalseNegatives, 0);
            rows.sort_by_key(|row| std::cmp::Reverse(row.estimate()));
            rows.iter().map(|row| row.item().clone()).collect()
        })
    }),
    ("topk", |keys, scale| {
        let mut sketch = FilteredSpaceSaving::new(1_500 * scale);
        keys.iter().for_each(|&key| sketch.insert(key.to_owned(), 1));
        Box::new(move || {
            let mut rows: Vec<_> = sketch.iter().collect();
            rows.sort_by_key(|(_, counter)| std::cmp::Reverse(counter.estimated_count()));
            rows.into_iter().map(|(key, _)| key.clone()).collect()
        })
    }),
];

fn leaders(counter: Counter) -> Counted {
    Box::new(move || {
        counter
            .summary()
            .top(K)
            .entries
            .iter()
            .map(|entry| String::from_utf8_lossy(entry.key).into())
            .collect()
    })
}

fn add_all(keys: &[&str], bytes: usize) -> Counted {
    let mut counter = Counter::new(bytes);
    counter.add_all(keys.iter().map(|key| (key.as_bytes(), 1))).expect("the total is small");
    leaders(counter)
}

fn add_each(keys: &[&str], bytes: usize) -> Counted {
    let mut counter = Counter::new(bytes);
    keys.iter().for_each(|key| counter.add(key.as_bytes(), 1).expect("the total is small"));
    leaders(counter)
}

pub fn against_crates() -> Result<Panel> {
    let text: String = streams::ids(UPDATES, 1).map(|id| streams::key(id) + "\n").collect();
    let (keys, truth) = (Vec::from_iter(text.lines()), Truth::of(streams::ids(UPDATES, 1)));
    let seconds = |count: Count, size: usize| {
        let start = Instant::now();
        let _counted = std::hint::black_box(count(&keys, size));
        start.elapsed().as_secs_f64()
    };
    let point = |series, bytes: usize, seconds: f64, precision| {
        let label = format!("{:.1} MB", bytes as f64 / 1e6);
        Point { series, label, millions_per_second: UPDATES as f64 / 1e6 / seconds, precision }
    };

    let mut points = Vec::new();
    println!(
        "| Peer | Memory | Its update | `add_all` | `add` | Its precision | heyday's |\n|{}",
        "---|".repeat(7)
    );
    for (name, peer) in PEERS {
        for scale in [1, 4, 16] {
            let (counted, bytes) = heap::held_by(|| peer(&keys, scale));
            let [ours, theirs, ratio] = race(|| Ok(seconds(add_all, bytes)), || Ok(seconds(peer, scale)))?;
            let one_by_one = theirs / median((0..3).map(|_| seconds(add_each, bytes)));
            let (their_precision, precision) =
                (truth.precision(counted()), truth.precision(add_all(&keys, bytes)()));
            points.push(point(name, bytes, theirs, their_precision));
            let (memory, nanoseconds) = (&points[points.len() - 1].label, theirs * 1e9 / UPDATES as f64);
            println!(
                "| {name} | {memory} | {nanoseconds:.0} ns | {ratio:.1}× | {one_by_one:.1}× | {their_precision:.3} | {precision:.3} |"
            );
            if name == "datasketches" {
                points.insert(scale.ilog2() as usize / 2, point("heyday add_all", bytes, ours, precision));
            }
        }
    }
    Ok(Panel { title: "Library: 10 million updates, one thread, 0.2 to 4 MB", points })
}
