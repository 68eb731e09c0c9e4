//! Keeps making the overall trend list of each busy stream that has holds, so that a campaign is caught while its signs
//! are fresh, whether or not anybody reads. The list also goes on record.

use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_core::Resolution;
use heyday_db::{Clock, wall_clock};

use crate::app::App;
use crate::backend::local::{WATCH, hourly_trends};
use crate::shown;

/// An event clock that has moved further between two looks is an import's. A look would then fall on a chance moment
/// of it, and what that held would stay held.
pub(crate) const IMPORT_MINUTES: i64 = 10;

pub(crate) async fn watch_for_campaigns(app: Arc<App>) {
    let mut minutes = BTreeMap::new();
    while let Ok(results) = app.results() {
        let db = results.db();
        let since = wall_clock() - WATCH.as_micros() as i64;
        tokio::time::sleep(WATCH).await;
        for stream in db.streams() {
            let minute = Resolution::Minute.bucket_of(db.newest(&stream.name).unwrap_or(0)).number;
            let is_steady = minutes
                .insert(stream.name.clone(), minute)
                .is_some_and(|last| minute - last <= IMPORT_MINUTES);
            let has_holds = !db.settings().policy(&stream.name).signals(stream.is_text()).is_empty();
            if has_holds
                && stream.last_write > Some(since)
                && (is_steady || db.settings().clock == Clock::Wall)
            {
                let query = hourly_trends(&stream.name);
                if let Ok(result) = results.get(&query).await {
                    shown::note(&app, &query, &result);
                }
            }
        }
    }
}
