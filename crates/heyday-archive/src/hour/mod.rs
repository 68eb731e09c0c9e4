//! One hour, bucket by bucket: an audit of its live segments, and the summaries that take their place.

mod audit;
mod top_k;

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

pub(crate) use self::audit::LiveSummary;
use self::audit::{Auditor, TOP};
use self::top_k::TopK;
use crate::recount::{
    Contribution, Grouping, Partitioned, RecountSpec, SpillFile, columns, each_row, numbers, texts,
};
use crate::table::digest_of_users;
use crate::{Archive, Count, Period, Resources, Totals};

/// More than a server can be set to count.
const MAX_SCOPES: usize = 250_000;

/// It gets a scope, an item, its exact count, and what the live path counted of it.
type Visit<'a> = dyn FnMut(&str, &[u8], u64, u64) + 'a;

#[derive(Serialize, Deserialize)]
pub(crate) struct HourRecount {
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
pub(crate) enum HourOutcome {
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

impl HourRecount {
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

    fn spec(&self, buckets: &[Bucket]) -> RecountSpec {
        let period = Period::hour(self.hour);
        let of_slot = |time: i64| {
            let places = Resolution::ALL
                .into_iter()
                .filter_map(|resolution| buckets.binary_search(&resolution.bucket_of(time)).ok());
            places.map(|place| place as u16).collect()
        };
        let slots = period.times().step_by(Resolution::FiveSeconds.micros() as usize).map(of_slot);
        RecountSpec {
            stream: self.stream.clone(),
            grouping: Grouping::Buckets(slots.collect()),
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
        mut live: impl FnMut(Bucket) -> Result<BTreeMap<String, LiveSummary>>,
        mut keep: impl FnMut(Bucket, &str, Summary) -> Result<()>,
    ) -> Result<HourOutcome> {
        let (buckets, mut has_other_bans) = (self.buckets(), false);
        let spec = self.spec(&buckets);
        let partitioned = match self.table {
            None => archive.partition(&spec, resources)?,
            Some((number, needs_same_bans)) => {
                let table = archive
                    .table(&self.stream, Count::Minutes, &spec.period, Some(number))?
                    .context("the table is gone")?;
                has_other_bans = table.revision.banned_users != digest_of_users(&self.banned);
                let is_ahead = |(source, reach): (&String, &BTreeMap<i32, i64>)| {
                    let cut = self.cut.get(source);
                    cut.is_some_and(|cut| {
                        reach.iter().any(|(partition, reach)| cut.get(partition).unwrap_or(&0) < reach)
                    })
                };
                match table.revision.events.reach.iter().any(is_ahead) {
                    true => return Ok(HourOutcome::Ahead),
                    false if has_other_bans && needs_same_bans => return Ok(HourOutcome::OtherBans),
                    false => partition_table(archive, &table, &spec, resources)?,
                }
            }
        };
        let tolerance = if self.is_shared { partitioned.totals.arguable } else { 0 };
        if partitioned.totals.counted + tolerance < self.counted {
            return Ok(HourOutcome::Short(self.counted - partitioned.totals.counted));
        }

        let spill = self.partition_by_bucket(&partitioned, &spec.grouping, buckets.len(), resources)?;
        let Totals { counted, repeats, banned, .. } = partitioned.totals;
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
        for (part, &bucket) in buckets.iter().enumerate() {
            let live = live(bucket)?
                .into_iter()
                .filter(|(scope, _)| self.live_from.is_some() && self.has_scope(scope))
                .collect();
            let auditor =
                self.live_from.is_some().then(|| Auditor::new(&live, tolerance, missed + tolerance));
            let summaries = self.recount_bucket(bucket, (&spill, part), (&live, auditor), &mut audit)?;
            summaries.into_iter().try_for_each(|(scope, top)| keep(bucket, &scope, top.summary()?))?;
        }
        Ok(HourOutcome::Recounted { totals: partitioned.totals, audit, has_other_bans })
    }

    fn partition_by_bucket(
        &self,
        partitioned: &Partitioned,
        grouping: &Grouping,
        buckets: usize,
        resources: &Resources<'_>,
    ) -> Result<Arc<SpillFile>> {
        let spill = SpillFile::new(buckets.max(1), &resources.scratch)?;
        resources.in_parallel(("Counting", partitioned.items.len()), |parts| {
            let (context, mut writer) = (resources.context()?, spill.writer(resources.writer_bytes()));
            for part in parts {
                partitioned.groups(grouping, part)?.run(&context, |batch| {
                    let texts = ["scope", "item_id"].map(|name| batch[name].as_binary::<i32>());
                    let [buckets, counts, lives] =
                        ["bucket", "count", "live"].map(|name| numbers(&batch, name));
                    (0..batch.num_rows()).try_for_each(|row| {
                        let [scope, item] = texts.map(|column| column.value(row));
                        writer.write(buckets.value(row) as usize, scope.len() + item.len() + 26, |out| {
                            [scope, item].into_iter().for_each(|text| out.bytes(text));
                            [counts, lives]
                                .into_iter()
                                .for_each(|column| out.number(column.value(row) as u64));
                        })
                    })
                })?;
            }
            writer.finish()
        })?;
        Ok(spill)
    }

    /// Reads a bucket twice: to learn each scope's share of the segment, and to fill it.
    fn recount_bucket(
        &self,
        bucket: Bucket,
        (spill, part): (&Arc<SpillFile>, usize),
        (live, mut auditor): (&BTreeMap<String, LiveSummary>, Option<Auditor<'_>>),
        audit: &mut Audit,
    ) -> Result<BTreeMap<String, TopK>> {
        let each = |visit: &mut Visit<'_>| {
            spill.read(part).try_for_each(|rows| {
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
        let mut scopes = HashMap::<&str, TopK>::from_iter(shares.map(|(scope, len)| (scope, TopK::new(len))));

        let listed = live
            .get(WORLD)
            .filter(|_| bucket.resolution == Resolution::Hour)
            .map(|live| live.published.top(TOP).entries);
        let mut truths =
            HashMap::<&[u8], u64>::from_iter(listed.iter().flatten().map(|entry| (entry.key, 0)));
        let mut top = TopK::new(2 * TOP);
        each(&mut |scope, item, count, live| {
            scopes.get_mut(scope).into_iter().for_each(|top| top.add(item, count));
            if let Some(truth) =
                auditor.as_mut().filter(|_| live > 0).map(|auditor| auditor.check(scope, item, live))
                && listed.is_some()
                && scope == WORLD
            {
                top.add(item, truth);
                truths.get_mut(item).into_iter().for_each(|known| *known = truth);
            }
        })?;
        if let Some(mut auditor) = auditor {
            claims.iter().for_each(|(scope, &(_, counted))| auditor.check_total(scope, counted));
            auditor.finish();
            audit.checked_bounds += auditor.checked;
            audit.broken_bounds += auditor.broken;
            if listed.is_some() {
                let top = Vec::from_iter(top.summary()?.top(2 * TOP).entries.iter().map(|entry| entry.lower));
                [audit.precision_ppm, audit.rank_error_ppm] = auditor.grade(&top, |item| truths[item]);
            }
        }
        Ok(scopes.into_iter().map(|(scope, top)| (scope.into(), top)).collect())
    }
}

/// A table by the minute has, for each item and list of scopes, what is left of its `counted` weight.
fn partition_table(
    archive: &Archive,
    table: &crate::Table,
    spec: &RecountSpec,
    resources: &Resources<'_>,
) -> Result<Partitioned> {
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
    let items = resources.spill_file_for(slices.iter().map(|slice| slice.rows).sum())?;
    resources.in_parallel(("Reading", slices.len()), |parts| {
        let mut writer = items.writer(resources.writer_bytes());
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
                    let time = spec.period.times().start + minute * 60 * MICROS_PER_SECOND;
                    Contribution { item, scopes, user: &[], time, exact: exact as u64, live: counted as u64 }
                        .write(spec, &mut writer)
                })
            })?;
        }
        writer.finish()
    })?;
    Ok(Partitioned { totals: table.revision.events.clone(), items })
}
