//! `heyday backup` and `heyday repair`, which work on a server's data folder.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use heyday_db::{Error, Folder};

use crate::output::{note, plain};

/// The repair command for a folder, as a shell needs it.
fn repair_command(data: &Path) -> String {
    let path = data.display().to_string();
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let quoted = if is_plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) };
    format!("heyday repair --data {quoted}")
}

/// Says what to do if the error is damage.
pub fn with_advice(error: anyhow::Error, data: &Path) -> anyhow::Error {
    let Some(Error::Damaged { .. }) = error.downcast_ref() else { return error };
    anyhow!("{error}; `{}` says what a repair would lose", repair_command(data))
}

pub fn back_up(data: &Path, to: &Path) -> Result<()> {
    let size = bytesize::ByteSize(heyday_db::back_up(data, to)?).display().si();
    note(format_args!("copied {size} to {}; to restore it, serve it with --data", to.display()));
    Ok(())
}

pub fn repair(data: &Path, applies: bool) -> Result<()> {
    let is_data = ["lock", "history.sqlite"].iter().any(|name| data.join(name).exists());
    ensure!(is_data, "{}: there is no such data folder; name it with --data", data.display());
    let findings = heyday_db::repair(&Folder::lock(data)?, applies)?;
    let mut out = io::stdout().lock();
    for finding in &findings {
        let loses = if applies { "The repair lost" } else { "A repair would lose" };
        let [fault, loss] = [&finding.fault, &finding.loss].map(|text| plain(text.as_bytes(), false));
        writeln!(out, "{fault}.\n  {loses} {loss}.")?;
    }
    if findings.is_empty() {
        writeln!(out, "Nothing is damaged.")?;
    } else if !applies {
        bail!("nothing was changed; restore a backup, or run `{} --apply`", repair_command(data));
    }
    Ok(())
}
