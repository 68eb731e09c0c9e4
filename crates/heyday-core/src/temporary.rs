//! The encoding of what a run over files keeps in its temporary file. It is postcard's. Only the process that wrote
//! such a file can read it, so the encoding has no version and may change freely.

use serde::{Deserialize, Serialize};

use crate::Error;

#[inline]
pub fn append(value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("plain data can always be encoded into memory")
}

/// The value at the front, and the bytes that follow it.
#[inline]
pub fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), Error> {
    postcard::take_from_bytes(bytes).map_err(|_| Error::Damaged)
}
