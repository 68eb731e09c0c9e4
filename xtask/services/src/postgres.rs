//! One server, which trusts whoever is on this machine.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::Service::Postgres;
use crate::node::wait_for;
use crate::{Node, install, output_of};

/// A database's name may follow, after a slash.
pub const URL: &str = "postgres://heyday@127.0.0.1:15432";

fn program(name: &str) -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    let with_server =
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    Some(with_server.max()?.join(name))
}

pub(crate) fn install() -> Result<()> {
    program("initdb").map_or_else(|| install::debian("initdb", "postgresql"), |_| Ok(()))
}

/// It refuses to run as root.
fn user() -> Result<Option<u32>> {
    let look_up = || Ok(output_of(Command::new("id").args(["-u", "postgres"]))?.trim().parse()?);
    rustix::process::getuid().is_root().then(look_up).transpose()
}

fn command(name: &str) -> Result<Command> {
    let mut command = Command::new(program(name).context("PostgreSQL is not installed")?);
    user()?.map(|user| command.uid(user));
    command.args(["-D", "."]);
    Ok(command)
}

pub(crate) fn nodes() -> Vec<Node> {
    let command = |node: &Node| {
        let mut command = command("postgres")?;
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &node.port.to_string()]);
        Ok(command)
    };
    vec![Node { service: Postgres, number: 0, port: 15_432, command }]
}

pub(crate) fn set_up() -> Result<()> {
    let folder = nodes()[0].folder();
    std::os::unix::fs::chown(&folder, user()?, None)?;
    let options = ["--username=heyday", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
    output_of(command("initdb")?.args(options).current_dir(folder)).map(drop)
}

/// Gives a line for each row, with `|` between its values.
pub fn ask(database: &str, statement: &str) -> Result<String> {
    let mut psql = Command::new(program("psql").context("PostgreSQL is not installed")?);
    Ok(output_of(psql.args([&format!("{URL}/{database}"), "-XAtqc", statement]).env("PGTZ", "UTC"))?
        .trim()
        .into())
}

pub(crate) fn wait_until_ready() -> Result<()> {
    wait_for("PostgreSQL", || Ok(ask("postgres", "SELECT").is_ok()))
}
