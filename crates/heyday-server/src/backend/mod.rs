//! What the routes read from. `heyday serve` has a `local` backend, which is a database, and `heyday api` has a
//! `remote` one, which is the lists that servers have published.

pub(crate) mod local;
pub(crate) mod remote;
mod result;

pub(crate) use self::result::QueryResult;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use heyday_core::Scope;
use heyday_db::{LoggedCommand, Moderation};
use heyday_query::Query;
use heyday_trend::Rules;

use crate::problem::Result;
use crate::stores::CommandCursor;

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn check_ready(&self) -> Result<()>;

    /// It is made once for all who ask, and may be a moment old.
    async fn answer(&self, query: &Query) -> Result<Arc<QueryResult>>;

    /// Each stream's name, and when it was last written to.
    async fn streams(&self) -> Result<Vec<(String, Option<i64>)>>;

    fn scopes(&self, stream: &str) -> Result<Vec<Scope>>;

    /// False only if the scope has surely had no events.
    fn may_have_scope(&self, stream: &str, scope: &Scope) -> bool;

    /// A stream's rules, and whether its items are to be taken for terms of text.
    fn rules(&self, stream: &str) -> Result<(Arc<Rules>, bool)>;

    fn is_deleted(&self, stream: &str, post_id: &str) -> bool;

    fn all_moderation(&self) -> Result<BTreeMap<String, Moderation>>;

    /// The last shared command that was carried out, unless it has never followed the shared log.
    fn command_cursor(&self) -> Result<Option<CommandCursor>>;

    /// Carries out some shared commands, and moves the cursor in the same step.
    async fn apply(&self, commands: Vec<LoggedCommand>, cursor: Option<CommandCursor>) -> Result<()>;
}
