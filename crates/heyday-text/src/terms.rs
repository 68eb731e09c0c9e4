//! Finds the terms of a post: its hashtags, its words, and its phrases of two or three words. Markup and
//! mentions are left out, and links unless they are asked for. Each term comes once, as a folded key and as it was spelled.

use std::hint::select_unpredictable;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use heyday_core::{Column, hash};

use crate::fold::fold_into;
use crate::minhash::{MinHash, MinHasher};
use crate::pieces::{Piece, each_piece};
use crate::stop_words::OwnStopWords;
use crate::words::Words;
use crate::{html, link};

/// Of one post. Its later terms are passed over, and so is any that is longer than a key may be.
pub const MAX_TERMS: usize = 10_000;
const MAX_TERM_BYTES: usize = 1_024;
/// No UTF-8 has it.
pub const BEFORE_SPELLING: u8 = 0xff;
const KEPT_INDEX_LEN: usize = 512;
/// The most words, or characters of a script without spaces, that a part of a phrase has.
const MAX_PART_LEN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds {
    pub hashtags: bool,
    pub words: bool,
    pub phrases: bool,
    pub links: bool,
}

impl Kinds {
    pub const USUAL: Self = Self { hashtags: true, words: true, phrases: true, links: false };
}

/// Thai, Lao, Myanmar, Khmer, kana and Han.
pub(crate) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}')
        || matches!(c, '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}')
}

/// The shorter terms that may lie within a folded word or phrase.
pub fn parts(term: &str) -> Vec<&str> {
    let mut units = Vec::new();
    let mut start = 0;
    for (at, c) in term.char_indices().filter(|&(_, c)| c == ' ' || is_unspaced(c)) {
        let end = at + c.len_utf8();
        units.extend([start..at, if c == ' ' { end..end } else { at..end }]);
        start = end;
    }
    units.push(start..term.len());
    units.retain(|unit| !unit.is_empty());
    let mut parts = Vec::new();
    for (at, first) in units.iter().enumerate() {
        let runs = units[at..].iter().take(MAX_PART_LEN).map(|last| &term[first.start..last.end]);
        parts.extend(runs.map(|run| run.strip_suffix("'s").unwrap_or(run)));
    }
    parts.retain(|part| part.len() < term.len());
    parts
}

/// People mark a repost with `RT @name`, or put `@name:` and the post in quotes.
fn quotes_somebody(text: &str) -> bool {
    let is_mark = |before: &str| before == "RT " || before.ends_with(" RT ") || before.ends_with(['"', '“']);
    text.match_indices('@').any(|(at, _)| is_mark(&text[..at]))
}

/// Each different term once.
#[derive(Default)]
struct TermSet {
    /// Each is a key, [`BEFORE_SPELLING`], and its spelling unless that is the same.
    entries: Column,
    key_lens: Vec<usize>,
    /// Each key's hash and place.
    index: HashTable<(u64, u32)>,
}

impl TermSet {
    #[inline(always)]
    fn add(&mut self, key: &[u8], spelling: &[u8]) {
        let Self { entries, key_lens, index } = self;
        if entries.len() == MAX_TERMS || !(1..=MAX_TERM_BYTES).contains(&key.len()) {
            return;
        }
        let hash = hash::of_short_key(key);
        let is_it = |&(known, at): &(u64, u32)| {
            known == hash && entries.get(at as usize)[..key_lens[at as usize]] == *key
        };
        if let Entry::Vacant(place) = index.entry(hash, is_it, |&(hash, _)| hash) {
            place.insert((hash, entries.len() as u32));
            key_lens.push(key.len());
            let is_plain = (spelling == key) | (spelling.len() > MAX_TERM_BYTES);
            entries.push_with(|bytes| {
                bytes.extend_from_slice(key);
                bytes.push(BEFORE_SPELLING);
                let end = bytes.len() + select_unpredictable(is_plain, 0, spelling.len());
                bytes.extend_from_slice(spelling);
                bytes.truncate(end);
            });
        }
    }
}

