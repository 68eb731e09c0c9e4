//! What can go wrong in counting and ranking.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sketch(#[from] heyday_sketch::Error),
    #[error("there are more than 100,000 scopes, which is the limit")]
    TooManyScopes,
    #[error("the window would have {0} buckets, and the limit is 100,000")]
    TooManyBuckets(u64),
    #[error("a window and its step must be from 1 second to 1,000 years long")]
    WindowLength,
    /// Nothing more can be given up or handed over to make room.
    #[error("the counts do not fit in memory")]
    Full,
    #[error("stored counts are damaged, or from another version")]
    Damaged,
}
