//! Moves the data folder's profiles to the shared store, so that users keep their interests when a server begins to
//! use one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::block_in_place;

use crate::app::App;
use crate::meta_db::profiles::Profiles;
use crate::stores::{Guarded, PATIENTLY, ProfileStore};

const RETRY: Duration = Duration::from_secs(10);

pub(crate) async fn move_to_shared_store(app: Arc<App>) {
    let Some(shared) = &app.stores.profiles else { return };
    while let Err(error) = move_all(&app, shared).await {
        tracing::warn!(%error, "the data folder's profiles are not all in the shared store yet");
        tokio::time::sleep(RETRY).await;
    }
}

async fn move_all(app: &App, shared: &Guarded<dyn ProfileStore>) -> Result<()> {
    let Ok(local) = app.local() else { return Ok(()) };
    if !local.disk.has(heyday_db::PROFILES_FILE)? {
        return Ok(());
    }
    let own = block_in_place(|| Profiles::open(&*local.disk))?;
    while let Some(user) = block_in_place(|| own.any_user())? {
        let user = &user;
        let profile = &own.get(user).await?;
        // One that is already shared is the newer.
        let copied = shared.call(PATIENTLY, |shared| async move {
            match shared.get(user).await? {
                Some(_) => Ok(()),
                None => shared.set(user, profile.as_ref()).await,
            }
        });
        copied.await?;
        own.set(user, None).await?;
    }
    Ok(())
}