/// The terms of one post at a time.
#[derive(Default)]
pub struct Terms {
    terms: TermSet,
    stop_words: OwnStopWords,
    minhasher: MinHasher,
    skips_minhash: bool,
    words: Words,
    folded: String,
    spelled: String,
}

impl Terms {
    pub fn without(stop_words: OwnStopWords) -> Self {
        Self { stop_words, ..Self::default() }
    }

    /// For a caller that only counts, and so needs no [`minhash`](Self::minhash).
    #[must_use]
    pub fn skipping_minhash(self, skips_minhash: bool) -> Self {
        Self { skips_minhash, ..self }
    }

    pub fn clear(&mut self) {
        self.terms.entries.clear();
        self.terms.key_lens.clear();
        // Clearing takes as long as the index is large, which one long post must not make it for all others.
        if self.terms.index.capacity() > KEPT_INDEX_LEN {
            self.terms.index = HashTable::new();
        }
        self.terms.index.clear();
        self.minhasher = MinHasher::default();
    }

    /// `lang` picks the stop words. Without it they are those of the language that the text has most of.
    pub fn add_text(&mut self, text: &str, kinds: Kinds, lang: Option<&str>) {
        if kinds.links {
            let mut left = link::MAX_PER_POST;
            link::each_in(text, |key| {
                if left > 0 {
                    left -= 1;
                    self.terms.add(key.as_bytes(), key.as_bytes());
                }
            });
        }
        let mut text = html::visible_text(text);
        // Twitter's and Reddit's texts come escaped, some of them twice.
        if memchr::memchr(b'&', text.as_bytes()).is_some() {
            let once = html_escape::decode_html_entities(&text);
            text = html_escape::decode_html_entities(&once).into_owned().into();
        }
        self.minhasher.is_repost |= !self.skips_minhash && quotes_somebody(&text);
        self.words.clear();
        each_piece(&text, |piece| match piece {
            Piece::Hashtag(tag) => {
                self.minhasher.has_hashtag = true;
                if kinds.hashtags {
                    self.add_hashtag(tag);
                }
            }
            Piece::Prose(prose) => {
                if !self.skips_minhash {
                    self.minhasher.add(prose);
                }
                if kinds.words || kinds.phrases {
                    self.words.add(prose);
                }
            }
        });
        if kinds.words || kinds.phrases {
            self.words
                .each_term(kinds, lang, &self.stop_words, |key, spelling| self.terms.add(key, spelling));
        }
    }

    /// With or without its sign.
    pub fn add_hashtag(&mut self, tag: &str) {
        let tag = tag.trim().trim_start_matches(['#', '＃']);
        if !tag.is_empty() {
            self.add_given("#", tag);
        }
    }

    pub fn add_phrase(&mut self, phrase: &str) {
        self.add_given("", phrase.trim());
    }

    fn add_given(&mut self, sign: &str, text: &str) {
        for buffer in [&mut self.folded, &mut self.spelled] {
            buffer.clear();
            buffer.push_str(sign);
        }
        fold_into(text, &mut self.folded);
        self.spelled.push_str(text);
        if self.folded.len() > sign.len() && !self.stop_words.contains(self.folded.as_bytes()) {
            self.terms.add(self.folded.as_bytes(), self.spelled.as_bytes());
        }
    }

    /// Each term folded, and as it was spelled unless that is the same.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> + Clone {
        let (entries, key_lens) = self.joined();
        entries.iter().zip(key_lens).map(|(entry, &len)| (&entry[..len], &entry[len + 1..]))
    }

    /// The same end to end, with [`BEFORE_SPELLING`] between the two, and the length of each term.
    pub fn joined(&self) -> (&Column, &[usize]) {
        (&self.terms.entries, &self.terms.key_lens)
    }

    /// That of the text.
    pub fn minhash(&self) -> MinHash {
        self.minhasher.minhash()
    }
}
