//! DuckDB, the outside reference for exact counts. It has no server.

use std::process::Command;

use anyhow::Result;

use crate::Service::DuckDb;
use crate::{install, output_of};

pub(crate) fn install() -> Result<()> {
    install::pip(DuckDb, &["duckdb"])
}

/// It runs some statements, and prints the last one's rows with tabs between their values.
pub fn command(statements: &str) -> Command {
    let program = "import duckdb, sys
for row in duckdb.connect(config={'autoinstall_known_extensions': False}).execute(sys.argv[1]).fetchall():
    print(*row, sep='\\t')";
    let mut command = Command::new("python3");
    command.args(["-c", program, statements]).env("PYTHONPATH", DuckDb.programs());
    command
}

pub fn query(statements: &str) -> Result<String> {
    output_of(&mut command(statements))
}
