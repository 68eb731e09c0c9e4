//! Having a job done by a process of its own.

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

/// Its summaries are added first.
pub(super) struct ChildRun<'a> {
    service: &'a ArchiveService,
    scratch: PathBuf,
    input: File,
}

impl<'a> ChildRun<'a> {
    pub fn new(service: &'a ArchiveService) -> Result<Self> {
        let scratch = service.config.data.join("scratch");
        // A child that was killed may have left files.
        std::fs::remove_dir_all(&scratch).ok();
        let input = std::fs::create_dir_all(&scratch).and_then(|()| tempfile::tempfile_in(&scratch));
        Ok(Self { service, input: input.with_context(|| scratch.display().to_string())?, scratch })
    }

    pub fn writer(&self) -> Result<Writer<File>> {
        Writer::new(self.input.try_clone()?)
    }

    pub fn run<T: DeserializeOwned>(
        self,
        writer: Writer<File>,
        task: ChildTask,
        is_over: &AtomicBool,
    ) -> Result<(T, impl Iterator<Item = Result<ScopeSummary>> + use<T>)> {
        let archive = self.service.archive.objects.address.clone();
        let memory_bytes = self.service.config.recount_bytes;
        let output = tempfile::tempfile_in(&self.scratch)?;
        let mut messages = tempfile::tempfile_in(&self.scratch)?;
        writer.finish(&ChildJob {
            server: std::process::id(),
            archive,
            memory_bytes,
            scratch: self.scratch,
            task,
        })?;
        let mut command = own_program()?;
        command
            .arg("recount-job")
            .stdin(self.input)
            .stdout(output.try_clone()?)
            .stderr(messages.try_clone()?);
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
        let child = ChildRun::new(self)?;
        let writer = child.writer()?;
        Ok(child.run(writer, task, is_over)?.0)
    }
}
