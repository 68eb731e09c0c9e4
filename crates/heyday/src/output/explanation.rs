//! Writes what `heyday explain` has found. A condition is text already, even between a shell's single quotes.

use std::io::{self, Write};
use std::ops::Range;

use heyday_core::Amount;
use heyday_query::{Cause, Explanation};
use heyday_trend::rounded;
use jiff::tz::TimeZone;

use super::table::local_times;
use super::text::{csv_cell, json_string};
use super::{grouped, timestamp};
use crate::cli::Output;

/// From this multiple of the usual total, it is worth saying that everything grew.
const NOTABLE_GROWTH: f64 = 2.0;
/// Below this share of that growth, the causes are not the whole story.
const MOST: f64 = 0.75;

pub struct ExplanationView {
    pub window: Range<i64>,
    pub explanation: Explanation,
    pub fields: Vec<String>,
    pub zone: TimeZone,
}

/// As flags that can be pasted.
fn flags(cause: &Cause) -> String {
    Vec::from_iter(cause.conditions.iter().map(|condition| format!("--where '{condition}'"))).join(" ")
}

fn usual(baseline: f64) -> String {
    let step = if baseline < 10.0 { 100_000.0 } else { 1_000_000.0 };
    grouped(Amount::of_millionths((baseline * 1e6 / step).round() as i128 * step as i128))
}

impl ExplanationView {
    /// The window, and its total.
    pub fn heading(&self) -> String {
        let times = local_times((timestamp(self.window.start), timestamp(self.window.end)), &self.zone);
        format!(
            "{times} · total {} · usually {}",
            grouped(self.explanation.total),
            usual(self.explanation.baseline)
        )
    }

    /// What the causes leave unsaid, if anything.
    pub fn remark(&self) -> Option<String> {
        let Explanation { total, baseline, causes } = &self.explanation;
        let (total, fields) = (total.to_f64(), self.fields.join(", "));
        let has_grown = *baseline > 0.0 && total >= NOTABLE_GROWTH * baseline;
        let explained = causes.iter().map(|cause| cause.count.to_f64() - cause.baseline).sum::<f64>()
            / (total - baseline);
        Some(match causes.len() {
            0 if has_grown => format!(
                "the total is {:.1} times its usual, but no value stands out in {fields}; --regex can make a field of part of a line",
                total / baseline
            ),
            0 if total * NOTABLE_GROWTH.powi(2) < *baseline => {
                "nothing grew, and the window has far less than usual; --until picks an earlier one".into()
            }
            0 if fields.is_empty() => "no row was left to explain".into(),
            0 => format!("nothing unusual in {fields}"),
            _ if has_grown && explained < MOST => {
                format!("these account for only {:.0}% of the growth", 100.0 * explained)
            }
            _ => return None,
        })
    }

    pub fn write(&self, out: &mut impl Write, output: Output) -> io::Result<()> {
        let causes = &self.explanation.causes;
        let [start, end] = [self.window.start, self.window.end].map(timestamp);
        match output {
            Output::Table => self.write_table(out),
            Output::Json => self.write_json(out),
            Output::Tsv => causes.iter().try_for_each(|cause| {
                let Cause { conditions, count, baseline, started_at } = cause;
                writeln!(
                    out,
                    "{count}\t{}\t{}\t{}",
                    rounded(*baseline),
                    timestamp(*started_at),
                    conditions.join("\t")
                )
            }),
            Output::Csv => {
                writeln!(
                    out,
                    "window_start,window_end,rank,where,and_where,count,lower,upper,baseline,started_at"
                )?;
                for (Cause { conditions, count, baseline, started_at }, rank) in causes.iter().zip(1..) {
                    let [first, second] =
                        [0, 1].map(|at| csv_cell(conditions.get(at).map_or(b"", String::as_bytes), false));
                    let (baseline, started_at) = (rounded(*baseline), timestamp(*started_at));
                    writeln!(
                        out,
                        "{start},{end},{rank},{first},{second},{count},{count},{count},{baseline},{started_at}"
                    )?;
                }
                Ok(())
            }
        }
    }

    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Explanation { total, baseline, causes } = &self.explanation;
        let [start, end] = [self.window.start, self.window.end].map(timestamp);
        write!(out, r#"{{"window_start":"{start}","window_end":"{end}","total":{total},"#)?;
        write!(out, r#""baseline":{},"causes":["#, rounded(*baseline))?;
        for (at, Cause { conditions, count, baseline, started_at }) in causes.iter().enumerate() {
            let conditions =
                Vec::from_iter(conditions.iter().map(|text| json_string(text.as_bytes()).to_string()));
            write!(out, r#"{}{{"where":[{}],"#, if at > 0 { "," } else { "" }, conditions.join(","))?;
            write!(out, r#""count":{count},"lower":{count},"upper":{count},"#)?;
            write!(out, r#""baseline":{},"started_at":"{}"}}"#, rounded(*baseline), timestamp(*started_at))?;
        }
        writeln!(out, "]}}")
    }

    fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let causes = &self.explanation.causes;
        writeln!(out, "{}", self.heading())?;
        let mut rows = vec![["#", "count", "usual", "began", "cause"].map(String::from)];
        for (cause, rank) in causes.iter().zip(1u32..) {
            let began = timestamp(cause.started_at)
                .to_zoned_datetime(self.zone.clone())
                .strftime("%F %T")
                .to_string();
            rows.push([rank.to_string(), grouped(cause.count), usual(cause.baseline), began, flags(cause)]);
        }
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let [a, b, c, d] = [0, 1, 2, 3].map(width);
        // The conditions come last, so that wide or right-to-left text cannot disturb the figures.
        for [rank, count, usual, began, cause] in rows.iter().filter(|_| !causes.is_empty()) {
            writeln!(out, "{rank:>a$}  {count:>b$}  {usual:>c$}  {began:<d$}  {cause}")?;
        }
        self.remark().map_or(Ok(()), |remark| writeln!(out, "{remark}"))
    }
}
