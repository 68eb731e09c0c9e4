//! A list for people to read.

use std::io::{self, Write};

use super::text::{grouped, plain};
use super::{Report, Row};

const BAR_CELLS: usize = 20;

/// A bar for the lower bound, which goes on in a lighter shade as far as the upper one.
fn bar(lower: f64, upper: f64, longest: f64) -> String {
    let eighths = |value: f64| (value / longest * (BAR_CELLS * 8) as f64).round() as usize;
    let solid = eighths(lower).max(1);
    let mut bar = "█".repeat(solid / 8);
    bar.extend(" ▏▎▍▌▋▊▉".chars().nth(solid % 8).filter(|&part| part != ' '));
    bar + &"░".repeat((eighths(upper) / 8).saturating_sub(solid.div_ceil(8)))
}

fn heading(report: &Report<'_>) -> String {
    let time = |time: jiff::Timestamp| time.strftime("%Y-%m-%d %H:%M:%S");
    let window = report.window.map(|(start, end)| format!("{} to {} UTC", time(start), time(end)));
    let scope = report.scope.as_ref().map(|scope| plain(scope, false).to_string());
    let list = report.list;
    let verdict = match (report.is_decayed, report.is_exact) {
        (true, _) => "by decayed count".into(),
        (_, true) => "exact".into(),
        _ => format!(
            "{} of {} proven, others at most {}",
            list.proven(),
            list.items.len(),
            grouped(list.others_at_most)
        ),
    };
    let parts: Vec<String> =
        window.into_iter().chain(scope).chain([format!("total {}", grouped(list.total)), verdict]).collect();
    parts.join(" · ")
}

pub(super) fn write(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    writeln!(out, "{}", heading(report))?;
    let rows = &report.rows;
    if rows.is_empty() {
        return Ok(());
    }
    type Column<'a> = (&'static str, bool, &'a dyn Fn(&Row<'_>) -> String);
    let columns: [Column<'_>; 5] = [
        ("#", true, &|row| row.rank.to_string()),
        ("proven", !report.is_decayed, &|row| if row.is_proven { "yes" } else { "no" }.into()),
        ("score", report.is_decayed, &|row| format!("{:.3}", row.score)),
        ("count", true, &|row| grouped(row.item.lower)),
        ("at most", rows.iter().any(|row| row.item.upper > row.item.lower), &|row| grouped(row.item.upper)),
    ];
    let columns = columns.into_iter().filter(|&(_, is_shown, _)| is_shown);
    let columns: Vec<_> = columns
        .map(|(name, _, cell)| {
            (name, rows.iter().map(|row| cell(row).len()).fold(name.len(), usize::max), cell)
        })
        .collect();

    columns.iter().try_for_each(|(name, width, _)| write!(out, "{name:>width$}  "))?;
    writeln!(out, "{:BAR_CELLS$}  key", "")?;
    let extent = |row: &Row<'_>| match report.is_decayed {
        true => (row.score, row.score),
        false => (row.item.lower as f64, row.item.upper as f64),
    };
    let longest = rows.iter().map(|row| extent(row).1).fold(f64::MIN_POSITIVE, f64::max);
    for row in rows {
        columns.iter().try_for_each(|(_, width, cell)| write!(out, "{:>width$}  ", cell(row)))?;
        let (lower, upper) = extent(row);
        // The key comes last, so that wide or right-to-left text cannot disturb the figures.
        let key = plain(&row.item.key, report.is_composite).to_string().replace('\t', " · ");
        writeln!(out, "{:BAR_CELLS$}  {key}", bar(lower, upper, longest))?;
    }
    Ok(())
}
