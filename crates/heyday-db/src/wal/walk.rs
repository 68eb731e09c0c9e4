//! Reading the log in order, and telling a torn end from damage.

use std::ops::Range;

use super::{Found, Header, WalFile, scan};
use crate::{Disk, Error, LoggedBatch, Record, Result};

/// Positions that should hold frames, and do not.
pub(crate) struct Damage {
    pub span: Range<u64>,
    /// The log file that they start in, unless it is missing.
    pub wal_file: Option<WalFile>,
}

impl Damage {
    pub fn error(&self, disk: &dyn Disk) -> Error {
        let Range { start, end } = self.span;
        let (file, cause) = match &self.wal_file {
            Some(wal_file) => {
                let (from, to) = (start - wal_file.start, end - wal_file.start);
                (wal_file.name(), format!("bytes {from} to {to} are not what was written"))
            }
            None => (format!("{start:020}-*.log"), format!("it is missing, and held {} bytes", end - start)),
        };
        Error::Damaged { file: disk.path(&file), cause }
    }
}

pub(crate) enum Visited<'a> {
    Frame(&'a WalFile, Header, &'a [u8]),
    Damage(Damage),
}

/// Where the log goes on.
pub(crate) struct End {
    pub position: u64,
    pub events: u64,
    pub wal_file: Option<WalFile>,
}

/// Visits every log file from the one that holds position `from`. The log must reach position `through`;
/// after that, a bad frame with nothing behind it is a torn write that was never acknowledged.
pub(crate) fn walk(
    disk: &dyn Disk,
    from: u64,
    through: u64,
    mut visit: impl FnMut(Visited<'_>) -> Result<()>,
) -> Result<End> {
    let mut wal_files = WalFile::all(disk)?;
    wal_files.drain(..wal_files.partition_point(|wal_file| wal_file.start <= from).saturating_sub(1));
    let position = wal_files.first().map_or(0, |first| first.start.min(from));
    let mut end = End { position, events: 0, wal_file: None };
    let reach = |end: &mut End, position: u64| {
        let span = std::mem::replace(&mut end.position, position)..position;
        let wal_file = end.wal_file.clone().filter(|wal_file| span.start < wal_file.start + wal_file.len);
        Visited::Damage(Damage { span, wal_file })
    };

    for (i, wal_file) in wal_files.iter().enumerate() {
        if end.position < wal_file.start {
            visit(reach(&mut end, wal_file.start))?;
        }
        let name = wal_file.name();
        let next = wal_files.get(i + 1);
        let read = disk.open(&name).and_then(|mut file| {
            // A killed process may have left its last frame unsynced, and this one is about to rely on it.
            if next.is_none() {
                file.sync().and_then(|()| disk.sync())?;
            }
            file.read_all()
        });
        let mut bytes = read.map_err(disk.blame(&name))?;
        bytes.truncate(next.map_or(usize::MAX, |next| (next.start - wal_file.start) as usize));
        end.position = wal_file.start;
        end.wal_file = Some(wal_file.clone());
        for found in scan(&bytes, wal_file.start) {
            match found {
                Found::Frame(header, payload) => {
                    end.position = header.end();
                    end.events = header.events_after();
                    visit(Visited::Frame(wal_file, header, payload))?;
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
    mut visit: impl FnMut(u64, Record) -> Result<()>,
) -> Result<()> {
    let is_wanted = |it: &WalFile| {
        !positions.is_empty() && it.start < positions.end && it.start + it.len > positions.start
    };
    for wal_file in WalFile::all(disk)?.into_iter().filter(is_wanted) {
        let name = wal_file.name();
        let bytes = disk.open(&name).and_then(|mut file| file.read_all()).map_err(disk.blame(&name))?;
        for found in scan(&bytes, wal_file.start) {
            if let Found::Frame(header, payload) = found
                && positions.contains(&header.position)
            {
                for record in Record::read_all(payload).unwrap_or_default() {
                    visit(header.position, record)?;
                }
            }
        }
    }
    Ok(())
}

/// The same for the batches alone.
pub(crate) fn each_batch(
    disk: &dyn Disk,
    positions: Range<u64>,
    mut visit: impl FnMut(u64, LoggedBatch) -> Result<()>,
) -> Result<()> {
    each_record(disk, positions, |position, record| match record {
        Record::Batch(batch) => visit(position, batch),
        _ => Ok(()),
    })
}
