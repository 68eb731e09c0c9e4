//! The HTTP service around a store. Internal to the `heyday` binary: any release may change it.
//!
//! `listen` accepts connections, `access` decides who may do what, and `routes` hands a request to `write`,
//! `read`, `trends`, `people`, `moderation` or `operations`.

mod access;
mod app;
mod config;
mod listen;
mod metrics;
mod moderation;
mod operations;
mod parameters;
mod people;
mod problem;
mod read;
mod routes;
mod trends;
mod write;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use heyday_store::{Folder, Pipeline};
use tokio::sync::watch;

use crate::app::App;
pub use crate::config::{Config, Tokens};
pub use crate::parameters::check_stream_name;
pub use crate::people::{JwtKeys, Verifier};

/// Serves until SIGTERM or Ctrl-C.
pub fn serve(config: Config) -> Result<()> {
    let (started, folder) = (Instant::now(), Arc::new(Folder::lock(&config.data)?));
    // One core is left to the log, the counter and the making of lists.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 16));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .thread_name("http")
        .build()?;
    let (stop, is_stopping) = watch::channel(false);
    let app = Arc::new(App::new(config, folder, is_stopping)?);
    let outcome = runtime.block_on(async {
        let mut signal = std::pin::pin!(stop_signal().context("cannot listen for signals")?);
        let listener = listen::bind(app.config.listen)?;
        let address = listener.local_addr()?;
        // Probes are answered while the log is replayed.
        let listening = tokio::spawn(listen::accept_all(listener, app.clone()));
        let (disk, settings) = (app.disk.clone(), app.config.store.clone());
        tokio::select! {
            pipeline = tokio::task::spawn_blocking(|| Pipeline::start(disk, settings)) => app.become_ready(pipeline??),
            () = &mut signal => return Ok(()),
        }
        tokio::spawn(moderation::watch(app.clone()));
        let (data, seconds) = (app.config.data.display().to_string(), started.elapsed().as_secs_f32());
        tracing::info!(url = format!("http://{address}"), data, seconds, "ready");

        signal.await;
        tracing::info!("stopping");
        stop.send_replace(true);
        Ok(listening.await?)
    });
    runtime.shutdown_background();
    if let Ok(store) = app.store() {
        store.pipeline.stop();
        tracing::info!("stopped");
    }
    outcome
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
