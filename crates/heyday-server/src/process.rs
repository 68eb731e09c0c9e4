//! From a start to a clean stop, for `heyday serve`, `heyday api` and `heyday worker`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use heyday_db::{Db, Folder};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch::{self, Sender};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use crate::app::App;
use crate::backend::local::Local;
use crate::config::{Config, Counting, MoreMetrics};
use crate::http::listen::{accept_all, bind};
use crate::http::operations::healthz;
use crate::meta_db::profiles::Profiles;
use crate::metrics::Scrape;
use crate::shown;
use crate::tasks::{
    deliver, follow_commands, move_to_shared_store, start_publishing, supervisor, train, watch_for_campaigns,
    watch_rule,
};

/// A job that is cut off after this loses nothing: what it had not stored is read again.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// It runs until the flag is set, and an error ends the process.
pub type Job = Box<dyn FnOnce(&AtomicBool) -> Result<()> + Send>;

fn runtime(threads: usize) -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(threads.clamp(1, 16)).enable_all().thread_name("http").build()
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn keep_running<F>(
    task: &'static str,
    app: &Arc<App>,
    start: impl Fn(Arc<App>) -> F + Send + 'static,
) -> JoinHandle<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let app = app.clone();
    supervisor::spawn(task, app.metrics.task_restarts.clone(), move || start(app.clone()))
}

/// Returns after the signal, or the first job's failure.
async fn run_until(signal: impl Future<Output = ()>, jobs: Vec<Job>) -> Result<()> {
    let is_over = Arc::new(AtomicBool::new(false));
    let mut running = JoinSet::new();
    for job in jobs {
        let is_over = is_over.clone();
        running.spawn_blocking(move || job(&is_over));
    }
    let outcome = tokio::select! {
        () = signal => Ok(()),
        Some(ended) = running.join_next() => ended?,
    };
    tracing::info!("stopping");
    is_over.store(true, Ordering::SeqCst);
    timeout(STOP_PATIENCE, async { while running.join_next().await.is_some() {} }).await.ok();
    outcome
}

/// Counts and serves until SIGTERM or Ctrl-C.
pub fn serve(mut config: Config, counting: Counting) -> Result<()> {
    let folder = Arc::new(Folder::lock(&counting.data)?);
    let shares_profiles = config.stores.profiles.is_some();
    if config.verifier.is_some() && !shares_profiles {
        config.stores.profiles = Some(Arc::new(Profiles::open(&*folder)?));
    }
    // One core is left to the log, the counter and the making of lists.
    let runtime = runtime(cores() - 1)?;
    let (stop, is_stopping) = watch::channel(false);
    let local = Arc::new(Local::new(counting, folder));
    let app = Arc::new(App::new(config, Some(local.clone()), is_stopping));
    let outcome = runtime.block_on(run_server(&app, &local, shares_profiles, stop));
    if let Ok(db) = local.db().cloned() {
        db.close();
        let finishing = runtime.spawn_blocking(move || {
            for task in &local.counting.tasks {
                task.finish(&db);
            }
        });
        runtime.block_on(async { timeout(STOP_PATIENCE, finishing).await }).ok();
        tracing::info!("stopped");
    }
    // Publishers may be in the middle of a call, which needs the runtime until the process ends.
    std::mem::forget(runtime);
    outcome
}

async fn run_server(app: &Arc<App>, local: &Local, shares_profiles: bool, stop: Sender<bool>) -> Result<()> {
    let started = Instant::now();
    let mut signal =
        std::pin::pin!(stop_signal(local.counting.files.is_some() || local.counting.demo.is_some())?);
    let listener = bind(app.config.listen)?;
    let address = listener.local_addr()?;
    // Probes are answered while the log is replayed.
    let listening = tokio::spawn(accept_all(listener, app.clone()));
    let disk = local.disk.clone();
    let settings = local.counting.settings.clone();
    let db = tokio::select! {
        db = tokio::task::spawn_blocking(|| Db::open(disk, settings)) => Arc::new(db??),
        () = &mut signal => return Ok(()),
    };
    local.become_ready(db.clone());

    keep_running("holds", app, watch_for_campaigns);
    keep_running("commands", app, follow_commands);
    if shares_profiles {
        keep_running("profiles", app, move_to_shared_store);
    }
    for rule in &local.counting.alerts {
        app.metrics.alerts_waiting(rule).set(local.meta_db.waiting(&rule.name)?.into());
    }
    start_publishing(app, local.results().expect("it is ready"))?;
    let trainer = keep_running("forecasts", app, train);
    let recorder = keep_running("record", app, shown::keep_saving);
    let data = local.counting.data.display().to_string();
    let seconds = started.elapsed().as_secs_f32();
    tracing::info!(url = format!("http://{address}"), data, seconds, "ready");
    for stream in app.config.public.iter().filter(|stream| !db.has_stream(stream)) {
        tracing::warn!(stream, "--public names a stream that does not exist yet");
    }
    for rule in local.counting.alerts.clone() {
        keep_running("alerts", app, move |app| watch_rule(app, rule.clone()));
    }

    let outcome = run_until(signal, jobs(app, &local.counting, &db, address)).await;
    stop.send_replace(true);
    for task in [trainer, recorder] {
        timeout(STOP_PATIENCE, task).await.ok();
    }
    listening.await?;
    outcome
}

