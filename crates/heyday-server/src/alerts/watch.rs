//! Telling a rule's new episodes from those that go on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::{Resolution, WORLD};
use heyday_db::{Error, MetaDb, wall_clock};
use heyday_trend::{Formula, Story, Trend, VIRAL, label, tell};
use tokio::task::block_in_place;
use xxhash_rust::xxh3::xxh3_64;

use super::message::Finding;
use super::{AlertRule, Trigger};
use crate::app::App;
use crate::breaker::BRIEFLY;
use crate::problem::Problem;
use crate::read::{Content, Query, Subject};

/// How often a list by count is looked at, and one by rising.
const PACES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
const LEADERS: usize = 1_000;
const MAX_WAITING: i64 = 10_000;
const MAX_EPISODES: usize = 20_000;
/// The disk and the other replicas hear this often that an episode goes on.
const RENEWAL: Duration = Duration::from_secs(60);
/// For so many looks, a new term may wait for the model to find its story.
const LOOKS_FOR_MODEL: u8 = 2;
const SAME_RISE_MICROS: i64 = 10 * Resolution::Minute.micros();
/// An episode outlasts a stop of this length.
const LONGEST_STOP_MICROS: i64 = Resolution::Hour.micros();

async fn findings(app: &App, rule: &AlertRule) -> Result<Vec<Finding>, Problem> {
    let first = findings_among(app, rule, LEADERS).await?;
    // No more than `LEADERS` can have the least share that a rule may ask for.
    if first.len() < LEADERS || !matches!(rule.trigger, Trigger::Count(_)) {
        return Ok(first);
    }
    findings_among(app, rule, MAX_EPISODES).await
}

async fn findings_among(app: &App, rule: &AlertRule, k: usize) -> Result<Vec<Finding>, Problem> {
    let subject = match rule.trigger {
        Trigger::Count(least) | Trigger::Share(_, least) => Subject::AtLeast { least, k },
        _ => Subject::TrendList(Formula::default()),
    };
    let mut query =
        Query { scope: rule.scope.clone(), ..Query::overall(&rule.stream, rule.window_micros, subject) };
    let results = &app.store()?.results;
    Ok(match &results.get_fresh(&mut query).await?.content {
        Content::Leaders(list) => {
            let mut names =
                results.maker.names(&rule.stream, list.items.iter().map(|item| &*item.key)).into_iter();
            let findings = list.items.iter().map(|item| {
                let (key, lower, upper) = (item.key.to_vec().into(), item.lower, item.upper);
                Finding { key, name: names.next(), lower, upper, total: list.total, ..Finding::default() }
            });
            findings
                .filter(|it| !matches!(rule.trigger, Trigger::Share(share, _) if it.share() < share))
                .collect()
        }
        Content::TrendList(_, trend_list) => {
            let rows = Vec::from_iter(if rule.trigger == Trigger::Held {
                &trend_list.held
            } else {
                &trend_list.rising
            });
            let finding = |(trend, story): (&Trend, Option<Story<'_>>)| Finding {
                key: trend.figures.key.clone(),
                name: trend.name.clone(),
                lower: trend.figures.lower,
                upper: trend.figures.upper,
                total: trend_list.total,
                velocity: Some(trend.figures.velocity),
                signal: trend.signal,
                story: trend.story,
                awaits_model: trend.awaits_model,
                started_at: trend.since.unwrap_or(0),
                related: story.into_iter().flat_map(|story| story.related).map(String::from).collect(),
            };
            let holds = |(trend, _): &(&Trend, _)| {
                rule.trigger != Trigger::Viral || label(trend.figures.velocity) == VIRAL
            };
            tell(&rows, false).filter(holds).map(finding).collect()
        }
        _ => unreachable!("one of these was asked for"),
    })
}

struct Watcher<'a> {
    app: &'a App,
    rule: &'a AlertRule,
    meta_db: &'a MetaDb,
    folder: String,
    /// By the hashes of their items, when the rule last held.
    episodes: BTreeMap<u64, Instant>,
    renewed: Instant,
    /// How many looks each new item has waited for the model.
    waited: BTreeMap<u64, u8>,
}

impl<'a> Watcher<'a> {
    fn new(app: &'a App, rule: &'a AlertRule, meta_db: &'a MetaDb) -> Result<Self, Error> {
        let (now, oldest) =
            (Instant::now(), wall_clock() - LONGEST_STOP_MICROS.max(rule.quiet.as_micros() as i64));
        let episodes =
            meta_db.episodes(&rule.condition(), oldest)?.into_iter().map(|item| (item, now)).collect();
        Ok(Self {
            app,
            rule,
            meta_db,
            folder: meta_db.folder()?,
            episodes,
            renewed: now,
            waited: BTreeMap::new(),
        })
    }

    /// Whether each item's episode is this replica's. While nobody can tell, two alerts are better than none.
    async fn claim(&self, items: &[u64]) -> Vec<bool> {
        let Some(claims) = self.app.alert_claims.as_ref().filter(|_| !items.is_empty()) else {
            return vec![true; items.len()];
        };
        let (name, quiet) = (self.rule.condition(), self.rule.quiet.as_secs() as i64);
        let claimed = claims.call(BRIEFLY, |claims| claims.claim(&name, items, &self.folder, quiet)).await;
        claimed.unwrap_or_else(|_| vec![true; items.len()])
    }

