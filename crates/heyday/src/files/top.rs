//! `heyday top`: prints a run's lists by count, and then the notes on them.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use heyday_core::List;
use heyday_files::{Run, TopLists};
use heyday_text::{fold_key_prefix, fold_prefix, link};

use super::notes::{self, Accuracy};
use super::setup::{self, TopOptions};
use super::{OUTPUT_BUFFER_BYTES, follow};
use crate::cli::{Measure, Output, TopFlags};
use crate::output::{Printer, Style, note};

pub fn top(flags: TopFlags) -> Result<()> {
    let TopFlags { follow: follows, list, half_life: half_life_seconds, exact, algorithm, by, prefix } =
        flags;
    let by_users = by == Measure::Users;
    let has_other_measure =
        list.input.rows.weight.is_some() || half_life_seconds.is_some() || algorithm.is_some();
    ensure!(
        !by_users || !(follows || has_other_measure),
        "--by users does not go with --weight, --half-life, --algorithm or --follow"
    );
    if list.input.user.is_some() && list.per_user.is_none() && !by_users {
        note("--user changes no count without --per-user or --by users");
    }
    let style = Style { by_users, ..setup::style(&list) };
    let mut run = setup::run(&list, TopOptions { follows, half_life_seconds, algorithm })?;
    run.by_users = by_users;
    run.prefix = match prefix.unwrap_or_default() {
        text if style.is_text && link::is_link(&text) => text.into(),
        text if style.is_text => fold_prefix(&text).into(),
        text if style.folds => fold_key_prefix(&text),
        text => text.into(),
    };
    if follows {
        return follow::follow(&run, &style, &list);
    }

    let mut found = heyday_files::top(&run, exact)?;
    ensure!(found.report.usable() > 0, "the input has no rows");
    let mut accuracy = Accuracy::new(run.count_plan);
    // A reader that leaves early, as `head` does, should still hear of skipped rows.
    let outcome = print(&run, &style, &mut found, &mut accuracy);
    if found.cap_fell_short {
        note(notes::CAP_FELL_SHORT);
    }
    notes::on_input(&run, &found.report, accuracy.lists, found.newest);
    if let Some(unproven) = accuracy.unproven_note() {
        note(format_args!("{unproven}; --exact settles it, and more --memory narrows the bounds"));
    } else if accuracy.inexact > 0 && style.output == Output::Tsv {
        note("the items are proven, but some counts are lower bounds; other outputs show the upper ones");
    }
    outcome
}

fn print(run: &Run, style: &Style, found: &mut TopLists, accuracy: &mut Accuracy) -> Result<()> {
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock());
    let mut printer = Printer::new(style, run.count_plan);
    let name = |key: &[u8]| found.spellings.name(key);
    for list in &mut found.lists {
        let mut list = list?;
        list.items.retain(|item| item.key.starts_with(&run.prefix));
        list.truncate(run.count_plan.k);
        accuracy.add(&list);
        printer.print(&mut out, &list, name, &found.labels, found.newest)?;
    }
    if accuracy.lists == 0
        && let Some(end) = run.last_end(found.newest)
    {
        printer.print(&mut out, &List { end, ..List::default() }, name, &found.labels, found.newest)?;
    }
    Ok(out.flush()?)
}