/// What a server does on threads of its own.
fn jobs(app: &Arc<App>, counting: &Arc<Counting>, db: &Arc<Db>, address: SocketAddr) -> Vec<Job> {
    let mut jobs = Vec::<Job>::new();
    for feed in counting.feeds.clone() {
        let (app, db) = (app.clone(), db.clone());
        jobs.push(Box::new(move |is_over| {
            feed.run(&db, &|written| app.metrics.observe_write(Some(feed.stream()), written), is_over)
        }));
    }
    for task in counting.tasks.clone() {
        let db = db.clone();
        jobs.push(Box::new(move |is_over| task.run(&db, is_over)));
    }
    for rule in counting.alerts.clone() {
        let app = app.clone();
        jobs.push(Box::new(move |is_over| {
            deliver(&app, &rule, is_over);
            Ok(())
        }));
    }
    if counting.demo.is_some() {
        let counting = counting.clone();
        jobs.push(Box::new(move |is_over| {
            counting.demo.as_ref().map_or(Ok(()), |demo| demo(address, is_over))
        }));
    }
    if let Some(files) = counting.files.clone() {
        let db = db.clone();
        jobs.push(Box::new(move |is_over| files.load(&db, address, is_over)));
    }
    jobs
}

/// Serves published lists until SIGTERM or Ctrl-C.
pub fn api(config: Config) -> Result<()> {
    let (stop, is_stopping) = watch::channel(false);
    let app = Arc::new(App::new(config, None, is_stopping));
    runtime(cores())?.block_on(async {
        let signal = stop_signal(false)?;
        let listener = bind(app.config.listen)?;
        tracing::info!(url = format!("http://{}", listener.local_addr()?), "ready");
        let listening = tokio::spawn(accept_all(listener, app.clone()));
        keep_running("commands", &app, follow_commands);
        run_until(signal, Vec::new()).await?;
        stop.send_replace(true);
        Ok(listening.await?)
    })
}

/// Runs a worker's jobs until SIGTERM or Ctrl-C. With an address, it serves `/healthz` and `/metrics` there.
pub fn work(jobs: Vec<Job>, address: Option<SocketAddr>, memory: usize, more: MoreMetrics) -> Result<()> {
    let runtime = runtime(1)?;
    let outcome = runtime.block_on(async {
        let signal = stop_signal(false)?;
        let mut url = None;
        if let Some(listener) = address.map(bind).transpose()? {
            url = Some(format!("http://{}", listener.local_addr()?));
            tokio::spawn(answer_probes(listener, memory, more));
        }
        tracing::info!(url, "ready");
        run_until(signal, jobs).await
    });
    runtime.shutdown_background();
    outcome
}

/// One request at a time is enough for these.
async fn answer_probes(listener: TcpListener, memory_bytes: usize, more: MoreMetrics) {
    let more = &more;
    let answer = |request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(match request.uri().path() {
            "/healthz" => healthz().await,
            "/metrics" => {
                let mut scrape = Scrape::new(memory_bytes);
                more(&mut scrape.0);
                scrape.into_response()
            }
            _ => (StatusCode::NOT_FOUND, "a worker has only /healthz and /metrics\n").into_response(),
        })
    };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = hyper::service::service_fn(answer);
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        timeout(Duration::from_secs(1), connection).await.ok();
    }
}

/// A server in a temporary folder `minds_hangup`, or closing its terminal would leave that folder behind.
#[cfg(unix)]
fn stop_signal(minds_hangup: bool) -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hangup = listen(if minds_hangup { SignalKind::hangup() } else { SignalKind::terminate() })?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal(_: bool) -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
