//! The `heyday` command: flags, threads, files and output around the engine.

mod cli;
mod memory;
mod output;
mod source;
mod spill;
mod tail;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(command: Command) -> Result<()> {
    // Written to memory first, because the completion generator panics on a closed pipe.
    let mut text = Vec::new();
    match command {
        Command::Top(flags) => return top::run(*flags),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "heyday", &mut text)
        }
        Command::Man { command } => cli::write_man_page(command.as_deref(), &mut text)?,
    }
    Ok(io::stdout().write_all(&text)?)
}
