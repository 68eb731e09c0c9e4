//! Keeping one misdated frame from moving the cursor: ahead it would lose events, and back it would repeat them.

use std::collections::HashMap;
use std::ops::Range;

use heyday_db::FeedCursor;

use crate::message::Message;

/// A time so near the clock needs no second frame to confirm it. A replay goes back further than this is ahead.
const PRESENT_MICROS: Range<i64> = -15_000_000..1_000_000;

/// The last two values of a series.
struct Median([i64; 2]);

impl Median {
    /// Of those and this one. In a rising series that is the one before it.
    fn next(&mut self, value: i64) -> i64 {
        let mut three = [self.0[0], self.0[1], value];
        self.0 = [self.0[1], value];
        three.sort_unstable();
        three[1]
    }
}

#[derive(Default)]
pub(crate) struct OutlierFilter {
    time: Option<Median>,
    positions: HashMap<(String, i32), Median>,
}

impl OutlierFilter {
    /// Gives the message a time and positions that it is safe to go on from.
    pub fn apply(&mut self, message: &mut Message, cursor: &FeedCursor, now: i64) {
        if let Some(time) = &mut message.time {
            let first = if cursor.time > 0 { cursor.time } else { now.min(*time) };
            let median = self.time.get_or_insert(Median([first; 2]));
            *time = if PRESENT_MICROS.contains(&(*time - now)) {
                median.0 = [*time; 2];
                *time
            } else {
                median.next(*time)
            };
        }
        message.positions.retain(|(topic, partition, _)| cursor.has_room_for(topic, *partition));
        for (topic, partition, position) in &mut message.positions {
            let stored = cursor.topics.get(topic).and_then(|partitions| partitions.get(partition));
            let first = stored.copied().unwrap_or((now / 1_000).min(*position));
            let median = self.positions.entry((topic.clone(), *partition)).or_insert(Median([first; 2]));
            *position = median.next(*position);
        }
        // The cursor may have had room for only some of them.
        self.positions.retain(|(topic, partition), _| cursor.has_room_for(topic, *partition));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    /// The cursor's time and position after frames that are dated so many seconds from now.
    fn cursor_after(seconds: &[i64]) -> [i64; 2] {
        let (mut filter, mut cursor) = (OutlierFilter::default(), FeedCursor::default());
        for second in seconds.iter().map(|seconds| NOW + seconds) {
            let positions = vec![("topic".into(), 0, second * 1_000)];
            let mut message = Message { time: Some(second * 1_000_000), positions, ..Message::default() };
            filter.apply(&mut message, &cursor, NOW * 1_000_000);
            message.advance(&mut cursor);
        }
        [cursor.time / 1_000_000 - NOW, cursor.topics["topic"][&0] / 1_000 - NOW]
    }

    #[test]
    fn one_misdated_frame_moves_nothing() {
        assert_eq!(cursor_after(&[-2, -1, 3_600]), [-1, -1]);
        assert_eq!(cursor_after(&[-2, -1, -1_200]), [-1, -2]);
        assert_eq!(cursor_after(&[-902, -901, -100]), [-901, -901]);
        assert_eq!(cursor_after(&[3_600]), [0, 0]);
    }

    #[test]
    fn it_follows_a_backlog_and_a_clock_that_is_ahead() {
        assert_eq!(cursor_after(&[-900, -600, -300]), [-600, -600]);
        assert_eq!(cursor_after(&[60, 61, 62]), [61, 61]);
    }
}
