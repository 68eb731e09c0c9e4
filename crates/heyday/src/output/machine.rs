//! A list for programs to read.

use std::fmt::{self, Display};
use std::io::{self, Write};

use super::Report;
use super::text::{csv_cell, json_string, plain};

fn or_else(value: Option<impl Display>, absent: &'static str) -> impl Display {
    fmt::from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str(absent),
    })
}

impl Report<'_> {
    fn times(&self) -> [Option<jiff::Timestamp>; 3] {
        [self.as_of, self.window.map(|(start, _)| start), self.window.map(|(_, end)| end)]
    }

    fn by(&self) -> &'static str {
        if self.is_decayed { "decayed" } else { "count" }
    }
}

pub(super) fn write_json(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    let list = report.list;
    let [as_of, start, end] =
        report.times().map(|time| or_else(time.map(|time| format!("\"{time}\"")), "null"));
    let scope = or_else(report.scope.as_deref().map(json_string), "null");
    write!(out, r#"{{"as_of":{as_of},"window_start":{start},"window_end":{end},"scope":{scope},"#)?;
    write!(out, r#""by":"{}","total":{},"#, report.by(), list.total)?;
    if !report.is_decayed {
        let (others, proven, exact) = (list.others_at_most, list.proven(), report.is_exact);
        write!(out, r#""others_at_most":{others},"proven":{proven},"exact":{exact},"#)?;
    }
    write!(out, r#""items":["#)?;
    for row in &report.rows {
        let (rank, key, lower, upper) =
            (row.rank, json_string(&row.item.key), row.item.lower, row.item.upper);
        let comma = if rank > 1 { "," } else { "" };
        write!(
            out,
            r#"{comma}{{"rank":{rank},"item_id":{key},"count":{lower},"lower":{lower},"upper":{upper},"#
        )?;
        match report.is_decayed {
            true => write!(out, r#""score":{:?}}}"#, row.score)?,
            false => write!(out, r#""proven":{}}}"#, row.is_proven)?,
        }
    }
    writeln!(out, "]}}")
}

pub(super) fn write_tsv(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    let end = report.window.map(|(_, end)| format!("{end}\t"));
    let scope = report.scope.as_ref().map(|scope| format!("{}\t", plain(scope, false)));
    let lead: String = end.into_iter().chain(scope).collect();
    let mut items = report.rows.iter().map(|row| row.item);
    items
        .try_for_each(|item| writeln!(out, "{lead}{}\t{}", item.lower, plain(&item.key, report.is_composite)))
}

pub(super) fn write_csv(out: &mut impl Write, report: &Report<'_>, with_header: bool) -> io::Result<()> {
    let list = report.list;
    if with_header {
        let (of_list, of_item) =
            if report.is_decayed { ("", "score") } else { ("others_at_most,list_proven,exact,", "proven") };
        writeln!(
            out,
            "as_of,window_start,window_end,scope,by,total,{of_list}rank,item_id,count,lower,upper,{of_item}"
        )?;
    }
    let [as_of, start, end] = report.times().map(|time| or_else(time, ""));
    let scope = or_else(report.scope.as_ref().map(|scope| csv_cell(scope, false)), "");
    let mut lead = format!("{as_of},{start},{end},{scope},{},{},", report.by(), list.total);
    if !report.is_decayed {
        lead += &format!("{},{},{},", list.others_at_most, list.proven(), report.is_exact);
    }
    for row in &report.rows {
        let (key, lower, upper) =
            (csv_cell(&row.item.key, report.is_composite), row.item.lower, row.item.upper);
        write!(out, "{lead}{},{key},{lower},{lower},{upper},", row.rank)?;
        match report.is_decayed {
            true => writeln!(out, "{:?}", row.score)?,
            false => writeln!(out, "{}", row.is_proven)?,
        }
    }
    Ok(())
}
