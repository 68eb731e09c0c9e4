//! One hour, bucket by bucket: an audit of its live segments, and the summaries that take their place.

mod audit;
mod leaders;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use hashbrown::HashMap;
use heyday_core::wire::Put;
use heyday_core::{
    Bucket, BucketBudget, Horizon, MICROS_PER_SECOND, Resolution, ScopeSize, WORLD, share_out,
};
use heyday_db::{Audit, Offsets, is_country};
use heyday_sketch::Summary;
use serde::{Deserialize, Serialize};

pub(crate) use self::audit::Live;
use self::audit::{Auditor, TOP};
use self::leaders::Leaders;
use crate::recount::{Ask, Dealt, Piles, Shape, Share, columns, each_row, numbers, texts};
use crate::table::digest_of_users;
use crate::{Archive, Count, Period, Resources, Totals};

/// More than a server can be set to count.
const MAX_SCOPES: usize = 250_000;

/// It gets a scope, an item, its exact count, and what the live path counted of it.
type Visit<'a> = dyn FnMut(&str, &[u8], u64, u64) + 'a;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hour {
    pub stream: String,
    pub hour: i64,
    /// The stream's clock, and the oldest buckets that it keeps.
    pub now: i64,
    pub horizon: [i64; 3],
    pub banned: Vec<String>,
    pub cut: Offsets,
    /// Where the events of the live segments begin. Without it there is no audit of their bounds.
    pub live_from: Option<Offsets>,
    /// The weight that the server knows its rules to have counted.
    pub counted: u64,
    /// Whether another replica may have judged some of the archive's rows.
    pub is_shared: bool,
    pub whole_scopes: Option<BTreeSet<String>>,
    /// To take the counts from this revision of a published table, and whether that must have had the same bans.
    pub table: Option<(u32, bool)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Recounted {
        totals: Totals,
        audit: Audit,
        has_other_bans: bool,
    },
    /// The archive has this much less than the server counted.
    Short(u64),
    /// The table has events that the server has yet to count.
    Ahead,
    OtherBans,
}

impl Hour {
    /// In the order of the segments.
    fn buckets(&self) -> Vec<Bucket> {
        let times = Period::hour(self.hour).times();
        let of_resolution = |resolution: Resolution| {
            (resolution.bucket_of(times.start).number..resolution.bucket_of(times.end).number)
                .map(move |number| Bucket { resolution, number })
        };
        Resolution::ALL
            .into_iter()
            .flat_map(of_resolution)
            .filter(|&bucket| Horizon(self.horizon).keeps(bucket))
            .collect()
    }

    fn ask(&self, buckets: &[Bucket]) -> Ask {
        let period = Period::hour(self.hour);
        let of_slot = |time: i64| {
            let places = Resolution::ALL
                .into_iter()
                .filter_map(|resolution| buckets.binary_search(&resolution.bucket_of(time)).ok());
            places.map(|place| place as u16).collect()
        };
        let slots = period.times().step_by(Resolution::FiveSeconds.micros() as usize).map(of_slot);
        Ask {
            stream: self.stream.clone(),
            shape: Shape::Buckets(slots.collect()),
            period,
            banned: self.banned.clone(),
            cut: Some(self.cut.clone()),
            live_from: self.live_from.clone(),
        }
    }

    fn has_scope(&self, scope: &str) -> bool {
        self.whole_scopes
            .as_ref()
            .is_none_or(|whole| scope == WORLD || is_country(scope) || whole.contains(scope))
    }

