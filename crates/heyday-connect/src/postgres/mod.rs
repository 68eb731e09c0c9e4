//! PostgreSQL as a store that replicas share: the connection, and the migrations that run when it is made.
//! Each submodule keeps one kind of record. Each change is one statement, and so one transaction.

mod alerts;
mod commands;
mod lists;
mod profiles;
mod snapshots;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use anyhow::{Context, Result, ensure};
use postgres_openssl::MakeTlsConnector;
use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, GenericClient, Row};

use crate::connection::{HOST_TIMEOUT, LazyConnection};
use crate::tls::{TlsMode, TlsOptions, is_loopback};

/// Each with the format version that it leads to. The first sets up an empty database. A released version's tables
/// never change.
const MIGRATIONS: [(i32, &str); 2] = [(2, include_str!("2.sql")), (3, include_str!("3.sql"))];
const OLDEST_VERSION: i32 = MIGRATIONS[0].0;
const LATEST_VERSION: i32 = MIGRATIONS[MIGRATIONS.len() - 1].0;
/// A month of snapshots is dropped so long after its end.
const KEPT_DAYS: i64 = 90;
/// Callers stop waiting by themselves, but the database does not notice. Without these, the statements that they gave
/// up on would queue up behind a lock until no connection was left. Poolers refuse them as options at login.
const TIMEOUTS: &str =
    "SET lock_timeout = '5s'; SET statement_timeout = '60s'; SET idle_in_transaction_session_timeout = '30s'";
/// Keeps two processes from changing the tables at once.
const LOCK_TABLES: &str = "SELECT pg_advisory_xact_lock(hashtext('heyday tables'));";

/// One connection. A slow statement holds up those behind it, so each user of the database has its own.
pub struct Postgres {
    config: Config,
    tls: MakeTlsConnector,
    connection: LazyConnection<Connection>,
    /// The day of the last snapshot, for which the partitions have been maintained.
    maintained_for: AtomicI64,
}

struct Connection {
    client: Client,
    /// The task that has the socket. Left alone, it would wait for ever for a server that is frozen.
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// A statement's argument, which is a text or a `bigint`.
trait Argument: ToSql + Sync {
    fn sql_type(&self) -> Type {
        Type::TEXT
    }
}

impl Argument for &str {}
impl Argument for String {}

impl Argument for i64 {
    fn sql_type(&self) -> Type {
        Type::INT8
    }
}

impl<T: Argument + Default> Argument for Option<T> {
    fn sql_type(&self) -> Type {
        T::default().sql_type()
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// 0 for an empty database.
async fn version(client: &impl GenericClient) -> Result<i32> {
    let is_there =
        client.query_typed("SELECT 1 WHERE to_regclass('heyday_migrations') IS NOT NULL", &[]).await?;
    if is_there.is_empty() {
        return Ok(0);
    }
    let statement = "SELECT coalesce(max(version), 0) FROM heyday_migrations";
    let version: i32 = client.query_typed(statement, &[]).await?[0].try_get(0)?;
    ensure!(version <= LATEST_VERSION, "the database is of a newer heyday, at format version {version}");
    ensure!(
        version == 0 || version >= OLDEST_VERSION,
        "the database is at format version {version}, which no release of heyday wrote; give an empty one"
    );
    Ok(version)
}

async fn migrate(client: &mut Client) -> Result<()> {
    // A user who may only read gets no further than this.
    if version(client).await? == LATEST_VERSION {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    transaction.batch_execute(LOCK_TABLES).await?;
    let statement = "CREATE TABLE IF NOT EXISTS heyday_migrations (version integer PRIMARY KEY)";
    transaction.batch_execute(statement).await?;
    let current = version(&transaction).await?;
    for (number, migration) in MIGRATIONS.into_iter().filter(|&(number, _)| number > current) {
        let statements = format!("{migration} INSERT INTO heyday_migrations VALUES ({number})");
        transaction.batch_execute(&statements).await?;
    }
    Ok(transaction.commit().await?)
}

async fn connect(config: Config, tls: MakeTlsConnector) -> Result<Connection> {
    let (client, driver) = config.connect(tls).await.map_err(|error| {
        let error = anyhow::Error::from(error);
        if !error.to_string().contains("TLS") {
            return error;
        }
        error.context("no verified TLS; give the URL the server's `sslrootcert`, or `sslmode=disable`")
    })?;
    let mut connection = Connection { client, driver: tokio::spawn(driver).abort_handle() };
    connection.client.batch_execute(TIMEOUTS).await?;
    migrate(&mut connection.client).await?;
    Ok(connection)
}

fn is_local(config: &Config) -> bool {
    let is_remote = |host: &Host| matches!(host, Host::Tcp(name) if !is_loopback(name));
    !config.get_hosts().iter().any(is_remote) && config.get_hostaddrs().iter().all(|it| it.is_loopback())
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self> {
        let example = "give a URL such as postgres://user:password@127.0.0.1/database";
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), example);
        let (options, url) = TlsOptions::take_from(url)?;
        let mut config: Config = url.parse().context(example)?;
        ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), "the URL needs a host");
        if config.get_application_name().is_none() {
            config.application_name("heyday");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(HOST_TIMEOUT);
        }
        let mode = options.mode(is_local(&config).then_some(TlsMode::Prefer))?;
        config.ssl_mode(match mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        });
        let mut tls = MakeTlsConnector::new(options.connector(mode)?.build());
        tls.set_callback(move |connection, _| {
            connection.set_verify_hostname(mode == TlsMode::VerifyFull);
            Ok(())
        });
        Ok(Self { config, tls, connection: LazyConnection::default(), maintained_for: i64::MIN.into() })
    }

    async fn with<R, F: Future<Output = Result<R>>>(
        &self,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<R> {
        self.connection.with(|| connect(self.config.clone(), self.tls.clone()), work).await
    }

    /// In one round trip, and with no prepared statement, so that it works through a pooler.
    async fn query(&self, statement: &str, arguments: &[&dyn Argument]) -> Result<Vec<Row>> {
        let typed = Vec::from_iter(arguments.iter().map(|&it| (it as &(dyn ToSql + Sync), it.sql_type())));
        self.with(|it| async move { Ok(it.client.query_typed(statement, &typed).await?) }).await
    }

    async fn change_tables(&self, statements: &str) -> Result<()> {
        let statements = format!("{LOCK_TABLES} {statements}");
        self.with(|connection| async move { Ok(connection.client.batch_execute(&statements).await?) }).await
    }
}
