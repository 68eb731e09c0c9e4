//! Upper bounds for the keys outside the table: a Count-Min sketch with conservative update, whose two
//! cells for a key lie close together.
//!
//! No cell ever exceeds the counter's floor, so the floor alone decides how wide cells must be.

use super::cpu::Cpu;
use crate::key;

/// A key's two cells lie within a block of this many of the narrowest cells.
const BLOCK: usize = 32;

pub(super) trait Cell: Copy + Ord + Into<u64> {
    /// How many 16-bit cells this one stands for, as a power of two.
    const SPAN_BITS: u32 = (size_of::<Self>() / 2).ilog2();
    fn narrow(value: u64) -> Self;
}

macro_rules! impl_cell {
    ($($cell:ty),*) => {$(
        impl Cell for $cell {
            #[inline(always)]
            fn narrow(value: u64) -> Self {
                debug_assert!(Self::try_from(value).is_ok());
                value as Self
            }
        }
    )*};
}
impl_cell!(u16, u32, u64);

/// Places are worked out for 16-bit cells and then scaled, so that they survive widening.
#[inline(always)]
fn places<C: Cell>(cells: &[C], hash: u64) -> (usize, usize) {
    let first = key::reduce(hash as u32, cells.len() << C::SPAN_BITS);
    let second = first ^ (((hash >> 32) as usize % BLOCK) | 4);
    (first >> C::SPAN_BITS, second >> C::SPAN_BITS)
}

#[inline(always)]
pub(super) fn prefetch<C: Cell>(cells: &[C], cpu: impl Cpu, hash: u64) {
    let (first, second) = places(cells, hash);
    cpu.prefetch(cells, first);
    cpu.prefetch(cells, second);
}

#[inline(always)]
pub(super) fn get<C: Cell>(cells: &[C], hash: u64) -> u64 {
    let (first, second) = places(cells, hash);
    cells[first].min(cells[second]).into()
}

#[inline(always)]
pub(super) fn raise_to<C: Cell>(cells: &mut [C], hash: u64, value: u64) {
    let (first, second) = places(cells, hash);
    (cells[first], cells[second]) = (cells[first].max(C::narrow(value)), cells[second].max(C::narrow(value)));
}

/// Counts the weight unless that would pass the floor, and says whether it did. It does not branch.
#[inline(always)]
pub(super) fn absorb<C: Cell>(cells: &mut [C], hash: u64, weight: u64, floor: u64) -> bool {
    let raised = get(cells, hash) + weight;
    let fits = raised <= floor;
    raise_to(cells, hash, std::hint::select_unpredictable(fits, raised, 0));
    fits
}

fn widened<C: Cell, W: Cell>(cells: &[C]) -> Box<[W]> {
    cells.as_chunks().0.iter().map(|&[a, b]| W::narrow(C::max(a, b).into())).collect()
}

#[derive(Clone)]
pub(super) enum Filter {
    Narrow(Box<[u16]>),
    Medium(Box<[u32]>),
    Wide(Box<[u64]>),
}

/// Runs `$body` on the cells, compiled once for each width.
macro_rules! with_cells {
    ($filter:expr, $cells:ident => $body:expr) => {
        match $filter {
            Filter::Narrow($cells) => $body,
            Filter::Medium($cells) => $body,
            Filter::Wide($cells) => $body,
        }
    };
}
pub(super) use with_cells;

impl Filter {
    /// A filter that bounds every key by `floor`.
    pub fn new(bytes: usize, floor: u64) -> Self {
        let mut filter = Self::Narrow(vec![0; (bytes / 2 / BLOCK).max(1) * BLOCK].into());
        filter.widen_for(floor);
        with_cells!(&mut filter, cells => cells.fill(Cell::narrow(floor)));
        filter
    }

    /// Makes cells wide enough for `floor` by joining neighbours, so that the size stays the same.
    pub fn widen_for(&mut self, floor: u64) {
        loop {
            *self = match self {
                Self::Narrow(cells) if floor > u16::MAX.into() => Self::Medium(widened(cells)),
                Self::Medium(cells) if floor > u32::MAX.into() => Self::Wide(widened(cells)),
                _ => return,
            }
        }
    }

    pub fn memory_bytes(&self) -> usize {
        with_cells!(self, cells => size_of_val(&cells[..]))
    }
}
