//! Cells of a payout file, which no spreadsheet runs and a program can turn back into their ids.

use std::fmt::Write;

use heyday_input::text::{csv_quoted, is_active, needs_apostrophe};

/// A cell that does not begin with an apostrophe is the text itself. After an apostrophe comes the text with `\\` for
/// each backslash, and `\uXXXX` for each character that a terminal would act on.
pub fn payout_cell(text: &str) -> String {
    let needs_guard = needs_apostrophe(text) || text.contains(is_active);
    csv_quoted(if needs_guard { guarded(text) } else { text.to_owned() })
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
