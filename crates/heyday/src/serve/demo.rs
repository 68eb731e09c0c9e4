//! `heyday serve --demo`: a server in a temporary folder, which is sent generated traffic over HTTP.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use heyday_client::demo;
use heyday_db::Clock;

use super::{ConfigFile, ServeFlags, Traffic};

/// Whatever is configured, it reaches no feed, data folder, archive, broker, store or webhook.
pub fn demo(mut flags: ServeFlags) -> Result<()> {
    let folder =
        tempfile::TempDir::with_prefix("heyday-demo-").context("the demo needs a temporary folder")?;
    flags.folder.data = folder.path().into();
    flags.from.clear();
    flags.stream = None;
    flags.kafka = Default::default();
    flags.stores = Default::default();
    flags.archive.archiving.place.archive = None;
    flags.archive.archive_retention = None;
    flags.process.places = None;
    flags.max_body = None;
    flags.events.clock = Clock::Wall;
    flags.storage.log_size = ByteSize::mb(400);
    flags.storage.history_size = ByteSize::mb(400);
    let token = flags.http.write_token.clone().unwrap_or_default();
    let send_traffic =
        move |address, is_over: &AtomicBool| demo::send_traffic(address, token.trim(), is_over);
    super::run(flags, &ConfigFile::parse(demo::SERVER_CONFIG)?, Traffic::Demo(Box::new(send_traffic)))
}
