//! Asking the model's process, and remembering what it said.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use heyday_trend::Embedder;
use quick_cache::sync::Cache;

/// About 6 MB.
const KEPT_VECTORS: usize = 4_000;
const WAITING_NAMES: usize = 1_000;
const RETRY: Duration = Duration::from_secs(60);

type Vectors = Cache<String, Arc<[f32]>>;

struct Process {
    child: Child,
    said: BufReader<ChildStdout>,
}

impl Process {
    /// Returns once the model is loaded. The process ends with its input.
    fn start(model: &str) -> Result<Self> {
        let mut command = heyday_store::own_program().context("cannot start a child process")?;
        // The other cores are for counting.
        command.args(["embed-job", "--", model]).env("RAYON_NUM_THREADS", "1");
        let mut child =
            Command::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let mut process = Self { said: BufReader::new(child.stdout.take().expect("it is piped")), child };
        process.embed("heyday").map(|_| process)
    }

    fn embed(&mut self, name: &str) -> Result<Arc<[f32]>> {
        let (input, mut line) = (self.child.stdin.as_mut().expect("it is piped"), String::new());
        let asked = writeln!(input, "{}", serde_json::Value::from(name));
        if asked.is_err() || self.said.read_line(&mut line)? == 0 {
            self.child.stderr.as_mut().expect("it is piped").take(4_096).read_to_string(&mut line).ok();
            bail!("--embeddings: {} ({})", line.trim().trim_start_matches("heyday: "), self.child.wait()?);
        }
        Ok(serde_json::from_str::<Vec<f32>>(&line)?.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// For files: it waits for each vector.
pub struct Foreground {
    process: Mutex<Process>,
    vectors: Vectors,
    failure: OnceLock<anyhow::Error>,
}

impl Foreground {
    pub fn start(model: &str) -> Result<Self> {
        let process = Mutex::new(Process::start(&super::checked(model)?)?);
        Ok(Self { process, vectors: Cache::new(KEPT_VECTORS), failure: OnceLock::new() })
    }

    /// Fails if any vector has been missing.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Embedder for Foreground {
    fn vectors(&self, names: &[&str]) -> Vec<Option<Arc<[f32]>>> {
        let mut process = self.process.lock().expect("nothing panics with it");
        let vector = |&name: &&str| {
            self.vectors
                .get_or_insert_with(name, || process.embed(name))
                .map_err(|error| self.failure.set(error))
                .ok()
        };
        names.iter().map(vector).collect()
    }
}

/// For a server: nothing waits, and a later list has the vectors that were missing.
pub struct Background {
    wanted: SyncSender<String>,
    vectors: Arc<Vectors>,
    /// Until the thread is started.
    idle: Mutex<Option<(String, Receiver<String>)>>,
}

fn serve(model: &str, names: &Receiver<String>, vectors: &Vectors) -> Result<()> {
    let mut process = Process::start(model)?;
    tracing::info!(model, "the embedding model is loaded");
    names.iter().try_for_each(|name| vectors.get_or_insert_with(&name, || process.embed(&name)).map(drop))
}

impl Background {
    pub fn new(model: &str) -> Result<Self> {
        let (wanted, names) = mpsc::sync_channel(WAITING_NAMES);
        let idle = Mutex::new(Some((super::checked(model)?, names)));
        Ok(Self { wanted, vectors: Arc::new(Cache::new(KEPT_VECTORS)), idle })
    }

    pub fn start(&self) {
        let Some((model, names)) = self.idle.lock().expect("nothing panics with it").take() else { return };
        let vectors = self.vectors.clone();
        std::thread::spawn(move || {
            while let Err(error) = serve(&model, &names, &vectors) {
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
    fn vectors(&self, names: &[&str]) -> Vec<Option<Arc<[f32]>>> {
        let vector = |&name: &&str| {
            self.vectors.get(name).or_else(|| self.wanted.try_send(name.into()).ok().and(None))
        };
        names.iter().map(vector).collect()
    }
}
