//! Runs a job in a child process. The job and its result pass through temporary files, and the child is killed if the
//! server stops.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use heyday_db::{own_program, rest};
use serde::de::DeserializeOwned;

use super::ArchiveService;
use crate::job::{self, ChildJob, ChildTask, ScopeSummary, Writer};

/// The job's summaries are added to `writer` first.
pub(super) struct ChildRun<'a> {
    service: &'a ArchiveService,
    scratch: PathBuf,
    input: File,
    pub writer: Writer<File>,
}

impl<'a> ChildRun<'a> {
    pub fn new(service: &'a ArchiveService) -> Result<Self> {
        let scratch = service.config.data.join("scratch");
        // A child that was killed may have left files.
        std::fs::remove_dir_all(&scratch).ok();
        let input = std::fs::create_dir_all(&scratch).and_then(|()| tempfile::tempfile_in(&scratch));
        let input = input.with_context(|| scratch.display().to_string())?;
        Ok(Self { service, scratch, writer: Writer::new(input.try_clone()?)?, input })
    }

    pub fn run<T: DeserializeOwned>(
        self,
        task: ChildTask,
        is_over: &AtomicBool,
    ) -> Result<(T, impl Iterator<Item = Result<ScopeSummary>> + use<T>)> {
        let archive = self.service.archive.objects.address.clone();
        let memory_bytes = self.service.config.recount_bytes;
        let output = tempfile::tempfile_in(&self.scratch)?;
        let mut messages = tempfile::tempfile_in(&self.scratch)?;
        let server = std::process::id();
        self.writer.finish(&ChildJob { server, archive, memory_bytes, scratch: self.scratch, task })?;
        let mut command = own_program()?;
        command.arg("recount-job");
        command.stdin(self.input).stdout(output.try_clone()?).stderr(messages.try_clone()?);
        let mut child = command.spawn().context("cannot start a child process")?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if !rest(Duration::from_millis(1), is_over) {
                child.kill()?;
            }
        };
        if !status.success() {
            let mut said = String::new();
            messages.rewind().and_then(|()| messages.take(4_096).read_to_string(&mut said)).ok();
            bail!("{} ({status})", said.trim().trim_start_matches("heyday: "));
        }
        job::read(output)
    }
}

impl ArchiveService {
    /// For a task without summaries.
    pub(super) fn delegate<T: DeserializeOwned>(&self, task: ChildTask, is_over: &AtomicBool) -> Result<T> {
        Ok(ChildRun::new(self)?.run(task, is_over)?.0)
    }
}
