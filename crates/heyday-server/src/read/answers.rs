//! Each answer is made once for all who ask, and made anew in the background before it is a second old.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::HeaderValue;
use heyday_store::{Clock, Disk, Frame, Halt, History, Pipeline, Reader, Refusal, Settings, wall_clock};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::question::{Question, Subject};
use super::replies::{ItemReply, ListReply, Setting};
use crate::problem::{Problem, to_json};

/// An answer is served as it is until the first age, and while it is being made anew until the second.
const FRESH: Duration = Duration::from_millis(450);
const USABLE: Duration = Duration::from_millis(800);
/// How long a reader waits for a new answer when there is an older one to give: briefly if a crowd of others
/// is under way too, and otherwise for longer.
const BRIEFLY: Duration = Duration::from_millis(20);
const CROWD: usize = 64;
const PATIENCE: Duration = Duration::from_millis(700);
/// An answer this old was left lying because nobody asked, not because the server is behind.
const FORGOTTEN: Duration = Duration::from_secs(60);
/// Counting is always a moment behind. Only a longer delay shows in `as_of`.
const NOTABLE_LAG: Duration = Duration::from_millis(200);
/// How many answers are made at once from cached sums, and how many from the history, which takes far longer
/// and may need a large sum.
const QUICK_MAKERS: usize = 2;
const SLOW_MAKERS: usize = 2;

pub(crate) struct Answer {
    pub json: Bytes,
    /// Weak, because it leaves out `as_of`: a list that has not changed keeps its tag.
    pub etag: HeaderValue,
    pub started: Instant,
    /// Of a list by count: the share of its items that are proven, and its total.
    pub figures: (f64, u64),
}

type Outcome = Result<Arc<Answer>, Problem>;

#[derive(Clone)]
struct ByBytes;

impl Weighter<Question, Arc<Answer>> for ByBytes {
    fn weight(&self, question: &Question, answer: &Arc<Answer>) -> u64 {
        // An item is in both the question and the answer.
        let copies = if matches!(question.subject, Subject::Item(_)) { 2 } else { 1 };
        (512 + question.scope.len() + copies * answer.json.len()) as u64
    }
}

pub(crate) struct Answers {
    pipeline: Arc<Pipeline>,
    reader: Reader,
    clock: Clock,
    disk: Arc<dyn Disk>,
    cache: Cache<Question, Arc<Answer>, ByBytes>,
    under_way: Mutex<HashMap<Question, watch::Receiver<Option<Outcome>>>>,
    quick_makers: Semaphore,
    slow_makers: Semaphore,
    idle_histories: Mutex<Vec<History>>,
}

impl Answers {
    pub fn new(pipeline: Arc<Pipeline>, disk: Arc<dyn Disk>, settings: &Settings) -> Self {
        Self {
            reader: Reader::new(pipeline.counts.clone()),
            pipeline,
            clock: settings.clock,
            disk,
            cache: Cache::with_weighter(4_096, settings.reply_cache_bytes() as u64, ByBytes),
            under_way: Mutex::default(),
            quick_makers: Semaphore::new(QUICK_MAKERS),
            slow_makers: Semaphore::new(SLOW_MAKERS),
            idle_histories: Mutex::default(),
        }
    }

    pub async fn get(self: &Arc<Self>, question: &Question) -> Outcome {
        let last = self.cache.get(question).map(|last| (last.started.elapsed(), last));
        match last.filter(|&(age, _)| age < FORGOTTEN) {
            Some((age, last)) if age < USABLE => {
                (age >= FRESH).then(|| self.make_anew(question));
                Ok(last)
            }
            Some((_, last)) => Box::pin(self.wait_a_while(question)).await.unwrap_or(Ok(last)),
            None => Box::pin(made(self.make_anew(question))).await,
        }
    }

    async fn wait_a_while(self: &Arc<Self>, question: &Question) -> Option<Outcome> {
        let mut making = std::pin::pin!(made(self.make_anew(question)));
        match timeout(BRIEFLY, &mut making).await {
            Err(_) if self.under_way.lock().len() <= CROWD => timeout(PATIENCE, making).await.ok(),
            outcome => outcome.ok(),
        }
    }

