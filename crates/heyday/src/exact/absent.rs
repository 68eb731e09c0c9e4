//! A plain build refuses what it cannot do.

use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use heyday_db::Archive;
use heyday_files::Source;
use heyday_input::Spec;
use heyday_server::{Counting, Stores};

use super::{ArchiveFlag, ArchiveFlags, RecountFlags, ReplayFlags};
use crate::connect::absent;
use crate::serve::ConfigFile;

fn refuse(flag: &ArchiveFlag) -> Result<()> {
    flag.archive.as_ref().map_or(Ok(()), |_| Err(absent("--archive")))
}

pub fn recount(_: RecountFlags) -> Result<()> {
    Err(absent("heyday recount"))
}

pub fn replay(_: ReplayFlags, _: &ConfigFile) -> Result<()> {
    Err(absent("heyday replay"))
}

pub fn work() -> Result<()> {
    Err(absent("heyday recount"))
}

pub fn add_archive_service(flags: &ArchiveFlags, _: &ConfigFile, _: &mut Counting) -> Result<()> {
    refuse(&flags.archiving.place)
}

pub fn add_tables(flag: &ArchiveFlag, _: &mut Stores) -> Result<()> {
    refuse(flag)
}

#[cfg_attr(not(feature = "connect"), expect(dead_code))]
pub fn for_workers(flag: &ArchiveFlag) -> Result<Option<Arc<dyn Archive>>> {
    refuse(flag).map(|()| None)
}

pub fn read_parquet(_: &Source, _: Box<dyn Read + Send>, _: &Spec) -> Result<Box<dyn Read + Send>> {
    Err(absent("--format parquet"))
}
