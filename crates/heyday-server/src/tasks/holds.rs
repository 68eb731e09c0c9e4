//! Keeps making the overall trend list of each busy stream that has holds, so that a campaign is caught while its signs
//! are fresh, whether or not anybody reads.

use std::sync::Arc;

use heyday_db::wall_clock;

use crate::app::App;
use crate::backend::local::{WATCH, hourly_trends};

pub(crate) async fn watch_for_campaigns(app: Arc<App>) {
    while let Ok(results) = app.results() {
        let since = wall_clock() - WATCH.as_micros() as i64;
        tokio::time::sleep(WATCH).await;
        for stream in results.db().streams() {
            let signals = results.db().settings().policy(&stream.name).signals(stream.is_text());
            if stream.last_write > Some(since) && !signals.is_empty() {
                results.get(&hourly_trends(&stream.name)).await.ok();
            }
        }
    }
}
