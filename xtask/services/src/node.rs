//! One server's process, which outlives whoever started it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::Service;

const PATIENCE: Duration = Duration::from_secs(240);

pub struct Node {
    pub(crate) service: Service,
    pub(crate) number: u16,
    pub port: u16,
    pub(crate) command: fn(&Self) -> Result<Command>,
}

/// The fields of `/proc/PID/stat` after the name, unless the process has ended.
fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace().map(str::to_owned));
    (fields[0] != "Z").then_some(fields)
}

/// With this, a process id cannot be taken for a later one's.
fn identity(pid: u32) -> Option<String> {
    Some(format!("{pid} {}", stat(pid)?[19]))
}

/// In user and in kernel mode.
pub fn processor_seconds(pid: u32) -> Result<f64> {
    stat(pid).context("the process has ended")?[11..13]
        .iter()
        .map(|ticks| Ok(ticks.parse::<f64>()? / 100.0))
        .sum()
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid as i32).context("0 is no process")?, signal)?)
}

pub(crate) fn wait_for(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

impl Node {
    pub(crate) fn folder(&self) -> PathBuf {
        self.service.folder().join(self.number.to_string())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder().with_extension(extension)
    }

    /// All that it has printed.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.file("log"))?)
    }

    /// Only of a process that was started here, and still runs.
    pub fn pid(&self) -> Option<u32> {
        let noted = fs::read_to_string(self.file("pid")).ok()?;
        noted.split(' ').next()?.parse().ok().filter(|&pid| identity(pid).as_ref() == Some(&noted))
    }

    fn is_listening(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port)).is_ok()
    }

    pub(crate) fn launch(&self) -> Result<()> {
        ensure!(!self.is_listening(), "port {} is taken by something else", self.port);
        let (log, mut command) =
            (File::options().create(true).append(true).open(self.file("log"))?, (self.command)(self)?);
        command
            .current_dir(self.folder())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        let pid = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?.id();
        Ok(fs::write(self.file("pid"), identity(pid).unwrap_or_default())?)
    }

    pub(crate) fn wait_until_listening(&self) -> Result<()> {
        wait_for(self.service.name(), || {
            ensure!(
                self.pid().is_some(),
                "{} has ended; {} says why",
                self.service.name(),
                self.file("log").display()
            );
            Ok(self.is_listening())
        })
    }

    /// As in a crash.
    pub fn kill(&self) -> Result<()> {
        let Some(pid) = self.pid() else { return Ok(()) };
        // This takes PostgreSQL's children with it.
        signal(pid, if self.service == Service::Postgres { Signal::QUIT } else { Signal::KILL })?;
        wait_for("a server to end", || Ok(self.pid().is_none() && !self.is_listening()))
    }
}
