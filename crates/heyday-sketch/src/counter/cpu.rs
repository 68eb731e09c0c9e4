//! The two steps of a batch that differ by processor, and the crate's only `unsafe`.
//!
//! `docs/benchmarks.md` gives the gain, and `counter::tests` holds both versions to the same result.
#![allow(unsafe_code)]

use super::table::Group;

pub(super) trait Cpu: Copy {
    /// Bit `i` is set where `group[i] & mask == tag`.
    fn matches(self, group: &Group, mask: u32, tag: u32) -> u32;

    /// Hints that `slice[index]` will be used soon. The index need not be in bounds.
    fn prefetch<T>(self, slice: &[T], index: usize);
}

/// Safe code for any processor.
#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Cpu for Portable {
    #[inline(always)]
    fn matches(self, group: &Group, mask: u32, tag: u32) -> u32 {
        group.0.iter().enumerate().fold(0, |bits, (i, slot)| bits | u32::from(slot & mask == tag) << i)
    }

    #[inline(always)]
    fn prefetch<T>(self, _: &[T], _: usize) {}
}

/// Work that is compiled once for each kind of processor. `run` must be `#[inline(always)]`.
pub(super) trait Job {
    type Output;
    fn run(self, cpu: impl Cpu) -> Self::Output;
}

/// Runs `job` with the best instructions that this processor has.
#[inline]
pub(super) fn dispatch<J: Job>(job: J) -> J::Output {
    #[cfg(all(target_arch = "x86_64", not(heyday_portable)))]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
    {
        // SAFETY: the processor has every feature that `run` enables.
        return unsafe { avx2::run(job) };
    }
    job.run(Portable)
}

#[cfg(all(target_arch = "x86_64", not(heyday_portable)))]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Cpu, Group, Job};

    /// Only `run` makes one, so holding it proves that AVX2 is there.
    #[derive(Clone, Copy)]
    struct Avx2;

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub(super) fn run<J: Job>(job: J) -> J::Output {
        job.run(Avx2)
    }

    impl Cpu for Avx2 {
        #[inline(always)]
        fn matches(self, group: &Group, mask: u32, tag: u32) -> u32 {
            // SAFETY: `self` proves AVX2, and a group is two vectors long and aligned to 64 bytes.
            unsafe {
                let (mask, tag) = (_mm256_set1_epi32(mask as i32), _mm256_set1_epi32(tag as i32));
                let halves = group.0.as_ptr().cast::<__m256i>();
                let low = _mm256_cmpeq_epi32(_mm256_and_si256(*halves, mask), tag);
                let high = _mm256_cmpeq_epi32(_mm256_and_si256(*halves.add(1), mask), tag);
                (_mm256_movemask_ps(_mm256_castsi256_ps(low))
                    | _mm256_movemask_ps(_mm256_castsi256_ps(high)) << 8) as u32
            }
        }

        #[inline(always)]
        fn prefetch<T>(self, slice: &[T], index: usize) {
            // SAFETY: every x86-64 processor has SSE, and a prefetch of any address has no visible effect.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(slice.as_ptr().wrapping_add(index).cast()) }
        }
    }
}
