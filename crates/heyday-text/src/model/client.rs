//! The parent's side of the model: it asks the child process for embeddings, and caches them.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::Model;
use crate::{Embedder, Embedding};

const CACHED_NAMES: usize = 3_000;
const CACHE_BYTES: u64 = 16_000_000;
const QUEUED_NAMES: usize = 1_000;
const RESTART_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Arc<Embedding>> for ByBytes {
    fn weight(&self, name: &String, embedding: &Arc<Embedding>) -> u64 {
        (200 + 2 * name.len() + 32 * embedding.words.len() + embedding.vectors.memory_bytes()) as u64
    }
}

type EmbeddingCache = Cache<String, Arc<Embedding>, ByBytes>;

fn new_cache() -> EmbeddingCache {
    Cache::with_weighter(CACHED_NAMES, CACHE_BYTES, ByBytes)
}

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Process {
    /// Returns once the model is loaded. The process ends with its input.
    fn start(command: &mut Command) -> Result<Self> {
        // The other cores are for counting.
        command.env("RAYON_NUM_THREADS", "1");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut process = Self { replies: BufReader::new(child.stdout.take().expect("it is piped")), child };
        process.embed("heyday")?;
        Ok(process)
    }

    fn embed(&mut self, name: &str) -> Result<Arc<Embedding>> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        let asked = writeln!(input, "{}", serde_json::Value::from(name));
        let mut line = String::new();
        if asked.is_err() || self.replies.read_line(&mut line)? == 0 {
            self.child.stderr.as_mut().expect("it is piped").take(4_096).read_to_string(&mut line).ok();
            bail!("--embeddings: {} ({})", line.trim().trim_start_matches("heyday: "), self.child.wait()?);
        }
        Ok(Arc::new(serde_json::from_str(&line)?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}

/// For files: it waits for each name's embedding.
pub struct BlockingEmbedder {
    process: Mutex<Process>,
    cache: EmbeddingCache,
    first_failure: OnceLock<anyhow::Error>,
}

impl BlockingEmbedder {
    pub fn start(mut command: Command) -> Result<Self> {
        let process = Mutex::new(Process::start(&mut command)?);
        Ok(Self { process, cache: new_cache(), first_failure: OnceLock::new() })
    }

    /// Fails if any embedding has been missing.
    pub fn check(&self) -> Result<()> {
        let Some(error) = self.first_failure.get() else { return Ok(()) };
        bail!("{error:#}")
    }
}

impl Embedder for BlockingEmbedder {
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>> {
        let embed = || self.process.lock().expect("nothing panics with it").embed(name);
        match self.cache.get_or_insert_with(name, embed) {
            Ok(embedding) => Some(embedding),
            Err(error) => {
                self.first_failure.get_or_init(|| error);
                None
            }
        }
    }
}

/// For a server: nothing waits. A name that is not cached is queued, and a later list has its embedding.
pub struct BackgroundEmbedder {
    queue: SyncSender<String>,
    cache: Arc<EmbeddingCache>,
    /// Until its thread is started.
    filler: Mutex<Option<CacheFiller>>,
}

impl BackgroundEmbedder {
    /// It starts no thread or process yet.
    pub fn new(model: Model, command: Command) -> Self {
        let (queue, names) = mpsc::sync_channel(QUEUED_NAMES);
        let cache = Arc::new(new_cache());
        let filler = CacheFiller { model, command, names, cache: cache.clone() };
        Self { queue, cache, filler: Mutex::new(Some(filler)) }
    }

    pub fn start(&self) {
        if let Some(filler) = self.filler.lock().expect("nothing panics with it").take() {
            std::thread::spawn(move || filler.run());
        }
    }
}

impl Embedder for BackgroundEmbedder {
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>> {
        let cached = self.cache.get(name);
        if cached.is_none() {
            // If the queue is full, a later list asks again.
            self.queue.try_send(name.into()).ok();
        }
        cached
    }
}

struct CacheFiller {
    model: Model,
    command: Command,
    names: Receiver<String>,
    cache: Arc<EmbeddingCache>,
}

impl CacheFiller {
    fn run(mut self) {
        while let Err(error) = self.run_one_process() {
            let error = format!("{error:#}");
            tracing::warn!(error, "stories go without the embedding model, which is tried again");
            std::thread::sleep(RESTART_AFTER);
        }
    }

    fn run_one_process(&mut self) -> Result<()> {
        let mut process = Process::start(&mut self.command)?;
        tracing::info!(model = self.model.as_str(), "the embedding model is loaded");
        for name in &self.names {
            self.cache.get_or_insert_with(&name, || process.embed(&name))?;
        }
        Ok(())
    }
}
