//! Connections: how many there may be, and how long they may dawdle.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use crate::app::App;
use crate::http::guard::FromAfar;
use crate::http::routes::{route, router};

/// The most that a connection buffers, and so the limit on a request's head.
const BUFFER_BYTES: usize = 64 << 10;
/// For the log, SQLite and the runtime.
const RESERVED_FILES: u64 = 64;
const GRACE: Duration = Duration::from_secs(5);
const CROWDED: &str = r#"{"error":"there are too many connections; raise --max-connections"}"#;

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listener = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(4_096)
    };
    listener().with_context(|| format!("cannot listen on {address}, which --listen sets"))
}

/// Serves until the server is stopping, and then lets requests finish.
pub(crate) async fn accept_all(listener: TcpListener, app: Arc<App>) {
    let wanted = app.config.max_connections as u64 + RESERVED_FILES;
    let files = rlimit::increase_nofile_limit(wanted).unwrap_or(wanted).min(wanted);
    let max_connections = files.saturating_sub(RESERVED_FILES).max(1) as u32;
    if files < wanted {
        tracing::warn!(max_connections, "the limit on open files is below --max-connections");
    }
    let places = Arc::new(Semaphore::new(max_connections as usize));
    let router = router(&app);
    let mut stopping = std::pin::pin!(app.stopping());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stopping => break,
        };
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((stream, peer)), Ok(place)) => {
                let app = app.clone();
                let is_remote = !peer.ip().to_canonical().is_loopback();
                let router = router.clone();
                tokio::spawn(async move {
                    app.metrics.connections.inc();
                    serve(stream, &app, router, is_remote).await;
                    app.metrics.connections.dec();
                    drop(place);
                });
            }
            (Ok((stream, _)), Err(_)) => turn_away(stream, &app).await,
            (Err(error), _) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    timeout(GRACE, places.acquire_many(max_connections)).await.ok();
}

/// It holds the connection no longer than one write, since open files are what is short.
async fn turn_away(mut stream: TcpStream, app: &App) {
    app.metrics.refused_connections.inc();
    let head = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json";
    let reply = format!("{head}\r\ncontent-length: {}\r\n\r\n{CROWDED}", CROWDED.len());
    timeout(Duration::from_millis(10), stream.write_all(reply.as_bytes())).await.ok();
    // Closing with a request unread would reset the connection, and could lose the reply.
    stream.try_read(&mut [0; 8_192]).ok();
}

async fn serve(stream: TcpStream, app: &Arc<App>, router: Router, is_remote: bool) {
    stream.set_nodelay(true).ok();
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(app.config.timeout));
    let service = service_fn(|mut request: hyper::Request<_>| {
        if is_remote {
            request.extensions_mut().insert(FromAfar);
        }
        route(app, &router, request.map(Body::new))
    });
    let mut builder = http1::Builder::new();
    // The timer for a head starts when the last reply ends, so it covers idle connections too.
    builder.timer(TokioTimer::new()).header_read_timeout(app.config.timeout).max_buf_size(BUFFER_BYTES);
    // Otherwise a connection copies each reply, and keeps the room that its largest one took.
    builder.writev(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(Box::pin(stream)), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = app.stopping() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}
