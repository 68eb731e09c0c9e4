//! Users' interest profiles in Cassandra, one row for each user. The table is created when a statement first
//! finds it missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use heyday_server::ProfileStore;
use heyday_trend::Profile;
use openssl::ssl::SslVerifyMode;
use openssl::x509::X509StoreContextRef;
use percent_encoding::percent_decode_str;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::{OpenSsl010Config, Session};
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{DbError, PrepareError, RequestAttemptError};
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;

use crate::connection::{HOST_TIMEOUT, LazyConnection};
use crate::tls::{TlsMode, TlsOptions, is_loopback};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const IP_ADDRESS_MISMATCH: i32 = 64;

const TABLE: &str = "CREATE TABLE IF NOT EXISTS user_interest_profile (
    user_id text PRIMARY KEY, topic_weights frozen<map<text, double>>, exclude_topics frozen<list<text>>,
    updated_at timestamp
) WITH comment = 'heyday format 1'";
const SELECT: &str = "SELECT topic_weights, exclude_topics FROM user_interest_profile WHERE user_id = ?";
const INSERT: &str = "INSERT INTO user_interest_profile (user_id, topic_weights, exclude_topics, updated_at)
    VALUES (?, ?, ?, toTimestamp(now()))";
const DELETE: &str = "DELETE FROM user_interest_profile WHERE user_id = ?";

type Which = fn(&Statements) -> &PreparedStatement;

struct Statements {
    select: PreparedStatement,
    insert: PreparedStatement,
    delete: PreparedStatement,
}

pub struct Cassandra {
    builder: SessionBuilder,
    /// Never dropped: the driver replaces broken connections itself, and one node's error is no reason to log in
    /// to all of them again.
    session: LazyConnection<Session>,
    statements: LazyConnection<Statements>,
}

fn without_port(node: &str) -> &str {
    match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next().unwrap_or(bracketed),
        None => node.split(':').next().unwrap_or(node),
    }
}

/// Whether the node's own certificate is for one of these names.
fn is_for_any(context: &X509StoreContextRef, hosts: &[String]) -> bool {
    let names = context.current_cert().and_then(|certificate| certificate.subject_alt_names());
    let Some(names) = names else { return false };
    let covers = |name: &str, host: &str| match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    };
    names.iter().filter_map(|name| name.dnsname()).any(|name| hosts.iter().any(|host| covers(name, host)))
}

fn tls(options: &TlsOptions, hosts: Vec<String>) -> Result<Option<OpenSsl010Config>> {
    let mode = options.mode(hosts.iter().all(|host| is_loopback(host)).then_some(TlsMode::Disable))?;
    match mode {
        TlsMode::Disable => return Ok(None),
        TlsMode::Prefer => bail!("Cassandra cannot offer TLS, so it has no `sslmode=prefer`"),
        TlsMode::VerifyCa | TlsMode::VerifyFull => {}
    }
    let mut connector = options.connector(mode)?;
    // The driver knows nodes by their addresses, and checks only those. Many certificates have only names.
    connector.set_verify_callback(SslVerifyMode::PEER, move |is_valid, context| {
        let lacks_address = context.error().as_raw() == IP_ADDRESS_MISMATCH;
        is_valid || (lacks_address && (mode == TlsMode::VerifyCa || is_for_any(context, &hosts)))
    });
    Ok(Some(OpenSsl010Config::new(connector)))
}

async fn connect(builder: SessionBuilder) -> Result<Session> {
    let hint = match builder.config.tls_context {
        Some(_) => "cannot connect with verified TLS; the URL may need `sslrootcert`, or `sslmode=disable`",
        None => "cannot connect",
    };
    builder.build().await.context(hint)
}

async fn prepare(session: Arc<Session>) -> Result<Statements> {
    let select = match session.prepare(SELECT).await {
        // A user who may only read and write must not be asked to create what is there.
        Err(PrepareError::AllAttemptsFailed {
            first_attempt: RequestAttemptError::DbError(DbError::Invalid, _),
        }) => {
            session.query_unpaged(TABLE, ()).await?;
            session.prepare(SELECT).await?
        }
        prepared => prepared?,
    };
    Ok(Statements { select, insert: session.prepare(INSERT).await?, delete: session.prepare(DELETE).await? })
}

impl Cassandra {
    pub fn new(url: &str) -> Result<Self> {
        let (options, url) = TlsOptions::take_from(url)?;
        let parts = url.strip_prefix("cassandra://").and_then(|rest| rest.rsplit_once('/'));
        let (authority, keyspace) = parts
            .filter(|(authority, keyspace)| !authority.is_empty() && !keyspace.is_empty())
            .context("give a URL such as cassandra://user:password@host1:9042,host2:9042/keyspace")?;
        ensure!(!keyspace.contains('?'), "the URL's only parameters are `sslmode` and `sslrootcert`");
        let (login, nodes) = authority.rsplit_once('@').unwrap_or(("", authority));
        let hosts = nodes.split(',').map(|node| without_port(node).to_owned()).collect();
        let profile = ExecutionProfile::builder().request_timeout(Some(REQUEST_TIMEOUT)).build();
        let mut builder = SessionBuilder::new()
            .known_nodes(nodes.split(','))
            .use_keyspace(keyspace, false)
            .tls_context(tls(&options, hosts)?)
            .connection_timeout(HOST_TIMEOUT)
            .default_execution_profile_handle(profile.into_handle())
            .fetch_schema_metadata(false)
            .fetch_full_schema_metadata(false);
        if let Some((user, password)) = login.split_once(':') {
            let [user, password] = [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy());
            builder = builder.user(user, password);
        }
        Ok(Self { builder, session: LazyConnection::default(), statements: LazyConnection::default() })
    }

    async fn execute(&self, which: Which, values: impl SerializeRow) -> Result<QueryResult> {
        let session = self.session.get(|| connect(self.builder.clone())).await?;
        let statements = self.statements.get(|| prepare(session.clone())).await?;
        let outcome = session.execute_unpaged(which(&statements), values).await;
        // The table may be gone, and preparing makes it again.
        Ok(outcome.inspect_err(|_| self.statements.forget(&statements))?)
    }
}

#[async_trait]
impl ProfileStore for Cassandra {
    async fn get(&self, user: &str) -> Result<Option<Profile>> {
        let rows = self.execute(|all| &all.select, (user,)).await?.into_rows_result()?;
        let row = rows.maybe_first_row::<(Option<BTreeMap<String, f64>>, Option<Vec<String>>)>()?;
        Ok(row.map(|(weights, muted)| Profile {
            topic_weights: weights.unwrap_or_default(),
            exclude_topics: muted.unwrap_or_default(),
        }))
    }

    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()> {
        let Some(it) = profile else { return self.execute(|all| &all.delete, (user,)).await.map(drop) };
        self.execute(|all| &all.insert, (user, &it.topic_weights, &it.exclude_topics)).await.map(drop)
    }
}
