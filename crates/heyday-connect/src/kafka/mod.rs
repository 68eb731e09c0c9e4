//! Kafka. A [`Source`] is read by a [`KafkaFeed`] into a server, or by a [`Worker`] into a topic of summaries.

mod avro;
mod avro_json;
mod bans;
mod chunks;
mod client;
mod feed;
mod fetch_queue;
mod offsets;
mod producer;
mod reader;
mod registry;
mod signals;
mod status;
mod topics;
mod truncation;
mod watermarks;
mod worker;
mod worker_cap;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use heyday_db::{rest, rest_until};
use heyday_input::{Kind, Schema};

pub use self::avro::{Avro, AvroFailure, AvroRecord};
pub use self::avro_json::Json;
pub use self::chunks::ChunkTopic;
pub use self::client::Cluster;
pub use self::feed::KafkaFeed;
pub use self::producer::KafkaProducer;
pub use self::signals::StopSignal;
pub use self::status::Metrics;
pub use self::worker::Worker;

/// For any one request to a broker.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// One topic, and how its records count in one stream.
pub struct Source {
    pub cluster: Cluster,
    pub group: String,
    pub topic: String,
    pub dead_letters: String,
    pub stream: String,
    pub kind: Kind,
    pub schema: Schema,
    pub avro: Option<Arc<Avro>>,
    /// How far back a new consumer starts; `None` for the beginning.
    pub reach_micros: Option<i64>,
    pub skips_gaps: bool,
    /// Its share of the process's memory.
    pub memory_bytes: usize,
}

/// Trying again cannot help, or would lose events.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fatal(String);

/// Tries until it works, the error is [`Fatal`] or the process stops, and warns now and then.
fn retry_until_stopped<T>(
    doing: &str,
    is_over: &AtomicBool,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let mut warned: Option<Instant> = None;
    loop {
        match attempt() {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.is::<Fatal>() => return Err(error),
            Err(_) if warned.is_some_and(|time| time.elapsed() < REQUEST_TIMEOUT) => {}
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot {doing}; trying again");
                warned = Some(Instant::now());
            }
        }
        if !rest(Duration::from_millis(500), is_over) {
            return Ok(None);
        }
    }
}

/// It runs until its flag is set.
type BackgroundTask<'a> = &'a (dyn Fn(&AtomicBool) -> anyhow::Result<()> + Sync);

/// Runs `main` until `is_over`, and the tasks until `main` has returned. A task that fails stops `main` too, since
/// going on without it would give wrong answers.
fn run_with_tasks(
    is_over: &AtomicBool,
    tasks: &[BackgroundTask<'_>],
    main: impl FnOnce(&AtomicBool) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }

    let (must_stop, is_done) = (&AtomicBool::new(false), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _stop = SetOnDrop(must_stop);
            rest_until(Duration::MAX, is_done, || is_over.load(Ordering::SeqCst));
        });
        let threads = Vec::from_iter(tasks.iter().map(|task| {
            scope.spawn(move || {
                let _stop = SetOnDrop(must_stop);
                task(is_done)
            })
        }));
        let done = SetOnDrop(is_done);
        let mut outcome = main(must_stop);
        drop(done);
        for thread in threads {
            let ended = thread.join().unwrap_or_else(|_| Err(anyhow::anyhow!("a background task panicked")));
            outcome = outcome.and(ended);
        }
        outcome
    })
}
