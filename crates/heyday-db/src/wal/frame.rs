//! The frames that a log file is made of. Each is one write and one fsync, so only the last can be torn.

pub(crate) const HEADER_BYTES: usize = 48;
const VERSION: u8 = 2;
const RECORDS: &[u8; 3] = b"HDL";
/// Written by a repair over frames that were lost.
const GAP: &[u8; 3] = b"HDG";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub is_gap: bool,
    /// Where the frame starts, counted from the first byte that was ever logged.
    pub position: u64,
    /// With the header.
    pub len: u64,
    pub time: i64,
    /// With these, a repair can say how many events lay between two frames.
    pub events_before: u64,
    pub events: u32,
    pub payload_crc: u32,
}

impl Header {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [&if self.is_gap { GAP } else { RECORDS }[..], &[VERSION]].concat();
        for word in [self.position, self.len, self.time as u64, self.events_before] {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend([self.events, self.payload_crc].into_iter().flat_map(u32::to_le_bytes));
        crate::envelope::close(bytes)
    }

    /// The header at the front of `bytes` and its version, if it is whole and belongs at this position.
    pub(super) fn read(bytes: &[u8], position: u64) -> Option<(Self, u8)> {
        let (fields, crc) = bytes.first_chunk::<HEADER_BYTES>()?.split_last_chunk()?;
        let (&[a, b, c, version], rest) = fields.split_first_chunk()?;
        let &[at, len, time, events_before, last] = rest.as_chunks().0 else { return None };
        let [at, len, time, events_before, last] =
            [at, len, time, events_before, last].map(u64::from_le_bytes);
        let is_sound = [RECORDS, GAP].contains(&&[a, b, c])
            && at == position
            && (HEADER_BYTES as u64..1 << 60).contains(&len)
            && crc32fast::hash(fields) == u32::from_le_bytes(*crc);
        let is_gap = &[a, b, c] == GAP;
        let time = time as i64;
        let events = last as u32;
        let payload_crc = (last >> 32) as u32;
        is_sound
            .then_some((Self { is_gap, position, len, time, events_before, events, payload_crc }, version))
    }

    pub(crate) fn end(self) -> u64 {
        self.position + self.len
    }

    pub(crate) fn events_after(self) -> u64 {
        self.events_before.saturating_add(self.events.into())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Found<'a> {
    /// A gap has no payload.
    Frame(Header, &'a [u8]),
    /// No frame from the first position, up to the second if anything was written after them.
    Bad(u64, Option<u64>),
    Newer(u8),
}

/// Everything in the bytes of the log file that starts at position `start`.
pub fn scan(bytes: &[u8], start: u64) -> impl Iterator<Item = Found<'_>> {
    let end = start + bytes.len() as u64;
    let from = move |position: u64| &bytes[(position - start) as usize..];
    let mut next = start;
    std::iter::from_fn(move || {
        let at = Some(std::mem::replace(&mut next, end)).filter(|&at| at < end)?;
        let Some((header, version)) = Header::read(from(at), at) else {
            let mut starts = memchr::memmem::find_iter(from(at), b"HD").map(|offset| at + offset as u64);
            let resumes = starts.find(|&position| Header::read(from(position), position).is_some());
            next = resumes.unwrap_or(end);
            return Some(Found::Bad(at, resumes));
        };
        next = header.end();
        Some(match from(at).get(HEADER_BYTES..usize::try_from(header.len).unwrap_or(usize::MAX)) {
            _ if !(1..=VERSION).contains(&version) => Found::Newer(version),
            _ if header.is_gap => Found::Frame(header, &[]),
            Some(payload) if crc32fast::hash(payload) == header.payload_crc => Found::Frame(header, payload),
            _ => Found::Bad(at, (next < end).then_some(next)),
        })
    })
}
