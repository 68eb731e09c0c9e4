//! Fits a scope's [`Noise`] to its past.
//!
//! A *panel* is some items, from the most frequent to the rare, with their counts in each bucket. Each item's
//! variance around its expected count, divided by its mean, should be `dispersion + swing · mean`. That line is drawn
//! through the medians of the rarest and of the most frequent third. The past has real bursts and weekly habits too, so each item's
//! highest counts are clipped first.

use std::cmp::Reverse;
use std::ops::Range;

use heyday_core::Sum;
use xxhash_rust::xxh3::xxh3_64;

use super::traffic::{ENOUGH_LEADERS, Mix};
use super::{Past, Plan};
use crate::{DAY, Noise};

const ITEMS: usize = 64;
/// Each item's variance is a poor estimate from fewer chunks than these, so the panel has more items to make up for it.
const MANY_CHUNKS: i64 = 24;
const ITEMS_OF_FEW_CHUNKS: usize = 256;
/// An item must come in so many chunks to show a variance.
const LEAST_CHUNKS: usize = 3;
/// A chunk is made shorter than the time that is asked for until there are so many.
const WANTED_CHUNKS: i64 = 4;
/// It is a little more than one day of a week.
const CLIPPED_SHARE: f64 = 0.15;
/// Clipping a share of a skewed count is made up for by adding this many times that share to its variance.
const CLIPPED_VARIANCE: f64 = 3.7;
/// Among fewer independent events than this, a swing cannot be told from chance.
const LEAST_EVENTS: f64 = 10.0;
/// With weights, this share of the rarest items' variance is put down to clumps, unless their counts come in smaller steps.
const LEAST_CLUMP_SHARE: f64 = 0.25;
/// The bounds on an item's count must be this close, or the summaries' error would pass for noise.
const MOST_ERROR: f64 = 0.1;

struct Row {
    start: i64,
    total: u64,
    /// The lower bounds of the mix's leaders, and then of the panel's items.
    counts: Vec<u64>,
}

pub(super) struct Panel {
    mix: Mix,
    /// Each item's hash, and its place in a row.
    items: Vec<(u64, usize)>,
    /// The buckets with traffic, oldest first.
    rows: Vec<Row>,
    end: i64,
    bucket_micros: i64,
    /// The least that one event can weigh.
    unit: f64,
    is_weighted: bool,
}

/// One item's mean count in a chunk, and its variance divided by that.
struct Point {
    mean: f64,
    dispersion: f64,
    /// Its least count in any bucket that has it. At least one of its events weighs no more.
    least_count: f64,
}

/// Ranks that are evenly spaced on a logarithmic scale, as frequencies are.
fn spaced_ranks(len: usize, items: usize) -> Vec<usize> {
    let mut ranks = Vec::new();
    for step in 0..items {
        let rank = (len as f64).powf(step as f64 / (items - 1) as f64).round() as usize;
        ranks.push(rank.max(step + 1) - 1);
    }
    ranks.retain(|&rank| rank < len);
    ranks.dedup();
    ranks
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// On a logarithmic scale.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] * values[values.len() / 2]).sqrt()
}

