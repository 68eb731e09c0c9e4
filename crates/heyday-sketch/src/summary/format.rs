//! A summary as bytes.

use super::{Entry, Summary};
use crate::Error;

const MAGIC: &[u8; 3] = b"HDS";
const VERSION: u8 = 1;
const CUT_SHORT: Error = Error::Malformed("it is cut short");

impl Summary {
    /// The summary as bytes that every later release can read. Equal summaries give equal bytes.
    ///
    /// A number is an unsigned LEB128 in its shortest form. Version 1 is:
    ///
    /// | Field | Form |
    /// |---|---|
    /// | Magic and version | `HDS`, then the byte 1 |
    /// | Total, floor, number of entries | Three numbers |
    /// | Each entry, by rising key bytes | The key's length, the key, `lower`, `upper - lower` |
    /// | Checksum | The CRC-32 (IEEE) of all the above, in four bytes, little-endian |
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.packed.len() + 40);
        bytes.extend_from_slice(MAGIC);
        bytes.push(VERSION);
        for number in [self.total, self.floor, self.len() as u64] {
            put_number(&mut bytes, number);
        }
        bytes.extend_from_slice(&self.packed);
        bytes.extend_from_slice(&crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Everything is checked before anything is allocated.
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`] or [`Error::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let rest = bytes.strip_prefix(MAGIC).ok_or(Error::Malformed("it does not start with HDS"))?;
        let (&version, rest) = rest.split_first().ok_or(CUT_SHORT)?;
        if version != VERSION {
            return Err(Error::UnknownVersion(version));
        }
        let (mut packed, checksum) = rest.split_last_chunk().ok_or(CUT_SHORT)?;
        if crc32fast::hash(&bytes[..bytes.len() - 4]) != u32::from_le_bytes(*checksum) {
            return Err(Error::Malformed("its checksum is wrong"));
        }
        let (total, floor, len) =
            (take_number(&mut packed)?, take_number(&mut packed)?, take_number(&mut packed)?);

        let mut rest = packed;
        validate(total, floor, (0..len).map(|_| unpack(&mut rest)))?;
        if !rest.is_empty() {
            return Err(Error::Malformed("bytes follow its last entry"));
        }

        let (mut rest, mut offsets) = (packed, Vec::with_capacity(len as usize));
        while !rest.is_empty() {
            offsets.push(packed.len() - rest.len());
            unpack(&mut rest)?;
        }
        Ok(Self { total, floor, packed: packed.to_vec(), offsets })
    }
}

/// Checks what `get` and `add` rely on: keys rise, and no bound exceeds the total.
pub(super) fn validate<'a>(
    total: u64,
    floor: u64,
    entries: impl Iterator<Item = Result<Entry<'a>, Error>>,
) -> Result<(), Error> {
    const ABOVE_TOTAL: Error = Error::Malformed("its counts exceed its total");
    let (mut previous, mut unclaimed) = (None, total);
    for entry in entries {
        let entry = entry?;
        if previous.replace(entry.key) >= Some(entry.key) {
            return Err(Error::Malformed("a key is repeated or out of order"));
        }
        unclaimed = unclaimed.checked_sub(entry.lower).filter(|_| entry.upper <= total).ok_or(ABOVE_TOTAL)?;
    }
    if floor > total { Err(ABOVE_TOTAL) } else { Ok(()) }
}

fn numbers(entry: Entry<'_>) -> [u64; 3] {
    [entry.key.len() as u64, entry.lower, entry.upper - entry.lower]
}

#[inline]
pub(super) fn packed_len(entry: Entry<'_>) -> usize {
    entry.key.len() + numbers(entry).iter().map(|number| (number | 1).ilog2() as usize / 7 + 1).sum::<usize>()
}

#[inline]
pub(super) fn pack(bytes: &mut Vec<u8>, entry: Entry<'_>) {
    let [key_len, lower, uncertainty] = numbers(entry);
    put_number(bytes, key_len);
    bytes.extend_from_slice(entry.key);
    put_number(bytes, lower);
    put_number(bytes, uncertainty);
}

#[inline(always)]
pub(super) fn unpack<'a>(bytes: &mut &'a [u8]) -> Result<Entry<'a>, Error> {
    let key_len = usize::try_from(take_number(bytes)?).map_err(|_| CUT_SHORT)?;
    let key = bytes.split_off(..key_len).ok_or(CUT_SHORT)?;
    let lower = take_number(bytes)?;
    let upper = lower.checked_add(take_number(bytes)?).ok_or(Error::Malformed("a bound is too large"))?;
    Ok(Entry { key, lower, upper })
}

#[inline]
fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Result<u64, Error> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(CUT_SHORT)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            if (byte == 0 && shift > 0) || (byte > 1 && shift == 63) {
                break;
            }
            return Ok(number);
        }
    }
    Err(Error::Malformed("a number is too large or not in its shortest form"))
}
