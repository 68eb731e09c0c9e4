//! What this crate's hash tables of keys share.

/// A stored half of a hash, as the whole one that a table wants.
pub(crate) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Doubling would leave half of the budget unused.
#[inline]
pub(crate) fn grow_gently<T>(vec: &mut Vec<T>, more: usize) {
    if vec.len() + more > vec.capacity() {
        vec.reserve_exact(more + vec.len() / 4 + 16);
    }
}
