//! Everything that is printed. Text from the input only ever leaves through [`text`].

mod machine;
mod screen;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, Write};

use heyday_engine::{Item, List, Query};
use jiff::Timestamp;

pub use self::screen::{redraw, screen_rows};
pub use self::text::{grouped, json_string, plain};
use crate::cli::Output;

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "heyday: {}", text::plain(message.to_string().as_bytes(), false));
}

pub struct Style {
    pub output: Output,
    pub scope_field: Option<String>,
    /// Whether a tab in a key separates its parts.
    pub is_composite: bool,
}

/// A list with everything that the formats show.
struct Report<'a> {
    list: &'a List,
    rows: Vec<Row<'a>>,
    as_of: Option<Timestamp>,
    window: Option<(Timestamp, Timestamp)>,
    scope: Option<Vec<u8>>,
    is_exact: bool,
    is_decayed: bool,
    is_composite: bool,
}

struct Row<'a> {
    rank: usize,
    item: &'a Item,
    is_proven: bool,
    score: f64,
}

pub struct Printer<'a> {
    style: &'a Style,
    query: Query,
    is_first: bool,
}

fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).expect("times and window lengths are limited to keep this in range")
}

impl<'a> Printer<'a> {
    pub fn new(style: &'a Style, query: Query) -> Self {
        Self { style, query, is_first: true }
    }

    pub fn print(&mut self, out: &mut impl Write, list: &List, as_of: Option<i64>) -> io::Result<()> {
        let (report, is_first) = (self.report(list, as_of), std::mem::take(&mut self.is_first));
        match self.style.output {
            Output::Json => machine::write_json(out, &report),
            Output::Tsv => machine::write_tsv(out, &report),
            Output::Csv => machine::write_csv(out, &report, is_first),
            Output::Table if is_first => table::write(out, &report),
            Output::Table => writeln!(out).and_then(|()| table::write(out, &report)),
        }
    }

    fn report<'l>(&self, list: &'l List, as_of: Option<i64>) -> Report<'l> {
        let times = self.query.windows.map(|windows| windows.times(list.end));
        // A past window is scored as it stood when it ended.
        let scored_at = as_of.into_iter().chain(times.as_ref().map(|times| times.end)).min().unwrap_or(0);
        let half_life = self.query.half_life_micros;
        let rows = list.items.iter().zip(1..).map(|(item, rank)| {
            let score = half_life.map_or(0.0, |half_life| item.score.at(scored_at, half_life));
            Row { rank, item, is_proven: list.proves(item), score }
        });
        let mut rows: Vec<Row<'l>> = rows.collect();
        // Scores that rank as equal may differ in their last bit once they are worked out.
        for i in 1..rows.len() {
            rows[i].score = rows[i].score.min(rows[i - 1].score);
        }
        let scope = self.style.scope_field.as_ref().zip(list.scope.as_ref());
        Report {
            list,
            rows,
            as_of: as_of.map(timestamp),
            window: times.map(|times| (timestamp(times.start), timestamp(times.end))),
            scope: scope.map(|(field, name)| [field.as_bytes(), b"=", name].concat()),
            is_exact: list.is_exact(self.query.k),
            is_decayed: half_life.is_some(),
            is_composite: self.style.is_composite,
        }
    }
}
