//! Alert episodes in PostgreSQL. All replicas see the same item trip a rule. The first to claim the episode
//! sends the alert, and keeps the claim until the item has been quiet for a while.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use heyday_server::AlertClaims;

use super::Postgres;

#[async_trait]
impl AlertClaims for Postgres {
    async fn claim(&self, rule: &str, items: &[u64], folder: &str, quiet_seconds: i64) -> Result<Vec<bool>> {
        // In order, so that two replicas cannot lock each other out.
        let statement = "
            INSERT INTO alert_episodes AS known
            SELECT DISTINCT $1, item::bigint, $3, now() + $4 * interval '1 second'
            FROM jsonb_array_elements_text($2::jsonb) AS item
            ORDER BY 2
            ON CONFLICT (rule, item_hash) DO UPDATE
            SET folder = CASE WHEN known.over_at < now() THEN $3 ELSE known.folder END, over_at = excluded.over_at
            RETURNING item_hash, folder = $3";
        let hashes = Vec::from_iter(items.iter().map(|item| item.cast_signed()));
        let json = serde_json::to_string(&hashes)?;
        let rows = self.query(statement, &[&rule, &json, &folder, &quiet_seconds]).await?;
        let mut is_ours = BTreeMap::<i64, bool>::new();
        for row in rows {
            is_ours.insert(row.try_get(0)?, row.try_get(1)?);
        }
        Ok(hashes.iter().map(|hash| is_ours.get(hash) != Some(&false)).collect())
    }
}