    /// `live` gives each bucket's scopes in turn, and `keep` takes the new summaries.
    pub fn recount(
        &self,
        archive: &Archive,
        resources: &Resources<'_>,
        mut live: impl FnMut(Bucket) -> Result<BTreeMap<String, Live>>,
        mut keep: impl FnMut(Bucket, &str, Summary) -> Result<()>,
    ) -> Result<Outcome> {
        let (buckets, mut has_other_bans) = (self.buckets(), false);
        let ask = self.ask(&buckets);
        let dealt = match self.table {
            None => archive.deal(&ask, resources)?,
            Some((number, needs_same_bans)) => {
                let table = archive
                    .table(&self.stream, Count::Minutes, &ask.period, Some(number))?
                    .context("the table is gone")?;
                has_other_bans = table.revision.banned_users != digest_of_users(&self.banned);
                let is_ahead = |(source, reach): (&String, &BTreeMap<i32, i64>)| {
                    let cut = self.cut.get(source);
                    cut.is_some_and(|cut| {
                        reach.iter().any(|(partition, reach)| cut.get(partition).unwrap_or(&0) < reach)
                    })
                };
                match table.revision.events.reach.iter().any(is_ahead) {
                    true => return Ok(Outcome::Ahead),
                    false if has_other_bans && needs_same_bans => return Ok(Outcome::OtherBans),
                    false => deal_table(archive, &table, &ask, resources)?,
                }
            }
        };
        let doubt = if self.is_shared { dealt.totals.arguable } else { 0 };
        if dealt.totals.counted + doubt < self.counted {
            return Ok(Outcome::Short(self.counted - dealt.totals.counted));
        }

        let piles = self.deal_by_bucket(&dealt, &ask.shape, buckets.len(), resources)?;
        let Totals { counted, repeats, banned, .. } = dealt.totals;
        let missed = counted.saturating_sub(self.counted);
        let mut audit = Audit {
            hour: self.hour,
            precision_ppm: 1_000_000,
            counted,
            missed,
            repeats,
            banned,
            ..Audit::default()
        };
        for (pile, &bucket) in buckets.iter().enumerate() {
            let live = live(bucket)?
                .into_iter()
                .filter(|(scope, _)| self.live_from.is_some() && self.has_scope(scope))
                .collect();
            let auditor = self.live_from.is_some().then(|| Auditor::new(&live, doubt, missed + doubt));
            let summaries = self.settle(bucket, (&piles, pile), (&live, auditor), &mut audit)?;
            summaries
                .into_iter()
                .try_for_each(|(scope, leaders)| keep(bucket, &scope, leaders.summary()?))?;
        }
        Ok(Outcome::Recounted { totals: dealt.totals, audit, has_other_bans })
    }

    fn deal_by_bucket(
        &self,
        dealt: &Dealt,
        shape: &Shape,
        buckets: usize,
        resources: &Resources<'_>,
    ) -> Result<Arc<Piles>> {
        let piles = Piles::new(buckets.max(1), &resources.scratch)?;
        resources.share(("Counting", dealt.items.len()), |parts| {
            let (context, mut dealer) = (resources.context()?, piles.dealer(resources.dealer_bytes()));
            for part in parts {
                dealt.groups(shape, part)?.run(&context, |batch| {
                    let texts = ["scope", "item_id"].map(|name| batch[name].as_binary::<i32>());
                    let [buckets, counts, lives] =
                        ["bucket", "count", "live"].map(|name| numbers(&batch, name));
                    (0..batch.num_rows()).try_for_each(|row| {
                        let [scope, item] = texts.map(|column| column.value(row));
                        dealer.deal(buckets.value(row) as usize, scope.len() + item.len() + 26, |out| {
                            [scope, item].into_iter().for_each(|text| out.bytes(text));
                            [counts, lives]
                                .into_iter()
                                .for_each(|column| out.number(column.value(row) as u64));
                        })
                    })
                })?;
            }
            dealer.finish()
        })?;
        Ok(piles)
    }

