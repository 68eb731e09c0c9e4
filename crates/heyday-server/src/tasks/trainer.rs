//! Once a minute, each stream's overall list teaches its forecast, and its estimates of the time to a peak.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::{MICROS_PER_SECOND, Resolution};
use heyday_db::{Clock, StreamInfo, wall_clock};
use heyday_query::{Answer, Query, Subject};
use tokio::task::block_in_place;

use crate::app::App;
use crate::backend::local::{ResultCache, hourly_trends};
use crate::problem::Result;
use crate::tasks::holds::IMPORT_MINUTES;

const POLL: Duration = Duration::from_millis(500);
/// By the wall clock, it looks this long before a minute is full.
const EARLY_MICROS: i64 = 3 * MICROS_PER_SECOND;
const IDLE_MICROS: i64 = 2 * Resolution::Hour.micros();
const SAVE: Duration = Duration::from_secs(50);

async fn learn(results: &Arc<ResultCache>, stream: &str) -> Result<()> {
    let outlook = results.get_fresh(&Query { subject: Subject::Outlook, ..hourly_trends(stream) }).await?;
    let trends = results.get_fresh(&hourly_trends(stream)).await?;
    results.evaluator.model_state.update(stream, |learnt| {
        if let (Answer::Outlook(prospects), Some(now)) = (&outlook.answer, outlook.coverage.moment()) {
            learnt.forecast.observe(now, prospects);
        }
        if let Some(now) = trends.coverage.moment() {
            learnt.precedents.observe(0, now, &trends.trend_list().rising);
        }
    });
    Ok(())
}

/// Where one stream's training stands.
struct Training {
    seen_minute: i64,
    learnt_minute: i64,
    saved: Instant,
}

pub(crate) async fn train(app: Arc<App>) {
    let mut known = BTreeMap::<String, Training>::new();
    while let (Ok(local), Ok(results)) = (app.local(), app.results()) {
        let db = results.db();
        let settings = db.settings();
        let model_state = &results.evaluator.model_state;
        for info in db.streams() {
            let is_text = info.is_text();
            let StreamInfo { name: stream, last_write: Some(written), .. } = info else { continue };
            if !settings.policy(&stream).warns_early(is_text) {
                continue;
            }
            let now = match settings.clock {
                Clock::Wall => wall_clock() + EARLY_MICROS,
                Clock::Event => db.newest(&stream).unwrap_or(0),
            };
            let minute = Resolution::Minute.bucket_of(now).number;
            let training = known.entry(stream.clone()).or_insert_with(|| {
                block_in_place(|| model_state.load(&local.meta_db, &stream));
                Training { seen_minute: minute, learnt_minute: minute, saved: Instant::now() }
            });
            let is_importing = minute - std::mem::replace(&mut training.seen_minute, minute) > IMPORT_MINUTES;
            if is_importing || std::mem::replace(&mut training.learnt_minute, minute) == minute {
                continue;
            }
            if wall_clock() - written < IDLE_MICROS
                && learn(results, &stream).await.is_ok()
                && training.saved.elapsed() >= SAVE
            {
                block_in_place(|| model_state.save(&local.meta_db, &stream));
                training.saved = Instant::now();
            }
        }
        if tokio::time::timeout(POLL, app.stopping()).await.is_ok() {
            for stream in known.keys() {
                block_in_place(|| model_state.save(&local.meta_db, stream));
            }
            return;
        }
    }
}
