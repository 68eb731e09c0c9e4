//! A connection to a store that is made on first use, shared by all callers, and made anew after a failure.
//! It lets a process start while its stores are down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::time::timeout;

/// For reaching one host. It leaves time to try another.
pub(crate) const HOST_TIMEOUT: Duration = Duration::from_secs(5);
/// For all that comes before the first call: finding a host, logging in, and making tables.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct LazyConnection<T> {
    current: Arc<Mutex<Option<Arc<T>>>>,
    connecting: Arc<tokio::sync::Mutex<()>>,
}

impl<T> Default for LazyConnection<T> {
    fn default() -> Self {
        Self { current: Arc::default(), connecting: Arc::default() }
    }
}

/// Forgets a connection when it is dropped, unless the call that used it has succeeded.
struct ForgetOnDrop<'a, T> {
    owner: &'a LazyConnection<T>,
    used: Option<Arc<T>>,
}

impl<T> Drop for ForgetOnDrop<'_, T> {
    fn drop(&mut self) {
        if let Some(used) = &self.used {
            self.owner.forget(used);
        }
    }
}

impl<T> LazyConnection<T> {
    /// Drops the connection unless it was already replaced. The next call makes a new one.
    pub fn forget(&self, used: &Arc<T>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, used));
    }
}

impl<T: Send + Sync + 'static> LazyConnection<T> {
    /// Connecting goes on when the caller gives up. Otherwise callers who wait a second could never use a store
    /// that takes two to log in to.
    pub async fn get<C>(&self, connect: impl FnOnce() -> C) -> Result<Arc<T>>
    where
        C: Future<Output = Result<T>> + Send + 'static,
    {
        let turn = self.connecting.clone().lock_owned().await;
        let known = self.current.lock().clone();
        if let Some(connection) = known {
            return Ok(connection);
        }
        let current = self.current.clone();
        let connecting = timeout(CONNECT_TIMEOUT, connect());
        let task = tokio::spawn(async move {
            let connection = Arc::new(connecting.await.context("connecting took too long")??);
            *current.lock() = Some(connection.clone());
            drop(turn);
            anyhow::Ok(connection)
        });
        task.await?
    }

    /// After a call that fails or is given up on, the connection is made anew: its peer may have gone without a word.
    pub async fn with<R, C, F>(
        &self,
        connect: impl FnOnce() -> C,
        work: impl FnOnce(Arc<T>) -> F,
    ) -> Result<R>
    where
        C: Future<Output = Result<T>> + Send + 'static,
        F: Future<Output = Result<R>>,
    {
        let connection = self.get(connect).await?;
        let mut guard = ForgetOnDrop { owner: self, used: Some(connection.clone()) };
        let outcome = work(connection).await?;
        guard.used = None;
        Ok(outcome)
    }
}
