//! Profiles in the data folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use heyday_db::{ProfileStore, Profiles};
use heyday_trend::Profile;
use tokio::task::{block_in_place, spawn_blocking};

use crate::app::App;
use crate::breaker::{Guarded, PATIENTLY};

const RETRY: Duration = Duration::from_secs(10);

pub(crate) struct LocalProfiles(pub Arc<Profiles>);

#[async_trait]
impl ProfileStore for LocalProfiles {
    async fn get(&self, user: &str) -> Result<Option<Profile>> {
        let (profiles, user) = (self.0.clone(), user.to_owned());
        Ok(spawn_blocking(move || profiles.get(&user)).await??)
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()> {
        let (profiles, user, profile) = (self.0.clone(), user.to_owned(), profile.cloned());
        Ok(spawn_blocking(move || profiles.set(&user, profile.as_ref())).await??)
    }
}

/// Moves the folder's profiles to the shared store, so that users keep their interests when a server begins to use one.
pub(crate) async fn move_to_shared_store(app: Arc<App>) {
    let Some(shared) = &app.profiles else { return };
    while let Err(error) = move_all(&app, shared).await {
        tracing::warn!(%error, "the data folder's profiles are not all in the shared store yet");
        tokio::time::sleep(RETRY).await;
    }
}

async fn move_all(app: &App, shared: &Guarded<dyn ProfileStore>) -> Result<()> {
    let Ok(local) = app.local() else { return Ok(()) };
    if !Profiles::exist_on(&*local.disk)? {
        return Ok(());
    }
    let own = LocalProfiles(Arc::new(block_in_place(|| Profiles::open(&*local.disk))?));
    while let Some(user) = block_in_place(|| own.0.any_user())? {
        let (user, profile) = (&user, &own.get(&user).await?);
        // One that is already shared is the newer.
        let copied = shared.call(PATIENTLY, |shared| async move {
            match shared.get(user).await? {
                Some(_) => Ok(()),
                None => shared.set(user, profile.as_ref()).await,
            }
        });
        copied.await.map_err(|problem| anyhow!("{problem}"))?;
        own.set(user, None).await?;
    }
    Ok(())
}
