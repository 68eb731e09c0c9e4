//! Once a minute, each stream's overall list teaches its forecast, and its estimates of the time to a peak.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_engine::MICROS_PER_SECOND;
use heyday_engine::live::Grain;
use heyday_store::{Clock, Notebook, wall_clock};
use heyday_trend::{Forecast, Precedents};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::app::{App, Store};
use crate::moderation::overall;
use crate::problem::Problem;
use crate::read::{Content, Question, Subject};

const POLL: Duration = Duration::from_millis(500);
/// By the wall clock, it looks this long before a minute is full.
const EARLY_MICROS: i64 = 3 * MICROS_PER_SECOND;
const IDLE_MICROS: i64 = 2 * Grain::Hour.micros();
const SAVE: Duration = Duration::from_secs(50);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Learnt {
    pub forecast: Forecast,
    pub precedents: Precedents,
}

#[derive(Default)]
pub(crate) struct Lessons(Mutex<BTreeMap<String, Learnt>>);

impl Lessons {
    pub fn with<T>(&self, stream: &str, read: impl FnOnce(&Learnt) -> T) -> T {
        match self.0.lock().get(stream) {
            Some(learnt) => read(learnt),
            None => read(&Learnt::default()),
        }
    }

    fn load(&self, notebook: &Notebook, stream: &str) {
        let read =
            || anyhow::Ok(notebook.lessons(stream)?.map(|json| serde_json::from_str(&json)).transpose()?);
        let learnt = read().unwrap_or_else(|error| {
            tracing::warn!(stream, %error, "what the forecasts had learnt cannot be read; they start again");
            None
        });
        self.0.lock().insert(stream.into(), learnt.unwrap_or_default());
    }

    fn save(&self, notebook: &Notebook, stream: &str) {
        let json = self.with(stream, |learnt| serde_json::to_string(learnt).expect("it is plain data"));
        if let Err(error) = notebook.set_lessons(stream, &json) {
            tracing::warn!(stream, %error, "what the forecasts have learnt cannot be saved");
        }
    }
}

async fn learn(store: &Store, stream: &str) -> Result<(), Problem> {
    let outlook =
        store.answers.get_fresh(&mut Question { subject: Subject::Outlook, ..overall(stream) }).await?;
    let board = store.answers.get_fresh(&mut overall(stream)).await?;
    let mut lessons = store.answers.maker.lessons.0.lock();
    let learnt = lessons.entry(stream.into()).or_default();
    if let Content::Outlook(frame, outlook) = &outlook.content {
        frame.moment().into_iter().for_each(|now| learnt.forecast.observe(now, outlook));
    }
    if let Some((frame, board)) = board.board() {
        frame.moment().into_iter().for_each(|now| learnt.precedents.observe(0, now, &board.rising));
    }
    Ok(())
}

pub(crate) async fn look_out(app: Arc<App>) {
    // For each stream, the minute of its last lesson, and when its lessons were last saved.
    let mut known = BTreeMap::<String, (i64, Instant)>::new();
    while let (Ok(local), Ok(store)) = (app.local(), app.store()) {
        let (counts, settings, lessons) =
            (&store.pipeline.counts, &local.counting.settings, &store.answers.maker.lessons);
        for (stream, _) in counts.streams() {
            let (is_text, Some(written)) = counts.nature(&stream).unwrap_or_default() else { continue };
            if !settings.policy(&stream).warns_early(is_text) {
                continue;
            }
            let now = if settings.clock == Clock::Wall {
                Some(wall_clock() + EARLY_MICROS)
            } else {
                counts.newest(&stream)
            };
            let minute = Grain::Minute.bucket_of(now.unwrap_or(0)).number;
            let (last, saved) = known.entry(stream.clone()).or_insert_with(|| {
                tokio::task::block_in_place(|| lessons.load(&local.notebook, &stream));
                (minute, Instant::now())
            });
            let is_due = std::mem::replace(last, minute) != minute && wall_clock() - written < IDLE_MICROS;
            if is_due && learn(store, &stream).await.is_ok() && saved.elapsed() >= SAVE {
                tokio::task::block_in_place(|| lessons.save(&local.notebook, &stream));
                *saved = Instant::now();
            }
        }
        tokio::select! {
            () = tokio::time::sleep(POLL) => {}
            () = app.stopping() => {
                return tokio::task::block_in_place(|| known.keys().for_each(|stream| lessons.save(&local.notebook, stream)));
            }
        }
    }
}
