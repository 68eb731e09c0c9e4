//! Cells of a payout file, which no spreadsheet runs and a program can turn back into their ids.

use std::fmt::Write;

use heyday_input::text::is_active;

/// Spreadsheets take the full-width forms for the same.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A cell that does not begin with an apostrophe is the text itself. After an apostrophe comes the text with `\\` for
/// each backslash, and `\uXXXX` for each character that a terminal would act on.
pub fn payout_cell(text: &str) -> String {
    let needs_guard =
        text.starts_with('\'') || text.trim_start().starts_with(FORMULA_SIGNS) || text.contains(is_active);
    let cell = if needs_guard { guarded(text) } else { text.to_owned() };
    // Some spreadsheets split at semicolons.
    if cell.contains([',', '"', ';']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

fn guarded(text: &str) -> String {
    let mut cell = String::from("'");
    for c in text.chars() {
        if c == '\\' {
            cell.push_str("\\\\");
        } else if is_active(c) {
            write!(cell, "\\u{:04x}", u32::from(c)).expect("a string takes any text");
        } else {
            cell.push(c);
        }
    }
    cell
}
