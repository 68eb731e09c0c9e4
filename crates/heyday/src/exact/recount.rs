//! `heyday recount`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow, ensure};
use heyday_batch::{Count, Means, Published, Table, Totals};
use heyday_engine::live::WORLD;
use heyday_input::text::{csv_cell, json_string};
use heyday_server::check_stream_name;
use heyday_store::{ExactFacts, ExactTable, wall_clock};

use super::RecountFlags;
use super::flags::TableOutput;
use crate::memory;
use crate::output::{grouped, note};
use crate::progress::Steps;

pub fn recount(flags: RecountFlags) -> Result<()> {
    check_stream_name(&flags.stream).map_err(|cause| anyhow!("--stream: {cause}"))?;
    ensure!(flags.period.since.is_some() == flags.period.until.is_some(), "--since and --until go together");
    let (period, memory_bytes) = (flags.period.period()?, flags.memory.as_u64().min(1 << 40) as usize);
    ensure!(memory_bytes >= Means::LEAST_BYTES, "--memory must be at least 256MB");
    memory::limit_for_recount(memory_bytes);
    let (archive, steps) = (flags.place.open()?, Steps::new());
    let means = Means {
        memory_bytes,
        threads: flags.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get),
        scratch: flags.temp_dir.unwrap_or_else(std::env::temp_dir),
        progress: &|step, done, parts| steps.show(step, done, parts),
    };
    let count = if flags.once_per_user { Count::Users } else { Count::Events };
    let Published { table, is_new, events } = archive.recount(&flags.stream, count, &period, 0, &means)?;
    drop(steps);

    let (ExactFacts { revision, total, items, folder, .. }, Totals { counted, repeats, banned, .. }) =
        (table.facts(), events);
    let [total, items, counted, repeats, banned] = [total, items, counted, repeats, banned].map(grouped);
    note(format_args!(
        "the rules counted {counted}, of which {repeats} were repeats and {banned} from users who are now banned"
    ));
    let state = if is_new { "published" } else { "unchanged" };
    note(format_args!("{period}, revision {revision}, {state}: a total of {total} for {items} items"));
    if period.times().end > wall_clock() {
        note("that period is not over, so these are its counts so far");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match flags.output {
        None => writeln!(out, "{}", archive.address_of(&folder))?,
        Some(output) => print(&mut out, &table, output, flags.scope.as_deref())?,
    }
    Ok(out.flush()?)
}

fn print(out: &mut impl Write, table: &Table, output: TableOutput, wanted: Option<&str>) -> Result<()> {
    let is_wanted = |scope: &str| match wanted {
        None => scope == WORLD,
        // Codes of countries and languages have one spelling.
        Some(wanted) if wanted.starts_with("region=") && wanted.len() == 9 || wanted.starts_with("lang=") => {
            scope.eq_ignore_ascii_case(wanted)
        }
        Some(wanted) => scope == wanted || scope.split_once('=').is_some_and(|(field, _)| field == wanted),
    };
    if output == TableOutput::Csv {
        writeln!(out, "{}item_id,count", if wanted.is_some() { "scope," } else { "" })?;
    }
    let mut rows = 0;
    table.each_row(|item, scope, count| {
        let (item, named) = (item.as_bytes(), wanted.map(|_| scope.as_bytes()));
        match (output, named) {
            _ if !is_wanted(scope) => return Ok(()),
            (TableOutput::Csv, None) => writeln!(out, "{},{count}", csv_cell(item, false))?,
            (TableOutput::Csv, Some(scope)) => {
                writeln!(out, "{},{},{count}", csv_cell(scope, false), csv_cell(item, false))?
            }
            (TableOutput::Json, None) => {
                writeln!(out, r#"{{"scope":null,"item_id":{},"count":{count}}}"#, json_string(item))?
            }
            (TableOutput::Json, Some(scope)) => writeln!(
                out,
                r#"{{"scope":{},"item_id":{},"count":{count}}}"#,
                json_string(scope),
                json_string(item)
            )?,
        }
        rows += 1;
        Ok(())
    })?;
    if let (0, Some(wanted)) = (rows, wanted) {
        note(format_args!("no event of that period has the scope `{wanted}`"));
    }
    Ok(())
}
