//! From a start to a clean stop, for each of the three roles.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use heyday_db::{Folder, Pipeline, Profiles};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use crate::app::{App, Local, Role};
use crate::people::{LocalProfiles, move_to_shared_store};
use crate::remote::Remote;
use crate::{
    Config, Counting, MoreMetrics, alerts, insight, listen, metrics, moderation, operations, publish,
    supervisor,
};

/// A job that is cut off after this loses nothing: what it had not stored is read again.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// It runs until the flag is set, and an error ends the process.
pub type Job = Box<dyn FnOnce(&AtomicBool) -> Result<()> + Send>;

fn runtime(threads: usize) -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads.clamp(1, 16))
        .enable_all()
        .thread_name("http")
        .build()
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
    let (is_over, mut running) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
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
    let (started, folder) = (Instant::now(), Arc::new(Folder::lock(&counting.data)?));
    let shares_profiles = config.stores.profiles.is_some();
    if config.verifier.is_some() && !shares_profiles {
        config.stores.profiles = Some(Arc::new(LocalProfiles(Arc::new(Profiles::open(&*folder)?))));
    }
    // One core is left to the log, the counter and the making of lists.
    let (runtime, (stop, is_stopping)) = (runtime(cores() - 1)?, watch::channel(false));
    let app = Arc::new(App::new(config, Role::Serve(Box::new(Local::new(counting, folder))), is_stopping));
    let outcome = runtime.block_on(async {
        let mut signal = std::pin::pin!(stop_signal()?);
        let (listener, local) = (listen::bind(app.config.listen)?, app.local().expect("it counts"));
        let address = listener.local_addr()?;
        // Probes are answered while the log is replayed.
        let listening = tokio::spawn(listen::accept_all(listener, app.clone()));
        let (disk, settings) = (local.disk.clone(), local.counting.settings.clone());
        tokio::select! {
            pipeline = tokio::task::spawn_blocking(|| Pipeline::start(disk, settings)) => local.become_ready(pipeline??),
            () = &mut signal => return Ok(()),
        }
        keep_running("holds", &app, moderation::watch);
        keep_running("orders", &app, moderation::follow);
        if shares_profiles {
            keep_running("profiles", &app, move_to_shared_store);
        }
        for rule in &local.counting.alerts {
            alerts::count_waiting(rule, &local.meta_db, &app.metrics.alerts)?;
        }
        publish::start(&app)?;
        let trainer = keep_running("forecasts", &app, insight::train);
        let (data, seconds) = (local.counting.data.display().to_string(), started.elapsed().as_secs_f32());
        tracing::info!(url = format!("http://{address}"), data, seconds, "ready");
        for rule in &local.counting.alerts {
            let rule = rule.clone();
            keep_running("alerts", &app, move |app| alerts::watch(app, rule.clone()));
        }

        let jobs = local.counting.feeds.iter().cloned().map(|feed| -> Job {
            let app = app.clone();
            Box::new(move |is_over| {
                let observe = |written: &_| app.metrics.observe_write(Some(feed.stream()), written);
                feed.run(&app.store().expect("it is ready").pipeline, &observe, is_over)
            })
        });
        let tasks = local.counting.tasks.iter().cloned().map(|task| -> Job {
            let (pipeline, disk) = (app.store().expect("it is ready").pipeline.clone(), local.disk.clone());
            Box::new(move |is_over| task.run(&pipeline, &*disk, is_over))
        });
        let senders = local.counting.alerts.iter().cloned().map(|rule| -> Job {
            let app = app.clone();
            Box::new(move |is_over| {
                alerts::deliver(&app, &rule, is_over);
                Ok(())
            })
        });
        let demo = local.counting.demo.is_some().then(|| -> Job {
            let counting = local.counting.clone();
            Box::new(move |is_over| counting.demo.iter().try_for_each(|feed| feed(address, is_over)))
        });
        let outcome = run_until(signal, jobs.chain(tasks).chain(senders).chain(demo).collect()).await;
        stop.send_replace(true);
        timeout(STOP_PATIENCE, trainer).await.ok();
        listening.await?;
        outcome
    });
    if let Ok(store) = app.store() {
        store.pipeline.stop();
        let (counting, counts) =
            (app.local().expect("it counts").counting.clone(), store.pipeline.counts.clone());
        let finishing =
            runtime.spawn_blocking(move || counting.tasks.iter().for_each(|task| task.finish(&counts)));
        runtime.block_on(async { timeout(STOP_PATIENCE, finishing).await }).ok();
        tracing::info!("stopped");
    }
    // Publishers may be in the middle of a call, which needs the runtime until the process ends.
    std::mem::forget(runtime);
    outcome
}

/// Serves published lists until SIGTERM or Ctrl-C.
pub fn api(config: Config) -> Result<()> {
    let (role, (stop, is_stopping)) =
        (Role::Api(Box::new(Remote::new(config.memory_bytes))), watch::channel(false));
    let app = Arc::new(App::new(config, role, is_stopping));
    runtime(cores())?.block_on(async {
        let (signal, listener) = (stop_signal()?, listen::bind(app.config.listen)?);
        tracing::info!(url = format!("http://{}", listener.local_addr()?), "ready");
        let listening = tokio::spawn(listen::accept_all(listener, app.clone()));
        keep_running("orders", &app, moderation::follow);
        run_until(signal, Vec::new()).await?;
        stop.send_replace(true);
        Ok(listening.await?)
    })
}

/// Runs a worker's jobs until SIGTERM or Ctrl-C. With an address, it serves `/healthz` and `/metrics` there.
pub fn work(
    jobs: Vec<Job>,
    address: Option<SocketAddr>,
    memory_bytes: usize,
    more: MoreMetrics,
) -> Result<()> {
    let runtime = runtime(1)?;
    let outcome = runtime.block_on(async {
        let (signal, listener) = (stop_signal()?, address.map(listen::bind).transpose()?);
        let url = listener
            .as_ref()
            .map(TcpListener::local_addr)
            .transpose()?
            .map(|address| format!("http://{address}"));
        tracing::info!(url, "ready");
        listener.map(|listener| tokio::spawn(answer_probes(listener, memory_bytes, more)));
        run_until(signal, jobs).await
    });
    runtime.shutdown_background();
    outcome
}

/// One request at a time is enough for these.
async fn answer_probes(listener: TcpListener, memory_bytes: usize, more: MoreMetrics) {
    let answer = |request: hyper::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(match request.uri().path() {
            "/healthz" => operations::healthz(),
            "/metrics" => {
                let mut registry = metrics::registry(memory_bytes);
                more(&mut registry);
                metrics::respond(&registry)
            }
            _ => (StatusCode::NOT_FOUND, "a worker has only /healthz and /metrics\n").into_response(),
        }))
    };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(&answer));
        timeout(Duration::from_secs(1), connection).await.ok();
    }
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
