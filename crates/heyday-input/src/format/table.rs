//! The cells and records of CSV and TSV.
//!
//! A cell is quoted only if its closing quote is followed by a separator or the end of the line. Any other
//! quote is an ordinary character, so a stray quote seldom swallows the rows after it. Where two strays
//! pair up, the lines between them still look like rows.

use std::ops::Range;

use heyday_core::Span;

use super::lines;
use super::scan::{Bits, Positions, bits_of, find_either};
use crate::fault::Outcome;
use crate::row::{Row, State};
use crate::simple_rows::{MAX_FIELDS, Places};

const TOO_WIDE: &str = "the row has more cells than the header; quote any cell that holds the separator, \
    or give --no-header and column numbers";

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    /// A line feed stands for a table of one column.
    pub separator: u8,
    /// Whether the header has spaces around its names, so that those around values are padding too.
    pub padded: bool,
    /// The number of columns, or 0 while that is unknown.
    pub width: usize,
    /// With a header, how many cells a row may have if those past the last column are empty.
    pub max_cells: Option<usize>,
    pub no_quotes: bool,
}

/// How long an open quote may wait for its closing one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    /// Until the lines after it look like rows.
    Some,
    Full,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Doubled,
    /// It opens a quote that the bytes at hand do not close.
    Open,
}

struct TableCell {
    text: Range<usize>,
    quoting: Quoting,
    /// The position of the separator or line feed after it, or the end of the bytes.
    end: usize,
}

impl Dialect {
    #[inline(always)]
    fn cell_at(self, bytes: &[u8], start: usize) -> TableCell {
        let mut quoting = Quoting::Bare;
        if matches!(bytes.get(start), Some(b'"' | b' ')) && !self.no_quotes {
            match self.quoted_cell_at(bytes, start) {
                Ok(cell) => return cell,
                Err(instead) => quoting = instead,
            }
        }
        let end = find_either(bytes, start, self.separator, b'\n').unwrap_or(bytes.len());
        TableCell { text: start..end, quoting, end }
    }

    fn quoted_cell_at(self, bytes: &[u8], start: usize) -> Result<TableCell, Quoting> {
        let is_padding = |byte: &&u8| matches!(byte, b' ' | b'\r') && **byte != self.separator;
        let after_padding = |at: usize| at + bytes[at..].iter().take_while(is_padding).count();
        let open = after_padding(start);
        if bytes.get(open) != Some(&b'"') {
            return Err(Quoting::Bare);
        }
        let mut at = open + 1;
        let mut quoting = Quoting::Quoted;
        loop {
            let close = find_either(bytes, at, b'"', b'"').ok_or(Quoting::Open)?;
            if bytes.get(close + 1) == Some(&b'"') {
                at = close + 2;
                quoting = Quoting::Doubled;
                continue;
            }
            let end = after_padding(close + 1);
            let ends_cell = bytes.get(end).is_none_or(|&byte| byte == self.separator || byte == b'\n');
            let cell = TableCell { text: open + 1..close, quoting, end };
            return if ends_cell { Ok(cell) } else { Err(Quoting::Bare) };
        }
    }

    /// The number of lines, if the first and most others have a separator for each column.
    pub fn lines_like_rows(self, text: &[u8]) -> usize {
        let is_row = |line: &&[u8]| memchr::memchr_iter(self.separator, line).count() + 1 >= self.width;
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let all = lines.clone().count();
        let rows = lines.clone().filter(is_row).count();
        let starts_as_row = self.width > 1 && lines.take(1).any(|line| is_row(&line));
        if starts_as_row && rows * 4 > all * 3 { all } else { 0 }
    }

    /// Where the record that starts at `start` ends, if that can be told yet.
    pub fn record_end(self, bytes: &[u8], start: usize, patience: Patience, at_end: bool) -> Option<usize> {
        let line_end = |from: usize| memchr::memchr(b'\n', &bytes[from..]).map(|at| from + at);
        let mut end = memchr::memchr2(b'\n', b'"', &bytes[start..]).map_or(bytes.len(), |at| start + at);
        if bytes.get(end) == Some(&b'"') {
            let mut at = start;
            end = loop {
                let cell = self.cell_at(bytes, at);
                if cell.quoting == Quoting::Open && patience != Patience::None {
                    let gives_up = patience == Patience::Some && self.lines_like_rows(&bytes[start..]) > 2;
                    return line_end(start).filter(|_| gives_up);
                }
                // Much TSV knows nothing of quotes, and hardly any has both tabs and line breaks in a cell.
                if self.separator == b'\t'
                    && cell.quoting != Quoting::Bare
                    && [b'\n', b'\t'].iter().all(|byte| bytes[cell.text.clone()].contains(byte))
                    && self.lines_like_rows(&bytes[start..line_end(cell.end).unwrap_or(bytes.len())]) > 0
                {
                    return line_end(start);
                }
                if bytes.get(cell.end).is_none_or(|&byte| byte == b'\n') {
                    break cell.end;
                }
                at = cell.end + 1;
            };
        }
        (end < bytes.len() || at_end).then_some(end)
    }

    /// Finds the whole records at the front of `bytes`, and returns how many bytes they take. Only the first
    /// record can have run out of patience.
    pub fn frame(self, bytes: &[u8], patience: Patience, at_end: bool, records: &mut Vec<Span>) -> usize {
        let later_patience = if at_end { Patience::None } else { Patience::Full };
        let mut patience = if at_end { Patience::None } else { patience };
        let mut start = 0;
        while start < bytes.len()
            && let Some(end) = self.record_end(bytes, start, patience, at_end)
        {
            records.extend(lines::tidied(bytes, start as u32, end as u32));
            start = bytes.len().min(end + 1);
            patience = later_patience;
        }
        start
    }

