//! A connection that is made when it is needed, and made anew after anything but success.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub(crate) struct Link<T> {
    current: Mutex<Option<Arc<T>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl<T> Default for Link<T> {
    fn default() -> Self {
        Self { current: Mutex::default(), connecting: Default::default() }
    }
}

/// A call that fails or is given up on drops this. Its peer may have gone without a word.
struct Doubt<'a, T>(&'a Link<T>, Option<Arc<T>>);

impl<T> Drop for Doubt<'_, T> {
    fn drop(&mut self) {
        let Some(used) = &self.1 else { return };
        self.0.current.lock().take_if(|current| Arc::ptr_eq(current, used));
    }
}

impl<T> Link<T> {
    pub async fn with<R, C, F>(
        &self,
        connect: impl FnOnce() -> C,
        work: impl FnOnce(Arc<T>) -> F,
    ) -> Result<R>
    where
        C: Future<Output = Result<T>>,
        F: Future<Output = Result<R>>,
    {
        let turn = self.connecting.lock().await;
        let known = self.current.lock().clone();
        let connection = match known {
            Some(connection) => connection,
            None => {
                let new = Arc::new(connect().await?);
                self.current.lock().insert(new).clone()
            }
        };
        drop(turn);
        let mut doubt = Doubt(self, Some(connection.clone()));
        work(connection).await.inspect(|_| doubt.1 = None)
    }
}
