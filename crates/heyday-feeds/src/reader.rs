//! Keeping a connection to the service: it goes on from its cursor, backs off, and notices silence and gaps.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use heyday_db::{FeedCursor, FeedState, FeedStatus, wall_clock};
use parking_lot::Mutex;
use reqwest::Client;
use tokio::time::{sleep, timeout};

use crate::connection::{Connection, Ending, client};
use crate::message::{BadFrame, Change, Message};
use crate::outliers::OutlierFilter;
use crate::service::bluesky::REWIND_MICROS;
use crate::source::Settings;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3_600);
/// A connection that lasted so long was a good one, and the next needs no long pause.
const STEADY: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(50);
/// A replay that starts more than this after the cursor has a gap.
const GAP_MICROS: i64 = 10_000_000;
/// A feed that is further behind is catching up.
const LIVE_MICROS: i64 = 15_000_000;
/// A time that is further ahead of the clock, or before 2001, is a fault.
const MAX_AHEAD_MICROS: i64 = 86_400_000_000;
const LEAST_MICROS: i64 = 1_000_000_000_000_000;

pub(crate) enum Item {
    Message(Message),
    /// The service cannot replay these times.
    Gap(Range<i64>),
}

pub(crate) struct Reader<'a> {
    settings: &'a Settings,
    status: &'a Mutex<FeedStatus>,
    items: SyncSender<Item>,
    /// How far it has handed on, which is ahead of what is stored.
    cursor: FeedCursor,
    outliers: OutlierFilter,
    /// The latest time that it has had.
    newest: i64,
    /// Up to this time, it reads again only for the accounts that were closed.
    counted_until: i64,
}

impl<'a> Reader<'a> {
    pub fn new(
        settings: &'a Settings,
        status: &'a Mutex<FeedStatus>,
        stored: &FeedCursor,
        items: SyncSender<Item>,
    ) -> Self {
        let mut cursor = stored.clone();
        let mut counted_until = 0;
        if stored.closed_since > 0 {
            cursor.time = stored.closed_since.min(stored.time);
            counted_until = stored.time - REWIND_MICROS;
        }
        Self {
            settings,
            status,
            items,
            cursor,
            outliers: OutlierFilter::default(),
            newest: stored.time,
            counted_until,
        }
    }

