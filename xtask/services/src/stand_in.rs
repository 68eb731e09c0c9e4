//! Stand-ins for Bluesky's Jetstream, Mastodon's streaming API and Wikimedia's EventStreams, written from their
//! documentation. They replay as those do, and fail as they are told to.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Jetstream,
    Mastodon,
    Wikimedia,
}

#[derive(Clone)]
pub struct Frame {
    /// In microseconds.
    pub time: i64,
    /// For Server-Sent Events.
    pub event: &'static str,
    pub data: Vec<u8>,
}

/// What a service has to send, in order of time.
pub trait Frames: Send + Sync {
    /// `None` until it is due.
    fn get(&self, index: usize) -> Option<Frame>;
    /// The index of the first that it still has from this time on, or else of the next.
    fn first_from(&self, time: i64) -> usize;
}

/// Frames that a test adds as it goes.
#[derive(Default)]
pub struct Script(Mutex<Vec<Frame>>);

impl Script {
    pub fn frames(&self) -> MutexGuard<'_, Vec<Frame>> {
        self.0.lock().expect("nothing panics with it")
    }
}

impl Frames for Script {
    fn get(&self, index: usize) -> Option<Frame> {
        self.frames().get(index).cloned()
    }

    fn first_from(&self, time: i64) -> usize {
        self.frames().partition_point(|frame| frame.time < time)
    }
}

/// What goes wrong with one connection.
#[derive(Clone)]
pub enum Fault {
    /// The whole answer is this status and these headers.
    Answer(String),
    /// It hangs up in the middle of the frame after so many.
    HangUpAfter(usize),
    /// After so many frames it sends nothing more, and stays open.
    StallAfter(usize),
    /// It sends each frame twice.
    Repeat,
}

struct Shared {
    protocol: Protocol,
    frames: Arc<dyn Frames>,
    faults: Mutex<VecDeque<Fault>>,
    requests: Mutex<Vec<String>>,
    is_over: AtomicBool,
    hangs_up: AtomicBool,
}

pub struct StandIn {
    /// As `--from` takes it.
    pub url: String,
    shared: Arc<Shared>,
}

impl StandIn {
    pub fn start(protocol: Protocol, frames: Arc<dyn Frames>) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let scheme = if protocol == Protocol::Jetstream { "ws" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let (faults, requests, is_over, hangs_up) = Default::default();
        let shared = Arc::new(Shared { protocol, frames, faults, requests, is_over, hangs_up });
        let own = shared.clone();
        std::thread::spawn(move || {
            while !own.is_over.load(Ordering::SeqCst) {
                let Ok((stream, _)) = listener.accept() else {
                    std::thread::sleep(POLL);
                    continue;
                };
                let own = own.clone();
                std::thread::spawn(move || own.serve(&stream).ok());
            }
        });
        Ok(Self { url, shared })
    }

    /// The next connections have one each.
    pub fn plan(&self, faults: impl IntoIterator<Item = Fault>) {
        self.shared.faults.lock().expect("nothing panics with it").extend(faults);
    }

    /// Ends the connection that has sent all there is.
    pub fn hang_up(&self) {
        self.shared.hangs_up.store(true, Ordering::SeqCst);
    }

    /// The head of each so far. By then its place among the frames is settled.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().expect("nothing panics with it").clone()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::SeqCst);
    }
}

fn number_after(text: &str, mark: &str) -> Option<i64> {
    text.split_once(mark)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl Shared {
    fn first_index(&self, head: &str) -> usize {
        let from = match self.protocol {
            Protocol::Jetstream => number_after(head, "cursor="),
            Protocol::Wikimedia => {
                number_after(head, r#"eqiad.mediawiki.recentchange","partition":0,"timestamp":"#)
                    .map(|millis| millis * 1_000)
            }
            Protocol::Mastodon => None,
        };
        self.frames.first_from(from.unwrap_or(i64::MAX))
    }

    fn greeting(&self, head: &str) -> String {
        if self.protocol != Protocol::Jetstream {
            return "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\nConnection: close\r\n\r\n:ok\n\n".into();
        }
        let key = head.lines().find_map(|line| line.strip_prefix("sec-websocket-key: ")).unwrap_or_default();
        let proof =
            BASE64_STANDARD.encode(Sha1::digest(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")));
        format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {proof}\r\n\r\n"
        )
    }

    fn encode(&self, Frame { time, event, data }: &Frame) -> Vec<u8> {
        let head = match (self.protocol, data.len()) {
            (Protocol::Jetstream, len @ ..126) => vec![0x81, len as u8],
            (Protocol::Jetstream, len @ ..65_536) => [&[0x81, 126][..], &(len as u16).to_be_bytes()].concat(),
            (Protocol::Jetstream, len) => [&[0x81, 127][..], &(len as u64).to_be_bytes()].concat(),
            (Protocol::Mastodon, _) => format!(":thump\nevent: {event}\ndata: ").into(),
            (Protocol::Wikimedia, _) => {
                let topic = |site: &str| format!(r#""topic":"{site}.mediawiki.recentchange","partition":0"#);
                let id = format!(
                    r#"[{{{},"timestamp":{}}},{{{},"offset":-1}}]"#,
                    topic("eqiad"),
                    time / 1_000,
                    topic("codfw")
                );
                format!("event: {event}\nid: {id}\ndata: ").into()
            }
        };
        [&head[..], data, if self.protocol == Protocol::Jetstream { b"" } else { b"\n\n" }].concat()
    }

    fn serve(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nonblocking(false)?;
        let lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(lines).join("\n");
        let first = self.first_index(&head);
        let fault = self.faults.lock().expect("nothing panics with it").pop_front();
        self.requests.lock().expect("nothing panics with it").push(head.clone());
        let mut out = BufWriter::with_capacity(64 << 10, stream);
        if let Some(Fault::Answer(answer)) = &fault {
            return write!(out, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
        out.write_all(self.greeting(&head).as_bytes())?;
        let mut sent = 0;
        while !self.is_over.load(Ordering::SeqCst) {
            let is_stalled = matches!(fault, Some(Fault::StallAfter(frames)) if frames == sent);
            let Some(frame) = self.frames.get(first + sent).filter(|_| !is_stalled) else {
                out.flush()?;
                if self.hangs_up.swap(false, Ordering::SeqCst) {
                    break;
                }
                std::thread::sleep(POLL);
                continue;
            };
            let bytes = self.encode(&frame);
            match fault {
                Some(Fault::HangUpAfter(frames)) if frames == sent => {
                    return out.write_all(&bytes[..bytes.len() / 2]);
                }
                Some(Fault::Repeat) => out.write_all(&bytes.repeat(2))?,
                _ => out.write_all(&bytes)?,
            }
            sent += 1;
        }
        Ok(())
    }
}
