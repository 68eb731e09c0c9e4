//! The accounts that were closed, until their posts are withdrawn. Finding those takes a read of the whole log, so many
//! accounts share one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use heyday_db::rest;
use parking_lot::Mutex;

use crate::sink::{Failure, Sink, retry};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// Searches take at most one part in so many of the time, unless one could not take all who wait.
const PAUSE_PER_COST: u32 = 50;
const MAX_ID_BYTES: usize = 1_024;
const SEARCH_BYTES: usize = 400_000;
const MAX_WAITING: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Closing {
    /// A replay from here has the closing again.
    pub cursor_time: i64,
    /// Later posts count, since the account has then been opened again.
    pub until: i64,
}

/// By the user's id.
#[derive(Default)]
pub(crate) struct Closings(Mutex<BTreeMap<String, Closing>>);

impl Closings {
    /// The user's earlier posts must all have been stored.
    pub fn add(&self, user: String, closing: Closing) {
        if user.len() <= MAX_ID_BYTES {
            let mut waiting = self.0.lock();
            let known = waiting.entry(user).or_insert(closing);
            known.until = known.until.max(closing.until);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.lock().len() >= MAX_WAITING
    }

    pub fn oldest(&self) -> Option<i64> {
        self.0.lock().values().map(|closing| closing.cursor_time).min()
    }

    /// The oldest, and whether those are all.
    fn next(&self) -> (Vec<(Closing, String)>, bool) {
        let mut all = Vec::from_iter(self.0.lock().iter().map(|(user, &closing)| (closing, user.clone())));
        all.sort_unstable();
        let (len, mut bytes) = (all.len(), 0);
        all.retain(|(_, user)| {
            bytes += user.len() + 21;
            bytes <= SEARCH_BYTES
        });
        let are_all = all.len() == len;
        (all, are_all)
    }

    pub fn keep_withdrawing(&self, sink: &impl Sink, is_over: &AtomicBool) -> Result<(), Failure> {
        let mut pause = LEAST_PAUSE;
        while rest(pause, is_over) {
            let started = Instant::now();
            let (closed, are_all) = self.next();
            if !closed.is_empty() {
                let users =
                    BTreeMap::from_iter(closed.iter().map(|(closing, user)| (user.clone(), closing.until)));
                let took = retry(is_over, || {
                    let started = Instant::now();
                    sink.withdraw_posts_of(&users).map(|()| started.elapsed())
                })?;
                pause = if are_all { LEAST_PAUSE.max(took * PAUSE_PER_COST) } else { started.elapsed() };
            }
            let mut waiting = self.0.lock();
            for (closing, user) in closed {
                if waiting.get(&user) == Some(&closing) {
                    waiting.remove(&user);
                }
            }
        }
        Ok(())
    }
}