    /// Or each of a story's terms would have an alert of its own.
    fn hold_back_for_model(&mut self, findings: &mut Vec<(u64, Finding)>) {
        let before = std::mem::take(&mut self.waited);
        findings.retain(|(item, finding)| {
            let looks = before.get(item).copied().unwrap_or(0);
            let waits = finding.awaits_model && looks < LOOKS_FOR_MODEL && !self.episodes.contains_key(item);
            self.waited.extend(waits.then_some((*item, looks + 1)));
            !waits
        });
    }

    async fn look(&mut self) -> Result<(), Problem> {
        let (rule, metrics, findings) =
            (self.rule, &self.app.metrics.alerts, findings(self.app, self.rule).await?);
        let (now, waiting) = (Instant::now(), metrics.waiting(rule));
        let mut findings =
            Vec::from_iter(findings.into_iter().map(|finding| (xxh3_64(&finding.key), finding)));
        self.hold_back_for_model(&mut findings);
        let mut room = ((MAX_WAITING - waiting.get()).max(0) as usize)
            .min(MAX_EPISODES.saturating_sub(self.episodes.len()));
        let len = findings.len();
        findings.retain(|(item, _)| match self.episodes.get_mut(item) {
            Some(seen) => std::mem::replace(seen, now) <= now,
            None => room.checked_sub(1).inspect(|&left| room = left).is_some(),
        });
        metrics.outcome(rule, "put_off").inc_by((len - findings.len()) as u64);

        let is_known = |item: &u64| self.episodes.contains_key(item);
        let over = Vec::from_iter(
            self.episodes.iter().filter(|&(_, &seen)| now - seen >= rule.quiet).map(|(&item, _)| item),
        );
        let items = Vec::from_iter(findings.iter().map(|&(item, _)| item));
        let is_renewal = !items.is_empty() && now - self.renewed >= RENEWAL.min(rule.quiet / 3);
        if over.is_empty() && items.iter().all(is_known) && !is_renewal {
            return Ok(());
        }
        // A story has one alert, whichever of its terms comes first. A term that began much later is news of its own.
        let mut told = Vec::from_iter(findings.iter().filter(|(item, _)| is_known(item)).map(|(_, it)| it));
        let new = findings.iter().zip(self.claim(&items).await).filter(|&((item, finding), is_own)| {
            let is_alike = |it: &&Finding| {
                it.story == finding.story && finding.started_at - it.started_at <= SAME_RISE_MICROS
            };
            let is_news = !is_known(item) && (finding.story == 0 || !told.iter().any(is_alike));
            told.extend(is_news.then_some(finding));
            is_news && is_own
        });
        let bodies = Vec::from_iter(new.map(|((_, finding), _)| finding.body(rule, &self.app.config.places)));
        block_in_place(|| {
            self.meta_db.note_episodes(
                [&rule.name, &rule.condition()],
                (&items, wall_clock()),
                &over,
                &bodies,
            )
        })?;
        waiting.inc_by(bodies.len() as i64);
        metrics.outcome(rule, "raised").inc_by(bodies.len() as u64);
        over.iter().for_each(|item| _ = self.episodes.remove(item));
        self.episodes.extend(items.into_iter().map(|item| (item, now)));
        self.renewed = now;
        Ok(())
    }
}

/// Why a rule may never hold, as after a typing error.
fn doubt(app: &App, rule: &AlertRule) -> Option<&'static str> {
    let (counts, settings) = (&app.store().ok()?.pipeline.counts, &app.local().ok()?.counting.settings);
    match counts.nature(&rule.stream) {
        Err(_) => Some("there is no such stream yet"),
        Ok((_, None)) => None,
        Ok((is_text, _))
            if rule.trigger == Trigger::Held && settings.policy(&rule.stream).signals(is_text).is_empty() =>
        {
            Some("its stream has no `holds`")
        }
        Ok(_) if rule.scope != WORLD && !counts.has_scope(&rule.stream, &rule.scope) => {
            Some("its scope has had no events yet")
        }
        Ok(_) => None,
    }
}

pub(crate) async fn watch(app: Arc<App>, rule: Arc<AlertRule>) {
    let (local, mut watcher, mut last_trouble) = (app.local().expect("it counts"), None, None);
    let pace = PACES[usize::from(!matches!(rule.trigger, Trigger::Count(_) | Trigger::Share(..)))];
    while !*app.is_stopping.borrow() {
        let look = async {
            let watcher = match &mut watcher {
                Some(watcher) => watcher,
                none => none.insert(block_in_place(|| Watcher::new(&app, &rule, &local.meta_db))?),
            };
            // What a feed reads while it catches up is old news.
            let is_current =
                local.counting.feed(&rule.stream).is_none_or(|feed| feed.caught_up_at().is_some());
            if is_current { watcher.look().await } else { Ok(()) }
        };
        let failure = look.await.err().map(|problem| problem.to_string());
        app.metrics.alerts.outcome(&rule, "unchecked").inc_by(failure.is_some().into());
        let trouble = doubt(&app, &rule).map(String::from).or(failure);
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != last_trouble) {
            tracing::warn!(rule = rule.name, stream = rule.stream, cause, "a rule raises no alerts for now");
        }
        last_trouble = trouble;
        tokio::time::sleep(pace).await;
    }
}