impl Panel {
    /// Its items are chosen from `sum`.
    pub fn read<P: Past>(
        plan: &Plan,
        past: &mut P,
        sum: &Sum,
        times: Range<i64>,
        is_fine: bool,
    ) -> Result<Self, P::Error> {
        let mut unit = u64::from(!plan.is_weighted);
        // The long tail comes once or twice, and has no variance to show.
        let rarest = sum.entries().map(|entry| entry.lower).filter(|&count| count > 0).min().unwrap_or(1);
        let rarest = if sum.lacks_singles() { 1 } else { rarest };
        let least = rarest.saturating_mul(LEAST_CHUNKS as u64);
        let mut known = Vec::from_iter(
            sum.entries()
                .filter(|entry| (entry.upper - entry.lower) as f64 <= MOST_ERROR * entry.lower as f64),
        );
        if known.iter().filter(|entry| entry.lower >= least).count() >= ITEMS {
            known.retain(|entry| entry.lower >= least);
        }
        known.sort_unstable_by_key(|entry| (Reverse(entry.lower), entry.key));

        let mix = Mix::of(sum);
        let mut keys = Vec::from_iter(mix.keys());
        let mut items = Vec::new();
        let has_few_chunks = !is_fine && (times.end - times.start) / plan.micros() < MANY_CHUNKS;
        for rank in spaced_ranks(known.len(), if has_few_chunks { ITEMS_OF_FEW_CHUNKS } else { ITEMS }) {
            let key = known[rank].key;
            let place = keys.iter().position(|&its| its == key).unwrap_or(keys.len());
            if place == keys.len() {
                keys.push(key);
            }
            items.push((xxh3_64(key), place));
        }

        let bucket_micros = if is_fine { plan.fine_micros } else { plan.period_micros };
        let mut rows = Vec::new();
        let mut next = times.start;
        while let Some(start) = past.first_traffic(next..times.end, is_fine) {
            next = start + bucket_micros;
            let (total, counts) = past.count(start..next, is_fine, &keys)?;
            unit = counts.iter().copied().fold(greatest_common_divisor(total, unit), greatest_common_divisor);
            if total > 0 {
                rows.push(Row { start, total, counts });
            }
        }
        Ok(Self {
            mix,
            items,
            rows,
            end: times.end,
            bucket_micros,
            unit: unit.max(1) as f64,
            is_weighted: plan.is_weighted,
        })
    }

    /// The noise of counts over so long a time, or over the longest that the panel has several of. `None` if it has too
    /// few buckets.
    pub fn noise(&self, micros: i64) -> Option<Noise> {
        let longest = (self.end - self.rows.first()?.start) / WANTED_CHUNKS;
        let chunks = self.chunks((micros.min(longest) / self.bucket_micros).max(1) * self.bucket_micros);
        if chunks.len() < LEAST_CHUNKS {
            return None;
        }
        let usual = chunks.iter().map(|chunk| chunk.total as f64).sum::<f64>() / chunks.len() as f64;
        let traffic_in =
            |chunk: &Row| self.mix.traffic(chunk.total, usual, chunk.counts.iter().copied(), self.unit);
        let traffic = Vec::from_iter(chunks.iter().map(traffic_in));
        let mut points = Vec::new();
        for &(hash, place) in &self.items {
            let counts = Vec::from_iter(chunks.iter().map(|chunk| chunk.counts[place]));
            let by_traffic = counts.iter().zip(&traffic).map(|(&count, it)| (count, it.others(hash, count)));
            let Some(mut point) = Point::of(by_traffic) else { continue };
            // Among a few items, one's habit would pass for the noise of all. So each is held against its own past too.
            if self.items.len() < ENOUGH_LEADERS {
                let by_clock = Point::of(counts.iter().map(|&count| (count, 1.0)));
                let by_day = Point::of(chunks.iter().filter_map(|chunk| {
                    let day_before = chunks.binary_search_by(|it| (chunk.start - DAY).cmp(&it.start)).ok()?;
                    Some((chunk.counts[place], counts[day_before] as f64))
                }));
                for own in [by_clock, by_day].into_iter().flatten() {
                    point.dispersion = point.dispersion.min(own.dispersion);
                }
            }
            let in_buckets = self.rows.iter().map(|row| row.counts[place]).filter(|&count| count > 0);
            points.push(Point { least_count: in_buckets.min().unwrap_or(0) as f64, ..point });
        }
        Some(fit(points, self.unit, self.is_weighted))
    }

