//! Profiles, alerts' episodes, and the latest lists.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use heyday_db::{AlertClaims, Fetched, ListName, Listing, Lists, ProfileStore};
use heyday_trend::Profile;
use xxhash_rust::xxh3::xxh3_64;

use super::{Argument, Postgres, storable};

#[async_trait]
impl ProfileStore for Postgres {
    async fn get(&self, user: &str) -> Result<Option<Profile>> {
        let statement =
            "SELECT topic_weights::text, exclude_topics FROM user_interest_profile WHERE user_id = $1";
        let Some(row) = self.query(statement, &[(&*storable(user)).into()]).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(Profile {
            topic_weights: serde_json::from_str(row.try_get(0)?)?,
            exclude_topics: row.try_get(1)?,
        }))
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()> {
        let user = storable(user);
        let Some(profile) = profile else {
            return self
                .query("DELETE FROM user_interest_profile WHERE user_id = $1", &[(&*user).into()])
                .await
                .map(drop);
        };
        let statement = "
            INSERT INTO user_interest_profile
            SELECT $1, topic_weights, exclude_topics, now()
            FROM jsonb_to_record($2::jsonb) AS given (topic_weights jsonb, exclude_topics text[])
            ON CONFLICT (user_id) DO UPDATE SET (topic_weights, exclude_topics, updated_at) =
                (excluded.topic_weights, excluded.exclude_topics, excluded.updated_at)";
        self.query(statement, &[(&*user).into(), (&*serde_json::to_string(profile)?).into()]).await.map(drop)
    }
}

fn hash(text: &str) -> i64 {
    xxh3_64(text.as_bytes()) as i64
}

#[async_trait]
impl Lists for Postgres {
    async fn put(&self, name: &ListName, list: &Listing) -> Result<()> {
        // A list from a clock that was far ahead must not stay until that time comes.
        let statement = "
            INSERT INTO latest_lists VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (name_hash) DO UPDATE SET (name, fresh_at, tag, json) = ($2, $3, $4, $5)
            WHERE latest_lists.fresh_at <= $3 OR latest_lists.fresh_at > epoch_micros(now() + interval '2 minutes')";
        let (name, json) = (&*name.to_string(), &*list.to_json());
        self.query(
            statement,
            &[hash(name).into(), name.into(), list.fresh_at.into(), hash(json).into(), json.into()],
        )
        .await
        .map(drop)
    }

    async fn get(&self, name: &ListName, known_tag: Option<u64>) -> Result<Fetched> {
        let statement = "SELECT CASE WHEN tag IS DISTINCT FROM $3 THEN json END FROM latest_lists WHERE (name_hash, name) = ($1, $2)";
        let (name, known_tag) = (&*name.to_string(), Argument::Number(known_tag.map(|tag| tag as i64)));
        let Some(row) = self.query(statement, &[hash(name).into(), name.into(), known_tag]).await?.pop()
        else {
            return Ok(Fetched::Missing);
        };
        Ok(match row.try_get::<_, Option<&str>>(0)? {
            Some(json) => Fetched::New(hash(json) as u64, Listing::from_json(json)?),
            None => Fetched::Unchanged,
        })
    }
}

#[async_trait]
impl AlertClaims for Postgres {
    async fn claim(&self, rule: &str, items: &[u64], folder: &str, quiet_seconds: i64) -> Result<Vec<bool>> {
        // In order, so that two replicas cannot lock each other out.
        let statement = "
            INSERT INTO alert_episodes AS known
            SELECT DISTINCT $1, item::bigint, $3, now() + $4 * interval '1 second' FROM jsonb_array_elements_text($2::jsonb) AS item
            ORDER BY 2
            ON CONFLICT (rule, item_hash) DO UPDATE
            SET folder = CASE WHEN known.over_at < now() THEN $3 ELSE known.folder END, over_at = excluded.over_at
            RETURNING item_hash, folder = $3";
        let hashes = Vec::from_iter(items.iter().map(|item| item.cast_signed()));
        let json = serde_json::to_string(&hashes)?;
        let rows = self
            .query(statement, &[rule.into(), (&*json).into(), folder.into(), quiet_seconds.into()])
            .await?;
        let owners = rows
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect::<Result<BTreeMap<i64, bool>>>()?;
        Ok(hashes.iter().map(|hash| owners.get(hash) != Some(&false)).collect())
    }
}