    /// Starts on an answer, unless that is under way. It goes on if nobody waits.
    fn make_anew(self: &Arc<Self>, question: &Question) -> watch::Receiver<Option<Outcome>> {
        let mut under_way = self.under_way.lock();
        if let Some(making) = under_way.get(question) {
            return making.clone();
        }
        let (sender, making) = watch::channel(None);
        under_way.insert(question.clone(), making.clone());
        let (answers, question) = (self.clone(), Arc::new(question.clone()));
        tokio::spawn(async move {
            let outcome = match answers.make_in_turn(&question, false).await {
                Err(Halt::NeedsHistory) => answers.make_in_turn(&question, true).await,
                made => made,
            };
            let outcome = outcome.map(Arc::new).map_err(|halt| Refusal::from(halt).into());
            match &outcome {
                Ok(answer) => answers.cache.insert(Question::clone(&question), answer.clone()),
                Err(_) => drop(answers.cache.remove(&*question)),
            }
            answers.under_way.lock().remove(&question);
            sender.send_replace(Some(outcome));
        });
        making
    }

    async fn make_in_turn(self: &Arc<Self>, question: &Arc<Question>, is_slow: bool) -> Result<Answer, Halt> {
        let _turn = if is_slow { &self.slow_makers } else { &self.quick_makers }.acquire().await;
        let (answers, question) = (self.clone(), question.clone());
        let making = tokio::task::spawn_blocking(move || {
            if !is_slow {
                return answers.make_from(None, &question);
            }
            let idle = answers.idle_histories.lock().pop();
            let history = idle.map_or_else(|| History::open(&*answers.disk), Ok)?;
            let answer = answers.make_from(Some(&history), &question);
            answers.idle_histories.lock().push(history);
            answer
        });
        making.await.map_err(|error| Halt::Refused(Refusal::Unavailable(error.to_string())))?
    }

    fn make_from(&self, history: Option<&History>, question: &Question) -> Result<Answer, Halt> {
        let (started, now, ask) = (Instant::now(), wall_clock(), question.ask());
        let lag = self
            .pipeline
            .stats()
            .uncounted_since
            .map(|since| since.elapsed())
            .filter(|&lag| lag > NOTABLE_LAG);
        let setting = |mut frame: Frame| {
            if self.clock == Clock::Wall {
                frame.as_of = Some((now - lag.unwrap_or_default().as_micros() as i64) / 1_000 * 1_000);
            }
            Setting::new(frame, &question.scope)
        };
        let mut figures = (1.0, 0);
        let mut json = match &question.subject {
            &Subject::ByCount { k } => {
                let (frame, list) = self.reader.list(history, ask, k, now)?;
                let proven = if list.is_proven(k) { 1.0 } else { list.proven() as f64 / k as f64 };
                figures = (proven, list.total);
                to_json(&ListReply::by_count(setting(frame), &list, k))
            }
            &Subject::Decayed { k, half_life_micros } => {
                let (frame, list) = self.reader.decayed(history, ask, (k, half_life_micros), now)?;
                to_json(&ListReply::decayed(setting(frame), &list))
            }
            Subject::Item(item_id) => {
                let (frame, (total, bounds)) = self.reader.item(history, ask, item_id.as_bytes(), now)?;
                let (lower, upper) = (bounds.lower, bounds.upper);
                to_json(&ItemReply { setting: setting(frame), total, item_id, count: lower, lower, upper })
            }
        };
        json.shrink_to_fit();
        let after_as_of = json.iter().position(|&byte| byte == b',').unwrap_or(0);
        let etag = format!("W/\"{:016x}\"", xxh3_64(&json[after_as_of..])).parse().expect("it is ASCII");
        Ok(Answer { json: json.into(), etag, started, figures })
    }
}

async fn made(mut making: watch::Receiver<Option<Outcome>>) -> Outcome {
    let outcome = making.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err(Problem::stopping()))
}
