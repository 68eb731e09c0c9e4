//! Which post began a burst, and where.
//!
//! A term's posts are its usual trickle, and from some post on also a cascade that grows. Each post is tried as
//! that first one. What speaks for it is how well the times after it fit, and whether it has the words that the
//! burst has.

use hashbrown::HashMap;
use heyday_core::MICROS_PER_SECOND;

use crate::bursts::surprise;

const ORIGINS: usize = 3;
/// The burst is followed until it is this surprising. Later posts say little of its start.
const ENOUGH_SURPRISE: f64 = 80.0;
const MOST_TRIED: usize = 600;
/// By how many powers of e a cascade may have grown in that time.
const GROWTHS: [f64; 7] = [1e-6, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
/// A word marks the burst if this share of its posts has it, and it is so many times as common there.
const MARKER: (f64, f64) = (0.1, 3.0);
/// Words come together, so they are believed only this far.
const MOST_ODDS: f64 = 50.0;
/// A place has risen once its own posts are this surprising.
const PLACE_SURPRISE: f64 = 4.0;

/// A post with the term.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub time: i64,
    /// Its place in the order of arrival.
    pub number: u64,
    pub id: String,
    pub user: String,
    /// The narrowest first.
    pub places: Vec<String>,
    /// Hashes, each once.
    pub words: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Origin {
    /// The likeliest first.
    pub posts: Vec<Mention>,
    /// With the time when it was plain.
    pub place: Option<(String, i64)>,
}

fn seconds(micros: i64) -> f64 {
    micros as f64 / MICROS_PER_SECOND as f64
}

/// For each post, how much likelier its words are in the burst than in the trickle.
fn odds_of_words(posts: &[Mention], usual: &[Mention], burst: &[Mention]) -> Vec<f64> {
    let mut counts = HashMap::<u64, [f64; 2]>::new();
    for (side, posts) in [usual, burst].into_iter().enumerate() {
        for &word in posts.iter().flat_map(|post| &post.words) {
            counts.entry(word).or_default()[side] += 1.0;
        }
    }
    let shares = counts.into_iter().filter(|(_, [_, now])| *now >= 3.0).map(|(word, [before, now])| {
        (word, (before + 0.1) / (usual.len() as f64 + 1.0), now / (burst.len() as f64 + 1.0))
    });
    let mut markers =
        Vec::from_iter(shares.filter(|&(_, before, now)| now >= MARKER.0.max(MARKER.1 * before)));
    markers.sort_by_key(|&(word, ..)| word);
    let odds = |post: &Mention| {
        let each = markers.iter().map(|(word, before, now)| {
            if post.words.contains(word) { now / before } else { (1.0 - now) / (1.0 - before) }
        });
        each.map(f64::ln).sum::<f64>().exp().clamp(1.0 / MOST_ODDS, MOST_ODDS)
    };
    posts.iter().map(odds).collect()
}

/// The log-likelihood that the first of these began a cascade, beside a trickle of `rate` a second.
fn fit(posts: &[Mention], odds: &[f64], rate: f64) -> f64 {
    let lasted = seconds(posts[posts.len() - 1].time - posts[0].time) + 1.0;
    let excess = (posts.len() as f64 - 1.0 - rate * lasted).max(0.5);
    // A cascade that grows fast does not first lie still.
    let growths = GROWTHS.iter().filter(|growth| 3.0 * excess >= growth.exp_m1());
    let fits = growths.map(|growth| {
        let at_first = excess / lasted * growth / growth.exp_m1();
        let each = posts.iter().zip(odds).skip(1).map(|(post, odds)| {
            (odds * at_first * (growth * seconds(post.time - posts[0].time) / lasted).exp() / rate).ln_1p()
        });
        each.sum::<f64>() - excess
    });
    fits.fold(f64::MIN, f64::max) + odds[0].ln()
}

fn first_place(posts: &[Mention], usual: &[Mention], usual_seconds: f64) -> Option<(String, i64)> {
    let mut counts = HashMap::<&str, [f64; 2]>::new();
    for place in usual.iter().flat_map(|post| &post.places) {
        counts.entry(place).or_default()[0] += 1.0;
    }
    let mut widest: Option<(&String, i64)> = None;
    for post in posts {
        for place in &post.places {
            let [before, now] = counts.entry(place).or_default();
            *now += 1.0;
            let expected = *before * seconds(post.time - posts[0].time) / usual_seconds + 0.5;
            let is_plain = surprise(*now, expected) >= PLACE_SURPRISE;
            // A country is plain a little sooner than the town that makes it so.
            let share = widest.map_or(1.0, |(wide, _)| counts[&**place][1] / counts[&**wide][1]);
            let is_within = widest.is_none_or(|(wide, _)| post.places.contains(wide) && share >= 0.5);
            if is_plain && is_within && *place == post.places[0] {
                return Some((place.clone(), post.time));
            }
            widest = widest.or(is_plain.then_some((place, post.time)));
        }
        if widest.is_some_and(|(wide, _)| counts[&**wide][1] >= 20.0) {
            break;
        }
    }
    widest.map(|(place, time)| (place.clone(), time))
}

/// The posts are in order, and are all that there were from `known_from`. By the counts, the burst began at about
/// `start`.
pub fn origin(posts: &[Mention], known_from: i64, start: i64) -> Origin {
    let start = start.max(known_from);
    let first_from = |time: i64| posts.partition_point(|post| post.time < time);
    let middle = i64::midpoint(known_from, start);
    let burst = first_from(start);
    let usual = &posts[..first_from(middle)];
    let usual_seconds = seconds(middle - known_from).max(60.0);
    let rate = (usual.len() as f64 + 0.1) / usual_seconds;
    let is_enough = |&at: &usize| {
        surprise((at - burst) as f64, rate * seconds(posts[at].time - start) + 1.0) >= ENOUGH_SURPRISE
    };
    let end = (burst..posts.len()).find(is_enough).unwrap_or(posts.len());
    let first = end.saturating_sub(MOST_TRIED).max(usual.len()).min(end);
    let tried = &posts[first..end];
    let odds = odds_of_words(tried, usual, &posts[burst..]);

    let mut fits =
        Vec::from_iter((0..tried.len()).map(|at| (fit(&tried[at..], &odds[at..], rate), first + at)));
    fits.sort_by(|a, b| b.0.total_cmp(&a.0));
    Origin {
        posts: fits.iter().take(ORIGINS).map(|&(_, at)| posts[at].clone()).collect(),
        place: fits.first().and_then(|&(_, at)| first_place(&posts[at..], usual, usual_seconds)),
    }
}
