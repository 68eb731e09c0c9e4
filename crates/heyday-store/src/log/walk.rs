//! Reading the log in order, and telling a torn end from damage.

use std::ops::Range;

use super::{Found, Header, Segment, scan};
use crate::{Disk, Error, Record};

/// Positions that should hold frames, and do not.
pub(crate) struct Damage {
    pub span: Range<u64>,
    /// The segment that they start in, unless it is missing.
    pub segment: Option<Segment>,
}

impl Damage {
    pub fn error(&self, disk: &dyn Disk) -> Error {
        let Range { start, end } = self.span;
        let (file, cause) = match &self.segment {
            Some(segment) => {
                let (from, to) = (start - segment.start, end - segment.start);
                (segment.name(), format!("bytes {from} to {to} are not what was written"))
            }
            None => (format!("{start:020}-*.log"), format!("it is missing, and held {} bytes", end - start)),
        };
        Error::Damaged { file: disk.path(&file), cause }
    }
}

pub(crate) enum Step<'a> {
    Frame(&'a Segment, Header, &'a [u8]),
    Damage(Damage),
}

/// Where the log goes on.
pub(crate) struct End {
    pub position: u64,
    pub events: u64,
    pub segment: Option<Segment>,
}

/// Visits every segment from the one that holds position `from`. The log must reach position `through`;
/// after that, a bad frame with nothing behind it is a torn write that was never acknowledged.
pub(crate) fn walk(
    disk: &dyn Disk,
    from: u64,
    through: u64,
    mut visit: impl FnMut(Step<'_>) -> Result<(), Error>,
) -> Result<End, Error> {
    let mut segments = Segment::all(disk)?;
    segments.drain(..segments.partition_point(|segment| segment.start <= from).saturating_sub(1));
    let mut end =
        End { position: segments.first().map_or(0, |first| first.start.min(from)), events: 0, segment: None };
    let reach = |end: &mut End, position: u64| {
        let span = std::mem::replace(&mut end.position, position)..position;
        let segment = end.segment.clone().filter(|segment| span.start < segment.start + segment.len);
        Step::Damage(Damage { span, segment })
    };

    for (i, segment) in segments.iter().enumerate() {
        if end.position < segment.start {
            visit(reach(&mut end, segment.start))?;
        }
        let (name, next) = (segment.name(), segments.get(i + 1));
        let read = disk.open(&name).and_then(|mut file| {
            // A killed process may have left its last frame unsynced, and this one is about to rely on it.
            if next.is_none() {
                file.sync().and_then(|()| disk.sync())?;
            }
            file.read_all()
        });
        let mut bytes = read.map_err(disk.blame(&name))?;
        bytes.truncate(next.map_or(usize::MAX, |next| (next.start - segment.start) as usize));
        (end.position, end.segment) = (segment.start, Some(segment.clone()));
        for found in scan(&bytes, segment.start) {
            match found {
                Found::Frame(header, payload) => {
                    (end.position, end.events) = (header.end(), header.events_after());
                    visit(Step::Frame(segment, header, payload))?;
                }
                Found::Bad(_, Some(resumes)) => visit(reach(&mut end, resumes))?,
                Found::Bad(_, None) => {}
                Found::Newer(version) => {
                    return Err(Error::Newer { file: disk.path(&name), version: version.into() });
                }
            }
        }
    }
    if end.position < through {
        visit(reach(&mut end, through))?;
    }
    Ok(end)
}

/// Visits the records of the frames that start at these positions, as far as the log has them. It passes over
/// damage, and may run beside a writer.
pub(crate) fn each_record(
    disk: &dyn Disk,
    positions: Range<u64>,
    mut visit: impl FnMut(u64, Record) -> Result<(), Error>,
) -> Result<(), Error> {
    let is_wanted =
        |segment: &Segment| segment.start < positions.end && segment.start + segment.len > positions.start;
    for segment in
        Segment::all(disk)?.into_iter().filter(|segment| !positions.is_empty() && is_wanted(segment))
    {
        let name = segment.name();
        let bytes = disk.open(&name).and_then(|mut file| file.read_all()).map_err(disk.blame(&name))?;
        for found in scan(&bytes, segment.start) {
            if let Found::Frame(header, payload) = found
                && positions.contains(&header.position)
            {
                Record::read_all(payload)
                    .into_iter()
                    .flatten()
                    .try_for_each(|record| visit(header.position, record))?;
            }
        }
    }
    Ok(())
}
