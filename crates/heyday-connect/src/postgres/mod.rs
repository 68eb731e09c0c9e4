//! PostgreSQL: the connection and the migrations. Each change is one statement, and so one transaction.

mod records;
mod snapshots;

use std::sync::atomic::AtomicI64;

use anyhow::{Context, Result, ensure};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, GenericClient, Row};

use crate::link::Link;

/// A released one never changes.
const MIGRATIONS: [&str; 2] = [include_str!("1.sql"), include_str!("2.sql")];
/// Keeps two processes from changing the tables at once.
const LOCK_TABLES: &str = "SELECT pg_advisory_xact_lock(hashtext('heyday tables'));";

/// One connection. A slow statement holds up those behind it, so each job has its own.
pub struct Postgres {
    config: Config,
    tls: MakeTlsConnector,
    link: Link<Client>,
    /// The day of the last snapshot, for which partitions are in order.
    tidied_for: AtomicI64,
}

#[derive(Clone, Copy)]
enum Argument<'a> {
    Text(Option<&'a str>),
    Number(Option<i64>),
}

impl<'a> From<&'a str> for Argument<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl From<i64> for Argument<'_> {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

async fn version(client: &impl GenericClient) -> Result<usize> {
    let is_there =
        client.query_typed("SELECT 1 WHERE to_regclass('heyday_migrations') IS NOT NULL", &[]).await?;
    if is_there.is_empty() {
        return Ok(0);
    }
    let version: i32 =
        client.query_typed("SELECT coalesce(max(version), 0) FROM heyday_migrations", &[]).await?[0]
            .try_get(0)?;
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "the database is of a newer heyday, at format version {version}"
    );
    Ok(version as usize)
}

async fn migrate(client: &mut Client) -> Result<()> {
    // A user who may only read gets no further than this.
    if version(client).await? == MIGRATIONS.len() {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    transaction.batch_execute(LOCK_TABLES).await?;
    transaction
        .batch_execute("CREATE TABLE IF NOT EXISTS heyday_migrations (version integer PRIMARY KEY)")
        .await?;
    for (migration, number) in MIGRATIONS.iter().zip(1..).skip(version(&transaction).await?) {
        transaction
            .batch_execute(&format!("{migration} INSERT INTO heyday_migrations VALUES ({number})"))
            .await?;
    }
    Ok(transaction.commit().await?)
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self> {
        // The library has no such mode, but its `require` checks as much.
        let url = url.replace("sslmode=verify-full", "sslmode=require");
        let mut config: Config =
            url.parse().context("give a URL such as postgres://user:password@127.0.0.1/database")?;
        ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), "the URL needs a host");
        if config.get_application_name().is_none() {
            config.application_name("heyday");
        }
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        // Whoever accepts a connection without TLS gains nothing by refusing a certificate.
        if config.get_ssl_mode() == SslMode::Prefer {
            tls.set_verify(SslVerifyMode::NONE);
        }
        Ok(Self {
            config,
            tls: MakeTlsConnector::new(tls.build()),
            link: Link::default(),
            tidied_for: i64::MIN.into(),
        })
    }

    async fn connect(&self) -> Result<Client> {
        let (mut client, connection) = self.config.connect(self.tls.clone()).await?;
        tokio::spawn(connection);
        migrate(&mut client).await?;
        Ok(client)
    }

    /// In one round trip, and with no prepared statement, so that it works through a pooler.
    async fn query(&self, statement: &str, arguments: &[Argument<'_>]) -> Result<Vec<Row>> {
        let typed = Vec::from_iter(arguments.iter().map(|argument| -> (&(dyn ToSql + Sync), Type) {
            match argument {
                Argument::Text(text) => (text, Type::TEXT),
                Argument::Number(number) => (number, Type::INT8),
            }
        }));
        self.link
            .with(|| self.connect(), |client| async move { Ok(client.query_typed(statement, &typed).await?) })
            .await
    }

    async fn change_tables(&self, statements: &str) -> Result<()> {
        let statements = format!("{LOCK_TABLES} {statements}");
        self.link
            .with(|| self.connect(), |client| async move { Ok(client.batch_execute(&statements).await?) })
            .await
    }
}
