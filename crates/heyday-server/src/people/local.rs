//! Profiles in the data folder.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use heyday_store::{ProfileStore, Profiles};
use heyday_trend::Profile;
use tokio::task::spawn_blocking;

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
