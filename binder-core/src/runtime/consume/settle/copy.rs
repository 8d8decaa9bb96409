//! Writes a failed message's copy, as a dead letter or a retry. The message is acknowledged only after that.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::error;

use super::Settler;
use crate::runtime::consume::admit::{Admission, SetAside};
use crate::runtime::consume::listener::Listener;
use crate::runtime::consume::session::Session;
use crate::runtime::send::{Confirmation, Publisher};
use crate::spi::{Backoff, Delivery, Original};
use crate::{Error, Message, Result};

/// One delivery's write, which may take many tries.
pub(super) struct Write {
    pub(super) listener: Arc<Listener>,
    pub(super) admission: Arc<Admission>,
    pub(super) session: Arc<Session>,
    pub(super) delivery: Delivery,
    publisher: Arc<Publisher>,
}

/// How a write has gone so far.
#[derive(Default)]
pub(super) struct Tries<'a> {
    failures: u32,
    set_aside: Option<SetAside<'a>>,
}

impl Write {
    pub(super) fn new(settler: Settler<'_>, publisher: &Arc<Publisher>, delivery: Delivery) -> Self {
        Self {
            listener: Arc::clone(settler.listener),
            admission: Arc::clone(settler.admission),
            session: Arc::clone(settler.session),
            publisher: Arc::clone(publisher),
            delivery,
        }
    }

    pub(super) async fn start(&self, copy: &Message) -> Result<Confirmation> {
        let original = Original { position: self.delivery.position.clone(), native: self.delivery.native.clone() };
        self.publisher.enqueue(self.publisher.forward(copy.clone(), original), None).await
    }

    /// Waits for a try. A destination that is away or full must stop only its own copies, so a write that takes longer
    /// than `patience` gives up its place in the window.
    pub(super) async fn confirmed<'a>(
        &'a self,
        started: Result<Confirmation>,
        patience: Duration,
        tries: &mut Tries<'a>,
    ) -> Result<()> {
        let mut confirmation = pin!(started?);
        if let Ok(ended) = timeout(patience, &mut confirmation).await {
            return ended;
        }
        tries.set_aside.get_or_insert_with(|| self.admission.set_aside());
        confirmation.await
    }

    /// Waits after a try has failed, and says whether there is to be another. Otherwise the message has to go back.
    pub(super) async fn back_off<'a>(&'a self, what: &str, cause: Error, tries: &mut Tries<'a>) -> bool {
        tries.failures = tries.failures.saturating_add(1);
        if tries.failures.is_power_of_two() {
            let (binding, id) = (&self.listener.spec.name, self.delivery.id());
            error!(binding, id, error = cause.to_string(), "cannot write {what}; the message stays");
        }
        tries.set_aside.get_or_insert_with(|| self.admission.set_aside());
        let _retrying = self.listener.status.retrying(1, cause);
        tokio::select! {
            () = self.session.retired.cancelled() => false,
            () = self.session.until_revoked(std::slice::from_ref(&self.delivery)) => false,
            () = sleep(Backoff::RECONNECT.pause(tries.failures)) => true,
        }
    }
}