    /// The rows added up in chunks of this length, newest first, without an oldest chunk that is partly before them.
    fn chunks(&self, micros: i64) -> Vec<Row> {
        let number = |row: &Row| (self.end - 1 - row.start) / micros;
        let mut chunks = Vec::new();
        for rows in self.rows.chunk_by(|a, b| number(a) == number(b)).rev() {
            let start = self.end - (number(&rows[0]) + 1) * micros;
            let mut chunk = Row { start, total: 0, counts: vec![0; rows[0].counts.len()] };
            for row in rows {
                chunk.total = chunk.total.saturating_add(row.total);
                for (sum, count) in chunk.counts.iter_mut().zip(&row.counts) {
                    *sum = sum.saturating_add(*count);
                }
            }
            chunks.push(chunk);
        }
        chunks.pop_if(|oldest| oldest.start + self.bucket_micros <= self.rows[0].start);
        chunks
    }
}

impl Point {
    /// From each chunk's count, and the figure that it should be in proportion to.
    fn of(chunks: impl Iterator<Item = (u64, f64)>) -> Option<Self> {
        let (mut counts, mut others): (Vec<f64>, Vec<f64>) =
            chunks.map(|(count, it)| (count as f64, it)).unzip();
        let present = counts.iter().filter(|&&count| count > 0.0).count();
        if present < LEAST_CHUNKS {
            return None;
        }
        // An item that is alone is held against the clock.
        let steadying =
            (others.iter().sum::<f64>() / others.len() as f64 / 100.0).max(f64::MIN_POSITIVE.sqrt());
        for others in &mut others {
            *others += steadying;
        }

        let clipped = (CLIPPED_SHARE * present as f64) as usize;
        let mut all_odds = Vec::from_iter(counts.iter().zip(&others).map(|(count, others)| count / others));
        let (_, &mut most_odds, _) = all_odds.select_nth_unstable_by(clipped, |a, b| b.total_cmp(a));
        for (count, others) in counts.iter_mut().zip(&others) {
            *count = count.min(most_odds * others);
        }

        let len = counts.len() as f64;
        let sum = counts.iter().sum::<f64>();
        let odds = sum / others.iter().sum::<f64>();
        let square = |(count, others): (&f64, &f64)| (count - odds * others).powi(2) / (odds * others);
        let dispersion = counts.iter().zip(&others).map(square).sum::<f64>() / (len - 1.0);
        // The median of such estimates lies below their mean, by Wilson and Hilferty's formula.
        let median_share = (1.0 - 2.0 / (9.0 * (present - 1) as f64)).powi(3);
        let unclipped = 1.0 + CLIPPED_VARIANCE * clipped as f64 / present as f64;
        Some(Self { mean: sum / len, dispersion: dispersion * unclipped / median_share, least_count: 0.0 })
    }
}

fn fit(mut points: Vec<Point>, unit: f64, is_weighted: bool) -> Noise {
    if points.is_empty() {
        return Noise { dispersion: unit, swing: 0.0 };
    }
    points.sort_by(|a, b| a.mean.total_cmp(&b.mean));
    let third = points.len().div_ceil(3);
    let [rare, frequent] = [&points[..third], &points[points.len() - third..]].map(|points| Point {
        mean: median(points.iter().map(|point| point.mean)),
        dispersion: median(points.iter().map(|point| point.dispersion)),
        least_count: median(points.iter().map(|point| point.least_count)),
    });
    // Items of about one frequency cannot tell clumps from swings, and clumps are the more cautious guess for new items.
    let span = (frequent.mean - rare.mean).max(rare.mean).max(LEAST_EVENTS * unit);
    let slope = (frequent.dispersion - rare.dispersion) / span;
    let mut dispersion = (rare.dispersion - slope.max(0.0) * rare.mean).max(unit);
    // Where larger items also have heavier events, the line starts near 0. One sale would then pass for hundreds of cents.
    if is_weighted {
        dispersion = dispersion.max(rare.least_count.min(LEAST_CLUMP_SHARE * rare.dispersion));
    }
    let swing = (frequent.dispersion - dispersion).max(0.0) / frequent.mean.max(LEAST_EVENTS * dispersion);
    Noise { dispersion, swing }
}
