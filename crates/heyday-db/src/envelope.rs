//! The envelope of a checkpoint, of the samples' file and of a partial aggregate: three letters, a version, the body,
//! and a CRC of all that.

/// Ends some bytes with their CRC.
pub(crate) fn close(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The version and the body, unless the bytes are damaged.
pub(crate) fn open<'a>(bytes: &'a [u8], magic: &[u8; 3]) -> Option<(u8, &'a [u8])> {
    let (covered, crc) = bytes.split_last_chunk()?;
    let (&version, body) = covered.strip_prefix(magic)?.split_first()?;
    (crc32fast::hash(covered) == u32::from_le_bytes(*crc)).then_some((version, body))
}
