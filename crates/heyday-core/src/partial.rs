use heyday_sketch::Summary;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::packing::{Reader, Writer};
use crate::{Error, KeyFilter, ScopeValue, Score};

/// Some of the events of one scope and bucket. Any number of partials add up to the bucket.
#[derive(Clone, Debug, PartialEq)]
pub struct Partial {
    pub scope: ScopeValue,
    pub bucket: i64,
    pub summary: Summary,
    /// When ranking by decayed count, one for each of the summary's entries.
    pub(crate) scores: Vec<Score>,
    /// Every key that was counted but has no entry, if they are all known. Any other key then gains 0 here
    /// rather than the floor, which is what proves a short burst in a long window.
    pub(crate) dropped: Option<KeyFilter>,
}

impl Partial {
    /// Splits the keys among `ways` partials, for windows too large to rank at once. A key goes the same way
    /// whenever `ways` and `seed` are the same. Each part speaks only for its own keys, so their lists are
    /// joined with [`List::join`](crate::List::join), never added. Parts with nothing to say are left out,
    /// except the first, which makes sure that every window has its total.
    pub fn split(&self, ways: usize, seed: u64) -> impl Iterator<Item = (usize, Self)> {
        let mut shares = vec![(Vec::new(), Vec::new()); ways];
        for (i, entry) in self.summary.iter().enumerate() {
            let (entries, scores) = &mut shares[xxh3_64_with_seed(entry.key, seed + 1) as usize % ways];
            entries.push(entry);
            scores.extend(self.scores.get(i));
        }
        let (total, floor) = (self.summary.total(), self.summary.floor());
        let shares = shares.into_iter().enumerate();
        shares.filter(move |(way, (entries, _))| *way == 0 || floor > 0 || !entries.is_empty()).map(
            move |(way, (entries, scores))| {
                let summary = Summary::from_entries(total, floor, entries).expect("part of a sound summary");
                let (scope, dropped) = (self.scope.clone(), self.dropped.clone());
                (way, Self { scope, bucket: self.bucket, summary, scores, dropped })
            },
        )
    }

    /// Consumes the partial, so that a large one is never in memory three times.
    pub fn into_bytes(self) -> Vec<u8> {
        let summary = { self.summary }.to_bytes();
        let extras = size_of_val(&self.scores[..]) + self.dropped.as_ref().map_or(0, KeyFilter::memory_bytes);
        let mut out = Writer::new(summary.len() + extras + self.scope.as_ref().map_or(0, |name| name.len()));
        out.scope(&self.scope);
        out.word(self.bucket as u64);
        out.bytes(&summary);
        out.len(self.scores.len());
        self.scores.iter().for_each(|&score| out.score(score));
        let words = self.dropped.as_ref().map_or(&[][..], |filter| &filter.words);
        out.len(words.len());
        words.iter().for_each(|&word| out.word(word));
        out.finish()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut from = Reader::new(bytes)?;
        let (scope, bucket) = (from.scope()?, from.word()? as i64);
        let summary = Summary::from_bytes(from.bytes()?)?;
        let scores = from.many(Reader::score)?;
        let words = from.many(Reader::word)?;
        let dropped = (!words.is_empty()).then(|| KeyFilter { words: words.into() });
        Ok(Self { scope, bucket, summary, scores, dropped })
    }
}
