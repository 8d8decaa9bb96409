use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::spi::{Binder, BinderFactory, BinderSpec, Capabilities, Connection};
use crate::{Error, ErrorKind, Result};

/// How long connecting, provisioning and attaching may take together before the attempt counts as failed.
const OPEN_LIMIT: Duration = Duration::from_secs(60);
/// How long a broker gets to take a goodbye.
pub(crate) const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// The connection of one `binders` entry, made when first needed and again whenever it is lost.
pub(crate) struct Link {
    pub(crate) spec: BinderSpec,
    pub(crate) capabilities: Capabilities,
    pub(crate) factory: Arc<dyn BinderFactory>,
    current: Mutex<Option<Arc<dyn Binder>>>,
    /// Held while connecting. It has the last failure, for the bindings that waited for that attempt.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Link {
    pub(crate) fn new(factory: Arc<dyn BinderFactory>, spec: BinderSpec) -> Self {
        let capabilities = factory.capabilities();
        Self { spec, capabilities, factory, current: Mutex::default(), dialling: tokio::sync::Mutex::default() }
    }

    /// Does something with a connected binder, within a time limit.
    pub(crate) async fn with_binder<T, F: Future<Output = Result<T>>>(
        &self,
        action: impl FnOnce(Arc<dyn Binder>) -> F,
    ) -> Result<T> {
        let attempt = timeout(OPEN_LIMIT, async { action(self.binder().await?).await }).await;
        attempt.unwrap_or_else(|_| Err(Error::new(ErrorKind::Connection, "the broker did not answer in time")))
    }

    async fn binder(&self) -> Result<Arc<dyn Binder>> {
        let asked = Instant::now();
        let mut last_failure = self.dialling.lock().await;
        let current = self.current.lock().clone();
        if let Some(binder) = current.filter(|binder| !matches!(binder.connection(), Connection::Lost(_))) {
            return Ok(binder);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(failed, _)| *failed >= asked) {
            return Err(error.clone());
        }
        let connected = self.factory.connect(&self.spec).await;
        match &connected {
            Ok(binder) => *self.current.lock() = Some(Arc::clone(binder)),
            Err(error) => *last_failure = Some((Instant::now(), error.clone())),
        }
        connected
    }

    /// `None` before the first connection.
    pub(crate) fn connection(&self) -> Option<Connection> {
        let current = self.current.lock().clone();
        current.map(|binder| binder.connection())
    }

    pub(crate) async fn close(&self) {
        let current = self.current.lock().take();
        if let Some(binder) = current {
            let _ = timeout(CLOSE_LIMIT, binder.close()).await;
        }
    }
}
