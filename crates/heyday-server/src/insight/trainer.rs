//! Once a minute, each stream's overall list teaches its forecast, and its estimates of the time to a peak.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::{MICROS_PER_SECOND, Resolution};
use heyday_db::{Clock, MetaDb, wall_clock};
use heyday_trend::{Forecast, Precedents};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::app::{App, Store};
use crate::moderation::overall;
use crate::problem::Problem;
use crate::read::{Content, Query, Subject};

const POLL: Duration = Duration::from_millis(500);
/// By the wall clock, it looks this long before a minute is full.
const EARLY_MICROS: i64 = 3 * MICROS_PER_SECOND;
const IDLE_MICROS: i64 = 2 * Resolution::Hour.micros();
const SAVE: Duration = Duration::from_secs(50);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Learnt {
    pub forecast: Forecast,
    pub precedents: Precedents,
}

#[derive(Default)]
pub(crate) struct ModelState(Mutex<BTreeMap<String, Learnt>>);

impl ModelState {
    pub fn with<T>(&self, stream: &str, read: impl FnOnce(&Learnt) -> T) -> T {
        match self.0.lock().get(stream) {
            Some(learnt) => read(learnt),
            None => read(&Learnt::default()),
        }
    }

    fn load(&self, meta_db: &MetaDb, stream: &str) {
        let read =
            || anyhow::Ok(meta_db.model_state(stream)?.map(|json| serde_json::from_str(&json)).transpose()?);
        let learnt = read().unwrap_or_else(|error| {
            tracing::warn!(stream, %error, "what the forecasts had learnt cannot be read; they start again");
            None
        });
        self.0.lock().insert(stream.into(), learnt.unwrap_or_default());
    }

    fn save(&self, meta_db: &MetaDb, stream: &str) {
        let json = self.with(stream, |learnt| serde_json::to_string(learnt).expect("it is plain data"));
        if let Err(error) = meta_db.set_model_state(stream, &json) {
            tracing::warn!(stream, %error, "what the forecasts have learnt cannot be saved");
        }
    }
}

async fn learn(store: &Store, stream: &str) -> Result<(), Problem> {
    let outlook =
        store.results.get_fresh(&mut Query { subject: Subject::Outlook, ..overall(stream) }).await?;
    let trend_list = store.results.get_fresh(&mut overall(stream)).await?;
    let mut model_state = store.results.maker.model_state.0.lock();
    let learnt = model_state.entry(stream.into()).or_default();
    if let Content::Outlook(coverage, outlook) = &outlook.content {
        coverage.moment().into_iter().for_each(|now| learnt.forecast.observe(now, outlook));
    }
    if let Some((coverage, trend_list)) = trend_list.trend_list() {
        coverage.moment().into_iter().for_each(|now| learnt.precedents.observe(0, now, &trend_list.rising));
    }
    Ok(())
}

pub(crate) async fn train(app: Arc<App>) {
    // For each stream, the minute of its last lesson, and when its lessons were last saved.
    let mut known = BTreeMap::<String, (i64, Instant)>::new();
    while let (Ok(local), Ok(store)) = (app.local(), app.store()) {
        let (counts, settings, model_state) =
            (&store.pipeline.counts, &local.counting.settings, &store.results.maker.model_state);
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
            let minute = Resolution::Minute.bucket_of(now.unwrap_or(0)).number;
            let (last, saved) = known.entry(stream.clone()).or_insert_with(|| {
                tokio::task::block_in_place(|| model_state.load(&local.meta_db, &stream));
                (minute, Instant::now())
            });
            let is_due = std::mem::replace(last, minute) != minute && wall_clock() - written < IDLE_MICROS;
            if is_due && learn(store, &stream).await.is_ok() && saved.elapsed() >= SAVE {
                tokio::task::block_in_place(|| model_state.save(&local.meta_db, &stream));
                *saved = Instant::now();
            }
        }
        tokio::select! {
            () = tokio::time::sleep(POLL) => {}
            () = app.stopping() => {
                return tokio::task::block_in_place(|| known.keys().for_each(|stream| model_state.save(&local.meta_db, stream)));
            }
        }
    }
}
