//! Users' interests, in an SQLite file of their own, so that changing one never waits for a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use heyday_db::{Disk, Error, PROFILES_FILE};
use heyday_trend::Profile;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use tokio::task::spawn_blocking;

use crate::stores::ProfileStore;

const VERSION: i64 = 1;
/// A deleted profile is overwritten, and the file stops at 4 GB.
const SET_UP: &str = "
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA max_page_count = 1000000;
CREATE TABLE IF NOT EXISTS profiles (user TEXT PRIMARY KEY, profile TEXT NOT NULL) STRICT, WITHOUT ROWID;
PRAGMA user_version = 1;";

pub struct Profiles {
    /// Apart, so that a read never waits for a write's fsync.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    file: String,
}

impl Profiles {
    pub fn open(disk: &dyn Disk) -> Result<Self, Error> {
        let file = disk.path(PROFILES_FILE);
        let blame = |error| Self::blame(&file, error);
        let writer = disk.database(PROFILES_FILE).map_err(blame)?;
        let version: i64 = writer.query_row("PRAGMA user_version", (), |row| row.get(0)).map_err(blame)?;
        if version > VERSION {
            return Err(Error::Newer { file, version: version as u64 });
        }
        writer.execute_batch(SET_UP).map_err(blame)?;
        Ok(Self {
            reader: Mutex::new(disk.database(PROFILES_FILE).map_err(blame)?),
            writer: Mutex::new(writer),
            file,
        })
    }

    pub fn exist_on(disk: &dyn Disk) -> Result<bool, Error> {
        Ok(disk.has(PROFILES_FILE)?)
    }

    /// Some user who has a profile.
    pub fn any_user(&self) -> Result<Option<String>, Error> {
        let found = self.reader.lock().query_row("SELECT user FROM profiles LIMIT 1", (), |row| row.get(0));
        found.optional().map_err(|error| Self::blame(&self.file, error))
    }

    /// A repair cannot help here, so nothing is called damage.
    fn blame(file: &str, error: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::Io { file: file.into(), cause: std::io::Error::other(error) }
    }

    pub fn get(&self, user: &str) -> Result<Option<Profile>, Error> {
        let reader = self.reader.lock();
        let statement = reader.prepare_cached("SELECT profile FROM profiles WHERE user = ?");
        let found = statement
            .and_then(|mut statement| statement.query_row([user], |row| row.get::<_, String>(0)).optional());
        let json = found.map_err(|error| Self::blame(&self.file, error))?;
        json.map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(|error| Self::blame(&self.file, error))
    }

    /// `None` deletes it.
    pub fn set(&self, user: &str, profile: Option<&Profile>) -> Result<(), Error> {
        let writer = self.writer.lock();
        let changed = match profile.map(|profile| serde_json::to_string(profile).expect("it is plain data")) {
            Some(json) => writer.execute("REPLACE INTO profiles VALUES (?, ?)", [user, &json]),
            None => writer.execute("DELETE FROM profiles WHERE user = ?", [user]),
        };
        changed.map(drop).map_err(|error| Self::blame(&self.file, error))
    }
}

pub(crate) struct LocalProfiles(pub Arc<Profiles>);

#[async_trait]
impl ProfileStore for LocalProfiles {
    async fn get(&self, user: &str) -> anyhow::Result<Option<Profile>> {
        let profiles = self.0.clone();
        let user = user.to_owned();
        Ok(spawn_blocking(move || profiles.get(&user)).await??)
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> anyhow::Result<()> {
        let profiles = self.0.clone();
        let user = user.to_owned();
        let profile = profile.cloned();
        Ok(spawn_blocking(move || profiles.set(&user, profile.as_ref())).await??)
    }
}
