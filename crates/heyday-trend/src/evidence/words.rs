//! Which words a post has, in 96 bits.

use xxhash_rust::xxh3::xxh3_64;

const BITS: u64 = 96;
const BITS_PER_WORD: i32 = 3;

/// Gives a hash for a term's word, or for the first and the last of a phrase.
#[inline]
pub fn each_word(term: &[u8], mut visit: impl FnMut(u64)) {
    let mut words = term.split(|&byte| byte == b' ');
    [words.next(), words.next_back()].into_iter().flatten().for_each(|word| visit(xxh3_64(word)));
}

/// A Bloom filter. Each user's has other bits for the same word, so that copies of one text do not all err alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Words(pub [u32; 3]);

impl Words {
    #[inline]
    pub fn of(words: &[u64], user: u32) -> Self {
        let mut bits = 0u128;
        for word in words {
            let hash = (word ^ u64::from(user)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (0..BITS_PER_WORD)
                .for_each(|part| bits |= 1 << (((hash >> (48 - 14 * part) & 0x3fff) * BITS) >> 14));
        }
        Self([bits as u32, (bits >> 32) as u32, (bits >> 64) as u32])
    }

    pub fn holds(self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(own, other)| own & other == other)
    }

    /// The chance that it seems to hold a word which it does not.
    pub fn error(self) -> f64 {
        (f64::from(self.0.iter().map(|part| part.count_ones()).sum::<u32>()) / BITS as f64)
            .powi(BITS_PER_WORD)
    }
}
