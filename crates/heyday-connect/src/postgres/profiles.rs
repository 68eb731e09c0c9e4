//! Users' interest profiles in PostgreSQL, one row for each user.

use anyhow::Result;
use async_trait::async_trait;
use heyday_server::ProfileStore;
use heyday_trend::Profile;

use super::{Postgres, storable};

#[async_trait]
impl ProfileStore for Postgres {
    async fn get(&self, user: &str) -> Result<Option<Profile>> {
        let statement =
            "SELECT topic_weights::text, exclude_topics FROM user_interest_profile WHERE user_id = $1";
        let Some(row) = self.query(statement, &[&storable(user)]).await?.pop() else {
            return Ok(None);
        };
        let topic_weights = serde_json::from_str(row.try_get(0)?)?;
        Ok(Some(Profile { topic_weights, exclude_topics: row.try_get(1)? }))
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()> {
        let user = storable(user);
        let Some(profile) = profile else {
            let statement = "DELETE FROM user_interest_profile WHERE user_id = $1";
            return self.query(statement, &[&user]).await.map(drop);
        };
        let statement = "
            INSERT INTO user_interest_profile
            SELECT $1, topic_weights, exclude_topics, now()
            FROM jsonb_to_record($2::jsonb) AS given (topic_weights jsonb, exclude_topics text[])
            ON CONFLICT (user_id) DO UPDATE SET (topic_weights, exclude_topics, updated_at) =
                (excluded.topic_weights, excluded.exclude_topics, excluded.updated_at)";
        self.query(statement, &[&user, &serde_json::to_string(profile)?]).await.map(drop)
    }
}
