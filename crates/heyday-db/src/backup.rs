//! Copying a data folder while its server may be running.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::history::{FILE, History};
use crate::wal::{self, Visited, WalFile};
use crate::{Disk, Error, Folder, META_DB_FILE, PROFILES_FILE, Result, archive_cursor, sample_store};

/// Copies a data folder, whose server may be running, to a new one. The copy holds every event that was
/// acknowledged before the call. Returns its size.
pub fn back_up(from: &Path, to: &Path) -> Result<u64> {
    let refuse =
        |path: &Path, why: &str| Error::Io { file: path.display().to_string(), cause: io::Error::other(why) };
    if !from.join(FILE).is_file() {
        return Err(refuse(from, "this is not a data folder of heyday's; name one with --data"));
    }
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(refuse(to, "the folder is not empty"));
    }
    let source: &dyn Disk = &Folder::shared(from);
    let target: &dyn Disk = &Folder::lock(to)?;
    // Until the history gets its name, this is in its place, and no server starts on half a backup.
    let unfinished = b"an unfinished backup";
    let copy = format!("{FILE}.new");
    fs::write(to.join(FILE), unfinished).map_err(target.blame(FILE))?;

    let in_target = |name: &str| Path::new(".").join(target.path(name)).to_string_lossy().into_owned();
    let is_there = |name: &&str| from.join(name).is_file();
    let sync = |name: &str| target.open(name).and_then(|mut file| file.sync()).map_err(target.blame(name));
    for name in [PROFILES_FILE, META_DB_FILE].into_iter().filter(is_there) {
        let copied = source.database(name).and_then(|from| from.execute("VACUUM INTO ?", [in_target(name)]));
        copied.map_err(io::Error::other).map_err(source.blame(name)).and_then(|_| sync(name))?;
    }
    for name in [sample_store::FILE, archive_cursor::FILE].into_iter().filter(is_there) {
        fs::copy(from.join(name), to.join(name)).map_err(target.blame(name))?;
        sync(name)?;
    }
    // The log is copied before the history and again after it, since the server goes on adding and trimming.
    copy_log(from, to)?;
    History::open(source)?.copy_to(&in_target(&copy))?;
    copy_log(from, to)?;

    let mark = History::open_named(target, &copy)?.checkpoint()?.mark;
    let not_whole = "the copy is not whole, so remove it and try again";
    wal::walk(target, mark.position, mark.least_end(), |step| match step {
        Visited::Damage(damage) => Err(refuse(to, &format!("{not_whole}: {}", damage.error(target)))),
        Visited::Frame(..) => Ok(()),
    })?;
    let finish =
        target.open(&copy).and_then(|mut file| file.sync()).and_then(|()| target.rename(&copy, FILE));
    finish.and_then(|()| target.sync()).map_err(target.blame(FILE))?;
    Ok(target.files()?.iter().map(|(_, len)| len).sum())
}

/// Copies the log files that the backup lacks, or has less of.
fn copy_log(from: &Path, to: &Path) -> Result<()> {
    let [source, target]: [&dyn Disk; 2] = [&Folder::shared(from), &Folder::shared(to)];
    let copied = WalFile::all(target)?;
    for name in WalFile::all(source)?.iter().filter(|it| !copied.contains(it)).map(WalFile::name) {
        let mut original = match File::open(from.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.map_err(source.blame(&name))?,
        };
        let mut copy = File::create(to.join(&name)).map_err(target.blame(&name))?;
        io::copy(&mut original, &mut copy).and_then(|_| copy.sync_all()).map_err(target.blame(&name))?;
    }
    Ok(())
}
