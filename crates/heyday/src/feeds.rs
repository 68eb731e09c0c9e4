//! `--from`, which `heyday serve` and `heyday send` share.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use heyday_feeds::{MASTODON_TOKEN, Settings, Source};
use heyday_server::check_stream_name;

#[derive(Args, Default)]
pub struct ContactFlag {
    /// An e-mail address or a URL at which a feed's service can reach you, as Wikimedia asks
    #[arg(long, env = "HEYDAY_CONTACT", value_name = "TEXT", help_heading = "Live feeds")]
    contact: Option<String>,
}

/// Each source is read into the stream of its service's name, unless there is only one and `stream` names another.
pub fn settings(sources: &[String], stream: Option<&str>, flag: &ContactFlag) -> Result<Vec<Settings>> {
    let sources = Vec::from_iter(sources.iter().filter(|text| *text != "none"));
    ensure!(stream.is_none() || sources.len() == 1, "--stream goes with one --from");
    let token = std::env::var(MASTODON_TOKEN).ok();
    let mut all = Vec::<Settings>::new();
    for text in sources {
        let source: Source = text.parse().map_err(|cause| anyhow!("--from: {cause}"))?;
        let stream = stream.unwrap_or(source.service.name());
        check_stream_name(stream).map_err(|cause| anyhow!("--stream: {cause}"))?;
        let is_new = all.iter().all(|known| known.stream != stream);
        ensure!(
            is_new,
            "--from names {stream} twice; read the second with `heyday send --from` and another --stream"
        );
        all.push(Settings::new(source, stream, flag.contact.as_deref(), token.as_deref())?);
    }
    Ok(all)
}
