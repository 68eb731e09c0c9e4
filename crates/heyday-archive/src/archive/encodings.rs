//! Two of Parquet's encodings, delta packing and the hybrid of runs and packed bits, written a whole column
//! at a time.

use heyday_core::wire::Put;

const BLOCK: usize = 128;

fn width_of(most: u64) -> u32 {
    u64::BITS - most.leading_zeros()
}

/// Lowest bits first, in whole groups of `group` values.
#[inline]
fn put_bits(out: &mut Vec<u8>, values: impl ExactSizeIterator<Item = u64>, width: u32, group: usize) {
    let end = out.len() + values.len().next_multiple_of(group) * width as usize / 8;
    let mut bits = 0u64;
    let mut held = 0;
    for value in values {
        bits |= value << held;
        held += width;
        if held >= 64 {
            out.extend(bits.to_le_bytes());
            held -= 64;
            bits = value.unbounded_shr(width - held);
        }
    }
    out.extend(bits.to_le_bytes());
    out.resize(end, 0);
}

/// `DELTA_BINARY_PACKED`, with one width for the four parts of a block.
pub(super) fn put_deltas(out: &mut Vec<u8>, values: &[i64]) {
    for number in [BLOCK, 4, values.len()] {
        out.number(number as u64);
    }
    out.signed(values.first().copied().unwrap_or(0));
    for start in (1..values.len()).step_by(BLOCK) {
        let before = &values[start - 1..];
        let block = &values[start..values.len().min(start + BLOCK)];
        let steps = || block.iter().zip(before).map(|(value, before)| value.wrapping_sub(*before));
        if *block == before[..block.len()] {
            out.extend([0; 5]);
            continue;
        }
        let least = steps().min().unwrap_or(0);
        let rests = || steps().map(|step| step.wrapping_sub(least) as u64);
        let width = width_of(rests().fold(0, |all, rest| all | rest));
        out.signed(least);
        out.extend([width as u8; 4]);
        put_bits(out, rests(), width, BLOCK / 4);
    }
}

/// The hybrid of runs and packed bits, for values up to `most`. Returns their width.
pub(super) fn put_small(out: &mut Vec<u8>, values: &[u32], most: u32) -> u8 {
    let width = width_of(most.into()).max(1);
    match values.first() {
        None => {}
        Some(&first) if values.iter().fold(0, |any, value| any | (value ^ first)) == 0 => {
            put_run(out, values.len(), first, width)
        }
        Some(_) => {
            out.number((values.len().div_ceil(8) as u64) << 1 | 1);
            put_bits(out, values.iter().map(|&value| value.into()), width, 8);
        }
    }
    width as u8
}

pub(super) fn put_run(out: &mut Vec<u8>, len: usize, value: u32, width: u32) {
    out.number((len as u64) << 1);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}
