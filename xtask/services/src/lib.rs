//! Real servers on loopback, for tests and benchmarks. Linux only; what is missing comes from Debian, Maven Central,
//! PyPI and conda-forge.
//!
//! Programs are kept in `target/services`. Data is in the temporary folder, which PostgreSQL's user can reach.
#![cfg(unix)]

pub mod cassandra;
pub mod certificate;
pub mod duckdb;
pub mod flink;
mod install;
pub mod kafka;
mod node;
pub mod postgres;
pub mod redis;
pub mod s3;
pub mod spark;
pub mod stand_in;
pub mod tools;
pub mod webhooks;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::node::{Node, processor_seconds, signal};
pub use rustix::process::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Kafka,
    Flink,
    Redis,
    Postgres,
    Cassandra,
    S3,
    Spark,
    DuckDb,
    Tools,
}

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("it is two folders deep")
}

/// Runs a command to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let [said, complained] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{said}{complained}");
    Ok(said)
}

impl Service {
    pub const ALL: [Self; 9] = [
        Self::Kafka,
        Self::Flink,
        Self::Redis,
        Self::Postgres,
        Self::Cassandra,
        Self::S3,
        Self::Spark,
        Self::DuckDb,
        Self::Tools,
    ];

    pub fn name(self) -> &'static str {
        ["kafka", "flink", "redis", "postgres", "cassandra", "s3", "spark", "duckdb", "tools"][self as usize]
    }

    pub fn address(self) -> &'static str {
        [
            kafka::BROKERS,
            flink::URL,
            redis::URL,
            postgres::URL,
            cassandra::ADDRESS,
            s3::URL,
            spark::URL,
            "hand",
            "hand",
        ][self as usize]
    }

    fn programs(self) -> PathBuf {
        project().join("target/services").join(self.name())
    }

    pub fn folder(self) -> PathBuf {
        std::env::temp_dir().join(format!("heyday-{}-{}", self.name(), rustix::process::getuid().as_raw()))
    }

    pub fn nodes(self) -> Vec<Node> {
        [
            kafka::nodes,
            flink::nodes,
            redis::nodes,
            postgres::nodes,
            cassandra::nodes,
            s3::nodes,
            spark::nodes,
            Vec::new,
            Vec::new,
        ][self as usize]()
    }

    pub fn install(self) -> Result<()> {
        match self {
            Self::Kafka => kafka::install(),
            Self::Flink => flink::install(),
            Self::Redis => redis::install(),
            Self::Postgres => postgres::install(),
            Self::Cassandra => cassandra::install(),
            Self::S3 => s3::install(),
            Self::Spark => spark::install(),
            Self::DuckDb => duckdb::install(),
            Self::Tools => tools::install().and_then(|()| webhooks::install()),
        }
    }

    /// Starts whichever of its nodes are not running, and waits until they answer.
    pub fn start(self) -> Result<()> {
        let (set_up, is_set_up) = (self.folder().join("set-up"), self.folder().join("set-up").exists());
        if !is_set_up {
            self.stop()?;
            self.install()?;
            std::fs::create_dir_all(self.folder())?;
            self.nodes().iter().try_for_each(|node| std::fs::create_dir_all(node.folder()))?;
            match self {
                Self::Kafka => kafka::set_up()?,
                Self::Flink => flink::set_up()?,
                Self::Redis => certificate::make(self)?,
                Self::Postgres => postgres::set_up()?,
                Self::Cassandra => cassandra::set_up()?,
                _ => {}
            }
        }
        let stopped = Vec::from_iter(self.nodes().into_iter().filter(|node| node.pid().is_none()));
        stopped.iter().try_for_each(Node::launch)?;
        stopped.iter().try_for_each(Node::wait_until_listening)?;
        match self {
            _ if stopped.is_empty() => {}
            Self::Redis => redis::join()?,
            Self::Postgres => postgres::wait_until_ready()?,
            Self::S3 => s3::wait_until_ready()?,
            Self::Spark => spark::wait_until_ready()?,
            _ => {}
        }
        Ok(std::fs::write(set_up, "")?)
    }

    /// For a test: it must have been started, but another test may have left a node down.
    pub fn need(self) -> Result<()> {
        ensure!(
            self.folder().join("set-up").exists(),
            "run `cargo xtask services start {}` first",
            self.name()
        );
        self.start()
    }

    /// Also deletes its data.
    pub fn stop(self) -> Result<()> {
        self.nodes().iter().try_for_each(Node::kill)?;
        if self.folder().exists() {
            std::fs::remove_dir_all(self.folder())?;
        }
        Ok(())
    }
}
