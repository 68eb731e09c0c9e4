//! From flags to the archive.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heyday_archive::{Archive, ArchiveConfig, ArchiveService, Period};
use heyday_client::http;
use heyday_core::{HOUR, round_down};
use heyday_db::{Clock, wall_clock};
use heyday_files::Source;
use heyday_input::{Spec, TimeFormat};
use heyday_server::{Counting, Stores};

use super::flags::{PeriodFlags, Recounter};
use super::{ArchiveFlag, ArchiveFlags};
use crate::memory;
use crate::serve::ConfigFile;

const LEAST_RECOUNT_BYTES: u64 = 512_000_000;
/// From the year 1 to the year 9999.
const ALL_HOURS: std::ops::Range<i64> = -17_259_888..70_389_000;

fn open(address: &str, makes_folder: bool) -> Result<Archive> {
    http::install_cryptography();
    Archive::open(address, makes_folder)
}

fn open_for_writing(address: &str) -> Result<Archive> {
    let archive = open(address, true)?;
    archive.probe()?;
    Ok(archive)
}

impl ArchiveFlag {
    pub(super) fn open(&self) -> Result<Archive> {
        open(self.archive.as_deref().context("name the archive with --archive")?, false)
    }
}

fn hour_of(flag: &str, text: &str, hours: i64) -> Result<i64> {
    let today = round_down(wall_clock(), 24 * HOUR);
    let format = TimeFormat::default();
    let time = match &*text.trim().to_ascii_lowercase() {
        "today" => Some(today),
        "yesterday" => Some(today - 24 * HOUR),
        date if date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit()) => {
            format.parse(&format!("{date}T00:00"))
        }
        _ => format.parse(text).or_else(|| format.parse(&format!("{text}:00"))),
    };
    let day = "a day in UTC, such as 2026-03-01";
    let example = if hours == 24 { day } else { "a day or a whole hour, such as 2026-03-01T14" };
    let time = time.filter(|time| time % (hours * HOUR) == 0);
    Ok(time.with_context(|| format!("{flag} {text}: write {example}"))? / HOUR)
}

impl PeriodFlags {
    /// By default, all time.
    pub(super) fn period(&self) -> Result<Period> {
        let read = |flag, text: &Option<String>, hours| {
            text.as_ref().map(|text| hour_of(flag, text, hours)).transpose()
        };
        let hours = match (read("--day", &self.day, 24)?, read("--hour", &self.hour, 1)?) {
            (Some(first), _) => first..first + 24,
            (_, Some(hour)) => hour..hour + 1,
            _ => {
                read("--since", &self.since, 1)?.unwrap_or(ALL_HOURS.start)
                    ..read("--until", &self.until, 1)?.unwrap_or(ALL_HOURS.end)
            }
        };
        ensure!(!hours.is_empty(), "--since must be before --until");
        Ok(Period(hours))
    }
}

/// A server's child, which gets its job on standard input.
pub fn work() -> Result<()> {
    #[cfg(unix)]
    let input = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
    #[cfg(windows)]
    let input = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
    http::install_cryptography();
    heyday_archive::run_child_job(input.into(), io::stdout().lock(), |memory_bytes, _server| {
        memory::limit_for_recount(memory_bytes);
        #[cfg(unix)]
        std::thread::spawn(move || {
            while std::os::unix::process::parent_id() == _server {
                std::thread::sleep(Duration::from_millis(100));
            }
            std::process::exit(1)
        });
    })
}

pub fn add_archive_service(flags: &ArchiveFlags, file: &ConfigFile, counting: &mut Counting) -> Result<()> {
    let Some(address) = &flags.archiving.place.archive else { return Ok(()) };
    ensure!(flags.recount_memory.as_u64() >= LEAST_RECOUNT_BYTES, "--recount-memory must be at least 512MB");
    let retention_micros = flags.archive_retention;
    ensure!(retention_micros.is_none_or(|it| it >= 48 * HOUR), "--archive-retention must be at least 2d");
    ensure!(
        retention_micros.is_none() || counting.settings.clock == Clock::Wall,
        "--archive-retention needs the wall clock, since one event can move the event clock on by years"
    );
    let by_users = file.streams.iter().filter(|(_, stream)| stream.once_per_user);
    let config = ArchiveConfig {
        archive_every: Duration::from_micros(flags.archiving.archive_every as u64),
        retention_micros,
        delay: Duration::from_micros(flags.recount_delay as u64),
        ban_reach_micros: flags.ban_reach,
        recounts: flags.recount_by == Recounter::Server,
        once_per_user: by_users.map(|(name, _)| name.clone()).collect(),
        memory_bytes: counting.settings.memory_bytes,
        recount_bytes: flags.recount_memory.as_u64().min(1 << 40) as usize,
        data: counting.data.clone(),
        feeds: counting.topics().cloned().collect(),
    };
    let service = Arc::new(ArchiveService::new(open_for_writing(address)?, config));
    counting.tasks.push(service.clone());
    counting.archive = Some(service.clone());
    counting.metrics.push(Box::new(move |registry| service.register(registry)));
    Ok(())
}

pub fn add_tables(flag: &ArchiveFlag, stores: &mut Stores) -> Result<()> {
    if let Some(address) = &flag.archive {
        stores.exact = Some(Arc::new(open(address, true)?));
    }
    Ok(())
}

#[cfg_attr(not(feature = "connect"), expect(dead_code))]
pub fn for_workers(flag: &ArchiveFlag) -> Result<Option<Arc<dyn heyday_db::Archive>>> {
    flag.archive.as_ref().map(|address| Ok(Arc::new(open_for_writing(address)?) as _)).transpose()
}

/// A pipe is first copied to a temporary file, since Parquet is read from its end.
pub fn read_parquet(
    source: &Source,
    mut raw: Box<dyn Read + Send>,
    spec: &Spec,
) -> Result<Box<dyn Read + Send>> {
    let file = match source.regular_file() {
        Some(path) => File::open(path)?,
        None => {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut raw, &mut copy).and_then(|_| copy.rewind())?;
            copy
        }
    };
    let optional = spec.minds_visibility().then_some(heyday_input::VISIBILITY);
    heyday_archive::parquet_lines(file, &Vec::from_iter(spec.field_names()), optional, source.progress())
}
