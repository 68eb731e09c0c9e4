//! How much memory the process really has.

pub(crate) fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

/// The parts' shares fit the cap unless all are at their worst together. Near it, fewer things are done at once.
pub fn is_near_cap(cap_bytes: usize) -> bool {
    resident_bytes() > cap_bytes / 3 * 2
}
