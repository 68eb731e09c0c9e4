//! Recording the trend lists that the public sees, and giving them back for a past time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use heyday_core::Resolution;
use heyday_query::{Answer, Query};
use heyday_trend::Hold;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;

use crate::app::App;
use crate::backend::QueryResult;
use crate::problem::Result;
use crate::stores::Listed;

const SAVE_EVERY: Duration = Duration::from_secs(10);

/// For the default list of the last hour. One that a list from elsewhere hides was not shown.
pub(crate) fn note(app: &App, query: &Query, result: &Arc<QueryResult>) {
    if !result.is_recorded.load(Ordering::Relaxed)
        && let Ok(local) = app.local()
        && app.external_lists.get(&query.stream, &query.scope).is_none()
    {
        local.shown_lists.note(query, result);
        result.is_recorded.store(true, Ordering::Relaxed);
    }
}

pub(crate) async fn keep_saving(app: Arc<App>) {
    while let Ok(local) = app.local() {
        let is_last = timeout(SAVE_EVERY, app.stopping()).await.is_ok();
        block_in_place(|| local.shown_lists.save(&local.meta_db, is_last));
        if is_last {
            return;
        }
    }
}

/// What was shown just before the query's time, less what is blocked or denied now. `None` if there is no record.
pub(crate) async fn recorded_list(app: &Arc<App>, query: &Query) -> Result<Option<Arc<QueryResult>>> {
    let (Ok(_), Some(at)) = (app.local(), query.at) else { return Ok(None) };
    let app = app.clone();
    let query = query.clone();
    let read = move || {
        let (local, db) = (app.local()?, app.db()?);
        let end = Resolution::Minute.bucket_of(at - 1).times().end;
        let Some(mut list) = local.shown_lists.find(&local.meta_db, &query, end) else {
            return Ok(None);
        };
        let moderation = db.moderation(&query.stream)?;
        let is_text = db.stream(&query.stream)?.is_text();
        let held_words = &db.settings().policy(&query.stream).held_words;
        let times = list.window.map_or(0..0, |(start, end)| start..end);
        for listed in &mut list.items {
            listed
                .insight
                .headline
                .take_if(|headline| held_words.hold_of(headline, true) == Some(Hold::Denied));
            listed.samples = db.sample_ids(&query, listed.item.as_bytes(), &times)?;
        }
        let is_shown = |Listed { item, .. }: &Listed| {
            let hold = held_words.hold_of_term(&moderation.rules, item.as_bytes(), item, is_text);
            !moderation.rules.is_blocked(item.as_bytes(), is_text) && hold != Some(Hold::Denied)
        };
        let answer = Answer::Rising(list.trend_list(is_shown));
        Ok(Some(Arc::new(QueryResult::new(&query, list.coverage(None), answer, Duration::ZERO))))
    };
    spawn_blocking(read).await?
}
