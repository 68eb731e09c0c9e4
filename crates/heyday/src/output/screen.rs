//! Redrawing the live view. The terminal's mode is never changed, so there is nothing to restore on Ctrl-C.

use std::io::{self, Write};

use console::Term;

use super::text::plain;

const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

pub fn screen_rows() -> usize {
    Term::stdout().size().0.into()
}

/// Replaces the screen with as much of `frame` as fits above `notes`.
pub fn redraw(frame: &[u8], notes: &[String]) -> io::Result<()> {
    let (rows, columns) = Term::stdout().size();
    let notes = notes.iter().take(3).map(|note| plain(note.as_bytes(), false).to_string());
    let room = usize::from(rows).saturating_sub(notes.len() + 1).max(2);
    let mut lines: Vec<String> =
        String::from_utf8_lossy(frame).lines().take(room + 1).map(str::to_owned).collect();
    if lines.len() > room {
        lines.splice(room - 1.., ["…".to_owned()]);
    }
    let mut screen = HOME.to_owned();
    for line in lines.into_iter().chain(notes) {
        let line = console::truncate_str(&line, usize::from(columns).max(2) - 1, "…");
        screen.extend([&line, CLEAR_LINE, "\n"]);
    }
    let mut out = io::stdout().lock();
    out.write_all((screen + CLEAR_BELOW).as_bytes())?;
    out.flush()
}
