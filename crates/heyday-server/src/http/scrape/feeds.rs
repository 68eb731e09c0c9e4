//! The figures of live feeds.

use heyday_db::{Db, FeedState, wall_clock};

use crate::config::Counting;
use crate::metrics::Scrape;

pub(super) fn register(db: &Db, counting: &Counting, scrape: &mut Scrape) {
    // The cursors are there for feeds that `heyday send` reads too.
    let help = "How long the times were that the service could not replay";
    let gaps = scrape.counters("feed_gap_seconds", ["stream", "feed"], help);
    let lags = scrape.gauges(
        "feed_lag_seconds",
        ["stream", "feed"],
        "How far the stored cursor is behind the clock",
    );
    for (stream, feed, cursor) in db.feed_cursors() {
        gaps([&stream, &feed], (cursor.gap_micros.max(0) as u64).div_ceil(1_000_000));
        lags([&stream, &feed], wall_clock().saturating_sub(cursor.time).max(0) as f64 / 1e6);
    }
    let connected =
        scrape.gauges("feed_connected", ["stream"], "1 while the server is connected to the service");
    let connections = scrape.counters("feed_connections", ["stream"], "Connections that were made");
    let bad_frames =
        scrape.counters("feed_bad_frames", ["stream"], "Frames that could not be read, or were too large");
    for (stream, status) in counting.feeds.iter().filter_map(|feed| Some((feed.stream(), feed.status()?))) {
        connected([stream], u8::from(matches!(status.state, FeedState::Live | FeedState::CatchingUp)).into());
        connections([stream], status.connections);
        bad_frames([stream], status.bad_frames);
    }
}