    /// Reads a bucket twice: to learn each scope's share of the segment, and to fill it.
    fn settle(
        &self,
        bucket: Bucket,
        (piles, pile): (&Arc<Piles>, usize),
        (live, mut auditor): (&BTreeMap<String, Live>, Option<Auditor<'_>>),
        audit: &mut Audit,
    ) -> Result<BTreeMap<String, Leaders>> {
        let each = |visit: &mut Visit<'_>| {
            piles.read(pile).try_for_each(|rows| {
                each_row(&rows?, |from| {
                    let (scope, item, count, live) =
                        (from.text()?, from.sized()?, from.number()?, from.number()?);
                    self.has_scope(scope).then(|| visit(scope, item, count, live));
                    Some(())
                })
            })
        };
        let mut claims = HashMap::<String, (ScopeSize, u64)>::from_iter(
            live.keys().map(|scope| (scope.clone(), Default::default())),
        );
        each(&mut |scope, _, count, live| {
            if claims.len() <= MAX_SCOPES {
                let (claim, counted) = claims.entry_ref(scope).or_default();
                claim.add(ScopeSize { entries: usize::from(count > 0), total: count });
                *counted += live;
            }
        })?;
        ensure!(claims.len() <= MAX_SCOPES, "the hour has more than {MAX_SCOPES} scopes, which is the limit");
        let mut claimed = Vec::from_iter(claims.iter().map(|(scope, &(claim, _))| (scope.as_str(), claim)));
        claimed.retain(|(_, claim)| claim.entries > 0);
        claimed.sort_by_key(|&(scope, _)| scope);
        let shares = share_out(claimed, BucketBudget::new(bucket, self.now, 0));
        let mut scopes =
            HashMap::<&str, Leaders>::from_iter(shares.map(|(scope, len)| (scope, Leaders::new(len))));

        let listed = live
            .get(WORLD)
            .filter(|_| bucket.resolution == Resolution::Hour)
            .map(|live| live.published.top(TOP).entries);
        let mut truths =
            HashMap::<&[u8], u64>::from_iter(listed.iter().flatten().map(|entry| (entry.key, 0)));
        let mut leaders = Leaders::new(2 * TOP);
        each(&mut |scope, item, count, live| {
            scopes.get_mut(scope).into_iter().for_each(|leaders| leaders.add(item, count));
            if let Some(truth) =
                auditor.as_mut().filter(|_| live > 0).map(|auditor| auditor.check(scope, item, live))
                && listed.is_some()
                && scope == WORLD
            {
                leaders.add(item, truth);
                truths.get_mut(item).into_iter().for_each(|known| *known = truth);
            }
        })?;
        if let Some(mut auditor) = auditor {
            claims.iter().for_each(|(scope, &(_, counted))| auditor.check_total(scope, counted));
            auditor.finish();
            audit.checked_bounds += auditor.checked;
            audit.broken_bounds += auditor.broken;
            if listed.is_some() {
                let leaders =
                    Vec::from_iter(leaders.summary()?.top(2 * TOP).entries.iter().map(|entry| entry.lower));
                [audit.precision_ppm, audit.rank_error_ppm] = auditor.grade(&leaders, |item| truths[item]);
            }
        }
        Ok(scopes.into_iter().map(|(scope, leaders)| (scope.into(), leaders)).collect())
    }
}

/// A table by the minute has, for each item and list of scopes, what is left of its `counted` weight.
fn deal_table(
    archive: &Archive,
    table: &crate::Table,
    ask: &Ask,
    resources: &Resources<'_>,
) -> Result<Dealt> {
    let (text, number) = (DataType::Utf8, DataType::Int64);
    let fields = [
        ("item_id", &text),
        ("scopes", &text),
        ("minute", &number),
        ("count", &number),
        ("counted", &number),
    ];
    let schema = Schema::new(fields.map(|(name, kind)| Field::new(name, kind.clone(), true)).to_vec());
    let (wanted, slices) = (
        columns(&schema, &fields.map(|(name, _)| name)),
        table.slices(None, |_| true).collect::<Result<Vec<_>>>()?,
    );
    let items = resources.piles_for(slices.iter().map(|slice| slice.rows).sum())?;
    resources.share(("Reading", slices.len()), |parts| {
        let mut dealer = items.dealer(resources.dealer_bytes());
        for part in parts {
            archive.scan(&slices[part], &wanted, |batch| {
                let [items, scopes] = ["item_id", "scopes"].map(|name| texts(&batch, name));
                let numbers = ["minute", "count", "counted"].map(|name| numbers(&batch, name));
                (0..batch.num_rows()).try_for_each(|row| {
                    let [minute, exact, counted] = numbers.map(|column| column.value(row));
                    ensure!(
                        (0..60).contains(&minute) && (0..=counted).contains(&exact),
                        "a row makes no sense"
                    );
                    let [item, scopes] = [items, scopes].map(|column| column.value(row).as_bytes());
                    let time = ask.period.times().start + minute * 60 * MICROS_PER_SECOND;
                    Share { item, scopes, user: &[], time, exact: exact as u64, live: counted as u64 }
                        .deal(ask, &mut dealer)
                })
            })?;
        }
        dealer.finish()
    })?;
    Ok(Dealt { totals: table.revision.events.clone(), items })
}
