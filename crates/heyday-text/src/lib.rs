//! What heyday knows about text. Internal to the `heyday` binary: any release may change it.
//!
//! [`Terms`] cuts a post into hashtags, words and phrases. Each is counted under its [`fold`]ed form, so that
//! `#WorldCup` and `#worldcup` are one key. A post's [`MinHash`] tells whether two posts are near copies. An
//! [`Embedding`] tells whether two terms mean the same, even in two languages.
//!
//! The model that makes embeddings is the feature `embeddings`. Only it uses files, threads or the network.

mod ascii;
mod common;
mod crude;
mod embedding;
mod fold;
mod html;
pub mod link;
mod minhash;
#[cfg(feature = "embeddings")]
pub mod model;
mod name;
mod perfect_map;
mod pieces;
mod stop_words;
mod terms;
mod words;

pub use common::{Frequency, frequency};
pub use crude::is_crude;
pub use embedding::{Embedder, Embedding, Vectors};
pub use fold::{fold, fold_key, fold_key_prefix, fold_prefix, without_accents};
pub use minhash::MinHash;
pub use name::{is_minor_at, words_of};
pub use stop_words::OwnStopWords;
pub use terms::{BEFORE_SPELLING, Kinds, MAX_TERMS, Terms, parts};