    /// A record's cells as text, without quotes.
    pub fn cells(self, record: &[u8]) -> Vec<String> {
        let mut cells = Vec::new();
        let mut at = 0;
        while at <= record.len() {
            let cell = self.cell_at(record, at);
            cells.push(String::from_utf8_lossy(&record[cell.text]).replace("\"\"", "\""));
            at = cell.end + 1;
        }
        cells
    }

    /// Whether the record is only separators, as spreadsheets save an empty row.
    #[inline(always)]
    pub fn is_empty_row(self, record: &[u8]) -> bool {
        record.iter().all(|&byte| byte == self.separator || byte == b' ' || byte == b'"')
            && self.has_only_empty_cells(record)
    }

    #[cold]
    fn has_only_empty_cells(self, record: &[u8]) -> bool {
        self.cells(record).iter().all(|cell| cell.trim().is_empty())
    }

    /// `wanted` holds (column, field) pairs in order of column. A row with more cells than the header is
    /// refused, since any of its cells may have moved.
    #[inline]
    pub fn extract(self, record: &[u8], wanted: &[(usize, usize)], row: &mut Row) -> Outcome<()> {
        let mut cell = self.cell_at(record, 0);
        let mut column = 0;
        for &(wanted_column, field) in wanted {
            while column < wanted_column {
                if cell.end == record.len() {
                    return Ok(());
                }
                (cell, column) = (self.cell_at(record, cell.end + 1), column + 1);
            }
            match cell.quoting {
                Quoting::Doubled => row.push_with(field, |bytes| undouble(&record[cell.text.clone()], bytes)),
                // Many programs that write TSV know nothing of quotes.
                Quoting::Open if self.separator != b'\t' => {
                    row.mark(field, State::Bad("has no closing quote"))
                }
                Quoting::Bare => row.push(field, self.without_padding(record, cell.text.clone())),
                _ => row.push(field, cell.text.clone()),
            }
        }
        if cell.end < record.len()
            && let Some(max_cells) = self.max_cells
            && column + 1 + Positions::new(record, cell.end, self.separator).count() > self.width
        {
            return self.check_rest(record, cell.end, column, max_cells);
        }
        Ok(())
    }

    /// The wanted cells of a record without quotes, if none is empty and it has no further cells than the header. `onward`
    /// is the record and any bytes that follow it, with which one look covers a short record whole.
    #[inline(always)]
    pub fn find_usual_cells(
        self,
        record: &[u8],
        onward: &[u8],
        wanted: &[(usize, usize)],
        places: &mut Places,
    ) -> bool {
        match onward.first_chunk() {
            Some(look) if record.len() < look.len() => {
                let ends = Bits(bits_of(look, record.len(), self.separator) | 1 << record.len());
                self.find_between(record, ends, wanted, places)
            }
            _ => {
                let ends = Positions::new(record, 0, self.separator).chain([record.len()]);
                self.find_between(record, ends, wanted, places)
            }
        }
    }

    #[inline(always)]
    fn find_between(
        self,
        record: &[u8],
        mut ends: impl Iterator<Item = usize>,
        wanted: &[(usize, usize)],
        places: &mut Places,
    ) -> bool {
        let mut cell = 0..0;
        let mut next_start = 0;
        let mut cells = 0;
        for &(column, field) in wanted {
            while cells <= column {
                let Some(end) = ends.next() else { return false };
                (cell, next_start, cells) = (next_start..end, end + 1, cells + 1);
            }
            let Range { start, end } = self.without_padding(record, cell.clone());
            if start == end {
                return false;
            }
            places[field % MAX_FIELDS] = Span { start: start as u32, end: end as u32 };
        }
        self.max_cells.is_none() || next_start > record.len() || cells + ends.count() <= self.width
    }

    /// As [`extract`](Self::extract), but quicker, for a record without quotes.
    #[inline(always)]
    pub fn extract_unquoted(self, record: &[u8], wanted: &[(usize, usize)], row: &mut Row) -> Outcome<()> {
        let mut separators = Positions::new(record, 0, self.separator);
        let mut start = 0;
        let mut end = separators.next();
        let mut column = 0;
        for &(wanted_column, field) in wanted {
            while column < wanted_column {
                let Some(separator) = end else { return Ok(()) };
                (start, end, column) = (separator + 1, separators.next(), column + 1);
            }
            row.push(field, self.without_padding(record, start..end.unwrap_or(record.len())));
        }
        if let (Some(end), Some(max_cells)) = (end, self.max_cells)
            && column + 2 + separators.count() > self.width
        {
            return self.check_rest(record, end, column, max_cells);
        }
        Ok(())
    }

    #[inline(always)]
    fn without_padding(self, record: &[u8], cell: Range<usize>) -> Range<usize> {
        if !self.padded {
            return cell;
        }
        let text = &record[cell.clone()];
        let start = cell.end - text.trim_ascii_start().len();
        start..start + text.trim_ascii().len()
    }

    /// Checks the cells after the one in `column`, which ends at `end`.
    fn check_rest(self, record: &[u8], mut end: usize, mut column: usize, max_cells: usize) -> Outcome<()> {
        while end < record.len() {
            let cell = self.cell_at(record, end + 1);
            (end, column) = (cell.end, column + 1);
            if column >= self.width && (column >= max_cells || !record[cell.text].trim_ascii().is_empty()) {
                return Err(TOO_WIDE);
            }
        }
        Ok(())
    }
}

fn undouble(text: &[u8], bytes: &mut Vec<u8>) {
    let mut is_first_of_pair = false;
    bytes.extend(text.iter().filter(|&&byte| {
        is_first_of_pair = byte == b'"' && !is_first_of_pair;
        !is_first_of_pair
    }));
}
