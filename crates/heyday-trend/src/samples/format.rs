//! Evidence as bytes. `docs/storage.md` has the layout.

use heyday_core::wire::{Put, Take, is_time};
use heyday_text::MinHash;

use super::term_sample::{SAMPLE_SIZE, SPELLINGS, SampledPost, TermSample, sampling_key};
use super::words::Words;
use super::{SEEN_WORDS, ScopeMask, Signal, StreamSamples, UserTable};

fn time(from: &mut Take<'_>) -> Option<i64> {
    from.signed().filter(|&time| is_time(time))
}

fn word(from: &mut Take<'_>) -> Option<u64> {
    from.array().map(u64::from_le_bytes)
}

impl TermSample {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.hash, self.weight.to_bits()].into_iter().flat_map(u64::to_le_bytes));
        [self.first, self.last].into_iter().for_each(|time| out.signed(time));
        out.list(self.alarm.as_slice(), |out, &(signal, time)| {
            out.push(signal as u8);
            out.signed(time);
        });
        out.list(&self.spellings, |out, (text, votes)| {
            out.text(text);
            out.number((*votes).into());
        });
        out.list(&self.sampled_posts, |out, sampled_post| {
            out.extend(sampled_post.user.to_le_bytes());
            out.number(u64::from(sampled_post.posts) << 1 | u64::from(sampled_post.has_user));
            out.signed(sampled_post.time);
            out.text(&sampled_post.id);
            out.extend(
                [sampled_post.minhash.0, sampled_post.scopes.0].into_iter().flat_map(u64::to_le_bytes),
            );
            out.extend(sampled_post.words.0.into_iter().flat_map(u32::to_le_bytes));
        });
    }

    fn read(from: &mut Take<'_>, lifetime_micros: i64) -> Option<Self> {
        let mut term_sample = Self::new(word(from)?, 0);
        (term_sample.weight, term_sample.first, term_sample.last) =
            (f64::from_bits(word(from)?), time(from)?, time(from)?);
        term_sample.alarm =
            from.many(|from| Some((*Signal::ALL.get(from.small()? as usize)?, time(from)?)))?.pop();
        term_sample.spellings =
            from.many(|from| Some((from.text()?.into(), from.small().filter(|&votes| votes > 0)?)))?;
        term_sample.sampled_posts = from.many(|from| {
            let user = u32::from_le_bytes(from.array()?);
            let posts = from.small()?;
            Some(SampledPost {
                user,
                has_user: posts & 1 == 1,
                sampling_key: sampling_key(user),
                posts: (posts >> 1).try_into().ok()?,
                time: time(from)?,
                id: from.text()?.into(),
                minhash: MinHash(word(from)?),
                scopes: ScopeMask(word(from)?),
                words: Words([from.array()?, from.array()?, from.array()?].map(u32::from_le_bytes)),
            })
        })?;
        term_sample.take_stock(lifetime_micros);
        (term_sample.sampled_posts.len() <= SAMPLE_SIZE && term_sample.spellings.len() <= SPELLINGS)
            .then_some(term_sample)
    }
}

impl StreamSamples {
    /// Appends its bytes to `out`, which `spill` may empty at any point.
    pub fn write(&self, out: &mut Vec<u8>, spill: &mut impl FnMut(&mut Vec<u8>)) {
        out.number(self.posts);
        out.number((!self.seen.is_empty()).into());
        self.user_table.write(out, spill);
        self.all_users.write(out);
        out.number(self.term_samples.len() as u64);
        for term_sample in &self.term_samples {
            term_sample.write(out);
            spill(out);
        }
    }

    /// What `write` gave for a server, unless it is damaged.
    pub fn read(from: &mut Take<'_>) -> Option<Self> {
        let mut stream_samples = Self::live();
        stream_samples.posts = from.number().filter(|&posts| posts < 1 << 62)?;
        stream_samples.seen = vec![0; if from.number()? == 0 { 0 } else { SEEN_WORDS }];
        stream_samples.user_table = UserTable::read(from)?;
        stream_samples.all_users = TermSample::read(from, stream_samples.lifetime_micros)?;
        let term_samples =
            from.many(|from| TermSample::read(from, stream_samples.lifetime_micros).map(Box::new))?;
        stream_samples.term_samples.reserve(term_samples.len(), |term_sample| term_sample.place());
        for term_sample in term_samples {
            stream_samples.bytes += term_sample.memory_bytes();
            stream_samples
                .term_samples
                .insert_unique(term_sample.place(), term_sample, |term_sample| term_sample.place());
        }
        Some(stream_samples)
    }
}
