//! The `heyday` command: flags, configuration and output. The libraries do the work.

mod cli;
mod connect;
mod embeddings;
mod exact;
mod explore;
mod feeds;
mod files;
mod folder;
mod input;
mod memory;
mod messages;
mod output;
mod progress;
mod send;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::serve::Traffic;

fn main() -> ExitCode {
    match run() {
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

fn run() -> Result<()> {
    let (command, file) = Cli::read()?;
    // Written to memory first, because the completion generator panics on a closed pipe.
    let mut text = Vec::new();
    match command {
        Command::Top(flags) => return files::top(*flags).map_err(files::with_advice),
        Command::Rising(flags) => return files::rising(*flags).map_err(files::with_advice),
        Command::Explain(flags) => return files::explain(*flags),
        Command::Explore(flags) => return explore::explore(*flags),
        Command::Serve(flags) if flags.demo => return serve::demo(*flags),
        Command::Serve(flags) => return serve::run(*flags, &file, Traffic::Sent),
        Command::Worker(flags) => return serve::work(*flags, &file),
        Command::Api(flags) => return serve::api(*flags, &file),
        Command::Send(flags) => return send::run(*flags),
        Command::Recount(flags) => return exact::recount(*flags),
        Command::RecountJob => return exact::work(),
        Command::EmbedJob { model, idle } => return embeddings::embed_job(&model, idle),
        Command::Replay(flags) => return exact::replay(*flags, &file),
        Command::Backup { to, folder, .. } => return folder::back_up(&folder.data, &to),
        Command::Repair { apply, folder, .. } => return folder::repair(&folder.data, apply),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "heyday", &mut text)
        }
        Command::Man { command } => cli::write_man_page(command.as_deref(), &mut text)?,
    }
    Ok(io::stdout().write_all(&text)?)
}
