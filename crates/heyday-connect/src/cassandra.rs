//! Profiles in Cassandra.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use heyday_store::ProfileStore;
use heyday_trend::Profile;
use percent_encoding::percent_decode_str;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;

use crate::link::Link;

const TABLE: &str = "CREATE TABLE IF NOT EXISTS user_interest_profile (
    user_id text PRIMARY KEY, topic_weights frozen<map<text, double>>, exclude_topics frozen<list<text>>,
    updated_at timestamp
) WITH comment = 'heyday format 1'";
const SELECT: &str = "SELECT topic_weights, exclude_topics FROM user_interest_profile WHERE user_id = ?";
const INSERT: &str = "INSERT INTO user_interest_profile (user_id, topic_weights, exclude_topics, updated_at)
    VALUES (?, ?, ?, toTimestamp(now()))";
const DELETE: &str = "DELETE FROM user_interest_profile WHERE user_id = ?";

struct Connection {
    session: Session,
    select: PreparedStatement,
    insert: PreparedStatement,
    delete: PreparedStatement,
}

pub struct Cassandra {
    builder: SessionBuilder,
    link: Link<Connection>,
}

impl Cassandra {
    pub fn new(url: &str) -> Result<Self> {
        let parts = url.strip_prefix("cassandra://").and_then(|rest| rest.rsplit_once('/'));
        let (authority, keyspace) = parts
            .filter(|(authority, keyspace)| !authority.is_empty() && !keyspace.is_empty())
            .context("give a URL such as cassandra://user:password@host1:9042,host2:9042/keyspace")?;
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let mut builder = SessionBuilder::new().known_nodes(hosts.split(',')).use_keyspace(keyspace, false);
        if let Some((user, password)) = login.split_once(':') {
            let [user, password] = [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy());
            builder = builder.user(user, password);
        }
        Ok(Self { builder: builder.fetch_schema_metadata(false), link: Link::default() })
    }

    async fn connect(&self) -> Result<Connection> {
        let session = self.builder.build().await?;
        // A user who may only read and write must not be asked to create what is there.
        if session.prepare(SELECT).await.is_err() {
            session.query_unpaged(TABLE, ()).await?;
        }
        let (select, insert) = (session.prepare(SELECT).await?, session.prepare(INSERT).await?);
        Ok(Connection { select, insert, delete: session.prepare(DELETE).await?, session })
    }

    async fn with<R, F: Future<Output = Result<R>>>(
        &self,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<R> {
        self.link.with(|| self.connect(), work).await
    }
}

#[async_trait]
impl ProfileStore for Cassandra {
    async fn get(&self, user: &str) -> Result<Option<Profile>> {
        self.with(|connection| async move {
            let rows =
                connection.session.execute_unpaged(&connection.select, (user,)).await?.into_rows_result()?;
            let row = rows.maybe_first_row::<(Option<BTreeMap<String, f64>>, Option<Vec<String>>)>()?;
            Ok(row.map(|(weights, muted)| Profile {
                topic_weights: weights.unwrap_or_default(),
                exclude_topics: muted.unwrap_or_default(),
            }))
        })
        .await
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()> {
        self.with(|connection| async move {
            let Connection { session, insert, delete, .. } = &*connection;
            match profile {
                Some(it) => {
                    session.execute_unpaged(insert, (user, &it.topic_weights, &it.exclude_topics)).await?
                }
                None => session.execute_unpaged(delete, (user,)).await?,
            };
            Ok(())
        })
        .await
    }
}
