//! What a command that keeps running writes to standard error.

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::one_of;

const LEVELS: &[(&str, tracing::Level)] = &[
    ("error", tracing::Level::ERROR),
    ("warn", tracing::Level::WARN),
    ("info", tracing::Level::INFO),
    ("debug", tracing::Level::DEBUG),
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum MessageFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct MessageFlags {
    /// How to write messages to standard error [default: text on a terminal, json otherwise]
    #[arg(long, env = "HEYDAY_MESSAGE_FORMAT", value_name = "FORMAT")]
    message_format: Option<MessageFormat>,

    /// The least that a message must matter
    #[arg(long, env = "HEYDAY_MESSAGE_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = one_of(LEVELS))]
    message_level: tracing::Level,
}

pub fn start(flags: &MessageFlags) {
    let messages = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(flags.message_level);
    let messages = messages.with_target(false).log_internal_errors(false);
    // It tells of every retry, and the archiver of the outcome.
    let filter =
        Targets::new().with_default(flags.message_level).with_target("object_store", tracing::Level::WARN);
    if flags.message_format.map_or(io::stderr().is_terminal(), |format| format == MessageFormat::Text) {
        messages.finish().with(filter).init();
    } else {
        messages.json().flatten_event(true).finish().with(filter).init();
    }
}