    /// Returns once `is_over`. It fails only if a feed that has never worked is refused.
    pub fn run(mut self, is_over: &AtomicBool) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stop = async {
            while !is_over.load(Ordering::SeqCst) {
                sleep(STOP_POLL).await;
            }
        };
        let outcome = runtime.block_on(async {
            tokio::select! {
                () = stop => Ok(()),
                outcome = self.keep_connected() => outcome,
            }
        });
        // A look-up of the host's name cannot be cancelled.
        runtime.shutdown_background();
        outcome
    }

    async fn keep_connected(&mut self) -> Result<()> {
        let Settings { source, stream, .. } = self.settings;
        let service = source.service.title();
        let client = client(self.settings)?;
        let mut pauses = BACKOFF.build();
        loop {
            let (started, newest) = (Instant::now(), self.newest);
            let Ending { cause, retry_after, is_refusal } = self.read_connection(&client).await;
            if is_refusal && self.cursor.time == 0 {
                bail!("{service} cannot be read: {cause}");
            }
            let was_connected = self.status.lock().cause.is_none();
            if was_connected
                && (started.elapsed() >= STEADY || source.service.replays() && self.newest > newest)
            {
                pauses = BACKOFF.build();
            }
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE);
            let pause = pause.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
            let seconds = pause.as_millis() as f64 / 1e3;
            // Wikimedia hangs up every 15 minutes.
            if was_connected && self.cursor.time > 0 {
                tracing::info!(
                    stream,
                    cause,
                    seconds,
                    "the connection to {service} has ended; connecting again"
                );
            } else {
                tracing::warn!(stream, cause, seconds, "{service} cannot be read; trying again");
            }
            self.set_state(FeedState::Down, Some(cause));
            sleep(pause).await;
        }
    }

    fn set_state(&self, state: FeedState, cause: Option<String>) {
        let mut status = self.status.lock();
        status.state = state;
        status.cause = cause;
    }

    async fn read_connection(&mut self, client: &Client) -> Ending {
        let Settings { source, stream, silence, .. } = self.settings;
        let silent = || Ending::new(format!("it has been silent for {} s", silence.as_secs()));
        let opened = timeout(*silence, Connection::open(client, self.settings, &self.cursor)).await;
        let mut connection = match opened.unwrap_or_else(|_| Err(silent())) {
            Ok(connection) => connection,
            Err(ending) => {
                self.status.lock().cause = Some(ending.cause.clone());
                return ending;
            }
        };
        self.status.lock().connections += 1;
        self.set_state(FeedState::Connecting, None);
        tracing::info!(stream, "connected to {}", source.service.title());

        let mut may_have_gap = true;
        let mut next = Ok(Message::default());
        loop {
            match next.and_then(|message| self.with_sound_time(message)) {
                Ok(message) => self.hand_on(message, &mut may_have_gap),
                Err(BadFrame(cause)) => self.note_bad_frame(&cause),
            }
            next = match timeout(*silence, connection.next()).await {
                Ok(Ok(next)) => next,
                Ok(Err(ending)) => {
                    self.hand_on(
                        self.with_sound_time(Message::default()).unwrap_or_default(),
                        &mut may_have_gap,
                    );
                    return ending;
                }
                Err(_) => return silent(),
            };
            // A backlog never has to wait for the network, and a stop must still be seen.
            tokio::task::consume_budget().await;
        }
    }

    /// Without a cursor of the service's, the time is the last at which the connection was known to work.
    fn with_sound_time(&self, message: Message) -> Result<Message, BadFrame> {
        let now = wall_clock();
        if !self.settings.source.service.replays() {
            return Ok(Message { time: Some(now), ..message });
        }
        let is_sound = message.time.is_none_or(|time| (LEAST_MICROS..now + MAX_AHEAD_MICROS).contains(&time));
        if is_sound { Ok(message) } else { Err(BadFrame("its time is far from this machine's".into())) }
    }

    fn hand_on(&mut self, mut message: Message, may_have_gap: &mut bool) {
        let Some(time) = message.time else { return };
        let now = wall_clock();
        self.outliers.apply(&mut message, &self.cursor, now);
        let confirmed = message.time.unwrap_or(time);
        let tolerance = if self.settings.source.service.replays() { GAP_MICROS } else { 0 };
        if self.newest == 0 || time <= self.newest + tolerance {
            *may_have_gap = false;
        } else if confirmed > self.newest + tolerance && std::mem::take(may_have_gap) {
            self.note_gap(self.newest..confirmed);
        }
        if time < self.counted_until && matches!(message.change, Change::New(..) | Change::Amendment(_)) {
            message.change = Change::None;
        }
        self.newest = self.newest.max(confirmed);
        message.advance(&mut self.cursor);
        let is_live = now - time <= LIVE_MICROS;
        self.status.lock().state = if is_live { FeedState::Live } else { FeedState::CatchingUp };
        // The batcher is gone only once all is over.
        self.items.send(Item::Message(message)).ok();
    }

    fn note_gap(&self, gap: Range<i64>) {
        let Settings { source, stream, .. } = self.settings;
        let seconds = ((gap.end - gap.start) / 1_000) as f64 / 1e3;
        let since = jiff::Timestamp::from_microsecond(gap.start).unwrap_or_default();
        let service = source.service.title();
        tracing::warn!(stream, seconds, since = %format_args!("{since:.0}"), "there is a gap of {seconds:.1} s, which {service} cannot replay");
        self.status.lock().gap = Some(gap.clone());
        self.items.send(Item::Gap(gap)).ok();
    }

    fn note_bad_frame(&self, cause: &str) {
        let mut status = self.status.lock();
        status.bad_frames += 1;
        if status.bad_frames.is_power_of_two() {
            tracing::warn!(
                stream = self.settings.stream,
                cause,
                so_far = status.bad_frames,
                "a frame was passed over"
            );
        }
    }
}
