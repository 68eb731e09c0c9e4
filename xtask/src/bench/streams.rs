//! Generated streams, and their true counts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::{FOLDER, K};
use crate::random::{Random, scramble};

const RANKS: u64 = 10_000_000;
pub const FIRST_MINUTE: u64 = 29_453_760;

/// A key of 8 to 24 bytes. Its first eight give the id back, so no two ids share one.
pub fn key(id: u64) -> String {
    let mut key = format!("{:08x}{:016x}", (id as u32).wrapping_mul(0x9e37_79b1), scramble(id));
    key.truncate(8 + (scramble(!id) % 17) as usize);
    key
}

/// Zipf-like ids, whose popular ones are replaced `phases - 1` times.
pub fn ids(len: u64, phases: u64) -> impl Iterator<Item = u64> {
    let mut random = Random(7);
    (0..len).map(move |i| random.zipf(RANKS) + i * phases / len * RANKS)
}

/// The counts of the keys that belong in the top `K`, with all those tied for last place.
pub struct Truth(pub HashMap<String, u64>);

impl Truth {
    pub fn of(ids: impl Iterator<Item = u64>) -> Self {
        let mut ids: Vec<u64> = ids.collect();
        ids.sort_unstable();
        let mut counts: Vec<(u64, u64)> =
            ids.chunk_by(u64::eq).map(|run| (run.len() as u64, run[0])).collect();
        counts.sort_unstable_by(|a, b| b.cmp(a));
        let least = counts[K - 1].0;
        Self(
            counts
                .into_iter()
                .take_while(|&(count, _)| count >= least)
                .map(|(count, id)| (key(id), count))
                .collect(),
        )
    }

    pub fn precision<T: AsRef<str>>(&self, listed: impl IntoIterator<Item = T>) -> f64 {
        listed.into_iter().take(K).filter(|key| self.0.contains_key(key.as_ref())).count() as f64 / K as f64
    }
}

/// Writes the file unless it is there already.
pub fn file(name: &str, mut lines: impl Iterator<Item = String>) -> Result<String> {
    let path = PathBuf::from(FOLDER).join(name);
    if !path.exists() {
        let unfinished = path.with_extension("part");
        let mut out = BufWriter::new(File::create(&unfinished)?);
        lines.try_for_each(|line| writeln!(out, "{line}"))?;
        out.into_inner()?.sync_all()?;
        fs::rename(unfinished, &path)?;
    }
    Ok(path.display().to_string())
}

/// Two hours of JSON events, up to two seconds out of order. A twentieth of them go to ten-minute bursts.
pub fn events(len: u64) -> impl Iterator<Item = String> {
    let mut random = Random(8);
    (0..len).map(move |i| {
        let id = if random.below(20) == 0 {
            RANKS + i * 12 / len * 20 + random.below(20)
        } else {
            random.zipf(RANKS)
        };
        let time = FIRST_MINUTE * 60_000 + (i * 7_200_000 / len).saturating_sub(random.below(2_000));
        let (user, region) = (random.below(3_000_000), random.below(8));
        format!(r#"{{"item_id":"{}","user_id":"u{user}","ts":{time},"region":"R{region}"}}"#, key(id))
    })
}

/// Thirty days of rows in no order.
pub fn unsorted_month(len: u64) -> impl Iterator<Item = String> {
    let mut random = Random(9);
    (0..len).map(move |_| {
        format!("{} {}", FIRST_MINUTE * 60 + random.below(30 * 86_400), key(random.zipf(RANKS)))
    })
}
