//! Downloading a model once, into the user's cache.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::FILES;
use crate::http;

const TIMEOUTS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(3_600)];
const MAX_FILE_BYTES: u64 = 4_000_000_000;

pub fn folder_of(name: &str) -> Result<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder =
        cache.context("there is no home folder; set XDG_CACHE_HOME")?.join("heyday/models").join(name);
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    for file in FILES.into_iter().filter(|file| !folder.join(file).exists()) {
        let url = format!("{}/{name}/resolve/main/{file}", hub.trim_end_matches('/'));
        let download = || {
            let request = http::agent(&url.parse()?, TIMEOUTS[0], TIMEOUTS[1]).get(&url);
            let mut reply = request.config().max_redirects(5).build().call()?;
            ensure!(reply.status().is_success(), "{}", reply.status());
            let mut whole =
                std::fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder))?;
            std::io::copy(&mut reply.body_mut().with_config().limit(MAX_FILE_BYTES).reader(), &mut whole)?;
            whole.as_file().sync_all()?;
            Ok(whole.persist(folder.join(file))?)
        };
        download().with_context(|| format!("cannot download {name}'s {file} to {}", folder.display()))?;
    }
    Ok(folder)
}
