//! Asking the model's process, and remembering what it said.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use heyday_trend::{Embedder, Embedding};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

const KEPT_NAMES: usize = 3_000;
const KEPT_BYTES: u64 = 16_000_000;
const WAITING_NAMES: usize = 1_000;
const RETRY: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Arc<Embedding>> for ByBytes {
    fn weight(&self, name: &String, embedding: &Arc<Embedding>) -> u64 {
        (200 + 2 * name.len() + 32 * embedding.words.len() + embedding.vectors.memory_bytes()) as u64
    }
}

type Embeddings = Cache<String, Arc<Embedding>, ByBytes>;

fn no_embeddings() -> Embeddings {
    Cache::with_weighter(KEPT_NAMES, KEPT_BYTES, ByBytes)
}

struct Process {
    child: Child,
    said: BufReader<ChildStdout>,
}

impl Process {
    /// Returns once the model is loaded. The process ends with its input.
    fn start(model: &str, is_idle: bool) -> Result<Self> {
        let mut command = heyday_db::own_program().context("cannot start a child process")?;
        // The other cores are for counting.
        command
            .arg("embed-job")
            .args(is_idle.then_some("--idle"))
            .args(["--", model])
            .env("RAYON_NUM_THREADS", "1");
        let mut child =
            Command::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let mut process = Self { said: BufReader::new(child.stdout.take().expect("it is piped")), child };
        process.embed("heyday").map(|_| process)
    }

    fn embed(&mut self, name: &str) -> Result<Arc<Embedding>> {
        let (input, mut line) = (self.child.stdin.as_mut().expect("it is piped"), String::new());
        let asked = writeln!(input, "{}", serde_json::Value::from(name));
        if asked.is_err() || self.said.read_line(&mut line)? == 0 {
            self.child.stderr.as_mut().expect("it is piped").take(4_096).read_to_string(&mut line).ok();
            bail!("--embeddings: {} ({})", line.trim().trim_start_matches("heyday: "), self.child.wait()?);
        }
        Ok(Arc::new(serde_json::from_str(&line)?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// For files: it waits for each name.
pub struct Foreground {
    process: Mutex<Process>,
    embeddings: Embeddings,
    failure: OnceLock<anyhow::Error>,
}

impl Foreground {
    pub fn start(model: &str) -> Result<Self> {
        let process = Mutex::new(Process::start(&super::checked(model)?, false)?);
        Ok(Self { process, embeddings: no_embeddings(), failure: OnceLock::new() })
    }

    /// Fails if any sense has been missing.
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => bail!("{error:#}"),
            None => Ok(()),
        }
    }
}

impl Embedder for Foreground {
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>> {
        let embed = || self.process.lock().expect("nothing panics with it").embed(name);
        self.embeddings.get_or_insert_with(name, embed).map_err(|error| self.failure.set(error)).ok()
    }
}

/// For a server: nothing waits, and a later list has the senses that were missing.
pub struct Background {
    wanted: SyncSender<String>,
    embeddings: Arc<Embeddings>,
    /// Until the thread is started.
    idle: Mutex<Option<(String, Receiver<String>)>>,
}

fn serve(model: &str, names: &Receiver<String>, embeddings: &Embeddings) -> Result<()> {
    let mut process = Process::start(model, true)?;
    tracing::info!(model, "the embedding model is loaded");
    names.iter().try_for_each(|name| embeddings.get_or_insert_with(&name, || process.embed(&name)).map(drop))
}

impl Background {
    pub fn new(model: &str) -> Result<Self> {
        let (wanted, names) = mpsc::sync_channel(WAITING_NAMES);
        let idle = Mutex::new(Some((super::checked(model)?, names)));
        Ok(Self { wanted, embeddings: Arc::new(no_embeddings()), idle })
    }

    pub fn start(&self) {
        let Some((model, names)) = self.idle.lock().expect("nothing panics with it").take() else { return };
        let embeddings = self.embeddings.clone();
        std::thread::spawn(move || {
            while let Err(error) = heyday_db::abort_on_panic(|| serve(&model, &names, &embeddings)) {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "stories go without the embedding model, which is tried again"
                );
                std::thread::sleep(RETRY);
            }
        });
    }
}

impl Embedder for Background {
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>> {
        self.embeddings.get(name).or_else(|| self.wanted.try_send(name.into()).ok().and(None))
    }
}
