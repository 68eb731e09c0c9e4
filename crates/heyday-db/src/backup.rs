//! Copying a data folder while its server may be running.
use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::history::{FILE, History};
use crate::wal::{self, Step, WalFile};
use crate::{Disk, Error, Folder, META_DB_FILE, PROFILES_FILE, archive_cursor, sample_store};

/// Copies a data folder, whose server may be running, to a new one. The copy holds every event that was
/// acknowledged before the call. Returns its size.
pub fn back_up(from: &Path, to: &Path) -> Result<u64, Error> {
    let refuse = |path: &Path, cause: &str| Error::Io {
        file: path.display().to_string(),
        cause: io::Error::other(cause),
    };
    if !from.join(FILE).is_file() {
        return Err(refuse(from, "this is not a data folder of heyday's; name one with --data"));
    }
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(refuse(to, "the folder is not empty"));
    }
    let source = Folder::shared(from);
    let target = Folder::lock(to)?;
    let (source, target): (&dyn Disk, &dyn Disk) = (&source, &target);
    // Until the history gets its name, this is in its place, and no server starts on half a backup.
    let unfinished = b"an unfinished backup";
    let copy = format!("{FILE}.new");
    fs::write(to.join(FILE), unfinished).map_err(target.blame(FILE))?;

    // The log is copied before the history and again after it, since the server goes on adding and trimming.
    let copy_log = || {
        let copied = WalFile::all(target)?;
        for wal_file in WalFile::all(source)?.iter().filter(|wal_file| !copied.contains(wal_file)) {
            let name = wal_file.name();
            let mut original = match File::open(from.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.map_err(source.blame(&name))?,
            };
            let copied = File::create(to.join(&name));
            let copied =
                copied.and_then(|mut file| io::copy(&mut original, &mut file).and_then(|_| file.sync_all()));
            copied.map_err(target.blame(&name))?;
        }
        Ok::<_, Error>(())
    };
    let in_target = |name: &str| Path::new(".").join(target.path(name)).to_string_lossy().into_owned();
    let sync = |name: &str| target.open(name).and_then(|mut file| file.sync()).map_err(target.blame(name));
    for name in [PROFILES_FILE, META_DB_FILE].into_iter().filter(|name| from.join(name).is_file()) {
        let copied = source.database(name).and_then(|from| from.execute("VACUUM INTO ?", [in_target(name)]));
        copied.map_err(io::Error::other).map_err(source.blame(name)).and_then(|_| sync(name))?;
    }
    for name in
        [sample_store::FILE, archive_cursor::FILE].into_iter().filter(|name| from.join(name).is_file())
    {
        fs::copy(from.join(name), to.join(name)).map_err(target.blame(name))?;
        sync(name)?;
    }
    copy_log()?;
    History::open(source)?.copy_to(&in_target(&copy))?;
    copy_log()?;

    let mark = History::open_named(target, &copy)?.checkpoint()?.mark;
    wal::walk(target, mark.position, mark.least_end(), |step| match step {
        Step::Damage(damage) => Err(refuse(
            to,
            &format!("the copy is not whole, so remove it and try again: {}", damage.error(target)),
        )),
        Step::Frame(..) => Ok(()),
    })?;
    let finish =
        target.open(&copy).and_then(|mut file| file.sync()).and_then(|()| target.rename(&copy, FILE));
    finish.and_then(|()| target.sync()).map_err(target.blame(FILE))?;
    Ok(target.files()?.iter().map(|(_, len)| len).sum())
}
