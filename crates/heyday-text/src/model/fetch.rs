//! Downloading one commit of a model into the user's cache, and checking its files.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hf_hub::api::tokio::{Api, ApiBuilder, ApiRepo};
use hf_hub::{Cache, Repo, RepoType};
use ring::digest;
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::{FILES, MULTILINGUAL};

const MULTILINGUAL_COMMIT: &str = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42";
/// The SHA-256 of each of its `FILES`.
const MULTILINGUAL_DIGESTS: [&str; 3] = [
    "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
    "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
    "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
];
const TIMEOUT: Duration = Duration::from_secs(3_600);
const MAX_FILE_BYTES: u64 = 4_000_000_000;

/// What the hub says of a revision.
#[derive(Deserialize)]
struct Commit {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
    /// Only of a large file.
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    sha256: String,
}

struct Hub<'a> {
    api: Api,
    name: &'a str,
    folder: &'a Path,
}

/// The model is `OWNER/NAME`, perhaps with `@REVISION`. A branch stays at the commit that it was first downloaded at.
pub fn folder_of(model: &str) -> Result<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder =
        cache.context("there is no home folder; set XDG_CACHE_HOME")?.join("heyday/models").join(model);
    let (name, revision) = model.split_once('@').unwrap_or((model, "main"));
    let fill = async {
        let hub = Hub::new(name, &folder)?;
        if model == MULTILINGUAL { hub.fill_pinned().await } else { hub.fill(revision).await }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, fill).await? });
    outcome.with_context(|| format!("cannot download {model} to {}", folder.display()))?;
    Ok(folder)
}

impl<'a> Hub<'a> {
    fn new(name: &'a str, folder: &'a Path) -> Result<Self> {
        let mut builder = ApiBuilder::from_cache(Cache::new(folder.into())).with_token(None);
        if let Ok(endpoint) = env::var("HF_ENDPOINT") {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
        }
        Ok(Self { api: builder.build()?, name, folder })
    }

    fn repo(&self, revision: &str) -> ApiRepo {
        self.api.repo(Repo::with_revision(self.name.into(), RepoType::Model, revision.into()))
    }

    /// Also replaces a file that is there with another digest.
    async fn fill_pinned(&self) -> Result<()> {
        for (file, digest) in FILES.into_iter().zip(MULTILINGUAL_DIGESTS) {
            let path = self.folder.join(file);
            if !sha256(&path).is_ok_and(|found| found == digest) {
                self.download(MULTILINGUAL_COMMIT, file, Some(digest)).await.context(file)?.persist(path)?;
            }
        }
        Ok(())
    }

    async fn fill(&self, revision: &str) -> Result<()> {
        if FILES.iter().all(|file| self.folder.join(file).exists()) {
            return Ok(());
        }
        let reply = self.repo(revision).info_request().query(&[("blobs", "true")]).send().await?;
        let commit: Commit = reply.error_for_status()?.json().await?;
        for file in FILES {
            let sibling = commit.siblings.iter().find(|sibling| sibling.rfilename == file);
            let lfs = sibling.with_context(|| format!("it has no {file}"))?.lfs.as_ref();
            let whole = self.download(&commit.sha, file, lfs.map(|lfs| &*lfs.sha256)).await.context(file)?;
            whole.persist(self.folder.join(file))?;
        }
        Ok(())
    }

    /// The library's own `get` needs headers on a ranged reply that mirrors of the hub leave out, and checks no digest.
    async fn download(&self, commit: &str, file: &str, digest: Option<&str>) -> Result<NamedTempFile> {
        let mut reply =
            self.api.client().get(self.repo(commit).url(file)).send().await?.error_for_status()?;
        fs::create_dir_all(self.folder)?;
        let mut whole = NamedTempFile::new_in(self.folder)?;
        let mut len = 0;
        while let Some(bytes) = reply.chunk().await? {
            len += bytes.len() as u64;
            ensure!(len <= MAX_FILE_BYTES, "it is larger than 4 GB");
            whole.write_all(&bytes)?;
        }
        whole.as_file().sync_all()?;
        if let Some(digest) = digest {
            let found = sha256(whole.path())?;
            ensure!(found == digest, "its SHA-256 is {found} instead of {digest}");
        }
        Ok(whole)
    }
}

fn sha256(path: &Path) -> Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut context = digest::Context::new(&digest::SHA256);
    while let bytes @ [_, ..] = file.fill_buf()? {
        context.update(bytes);
        let len = bytes.len();
        file.consume(len);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
