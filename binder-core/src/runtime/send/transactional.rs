//! Sends that are written in a database's transaction, and so pass the dispatcher by.

use std::any::Any;

use tokio::time::timeout;

use super::completion::stopped;
use super::publisher::Publisher;
use crate::runtime::status::Desired;
use crate::spi::{InboxTransaction, OnUnroutable, Outgoing, ProducerSpec, Transaction};
use crate::{Error, ErrorKind, Result};

impl Publisher {
    /// Writes a message in a transaction of the user's.
    pub(super) async fn write_in<O: Any + Sync>(
        &self,
        transaction: &mut impl Transaction<O>,
        message: &Outgoing,
    ) -> Result<()> {
        let write = async {
            let (spec, connector) = (self.provisioned().await?, &self.status.connector);
            let outbox = connector.with_binder(|binder| async move { Ok(binder.outbox()) }).await?;
            let outbox = outbox.as_ref().and_then(|outbox| outbox.get()).ok_or_else(|| self.has_no_database())?;
            transaction.write(outbox, spec, message).await
        };
        self.ended(write.await)
    }

    /// Writes a handler's outputs in the transaction that records its message.
    pub(crate) async fn write_outputs(
        &self,
        transaction: &mut dyn InboxTransaction,
        messages: &[Outgoing],
    ) -> Result<()> {
        self.ended(async { transaction.write(self.provisioned().await?, messages).await }.await)
    }

    /// Waits until the destination and its groups have been made once.
    async fn provisioned(&self) -> Result<&ProducerSpec> {
        let spec =
            self.target.spec().filter(|_| !matches!(self.status.desired(), Desired::Stopped(_) | Desired::Closed(_)));
        let spec = spec.ok_or_else(stopped)?;
        if !self.status.condition.borrow().has_been_up {
            let attempts = self.status.until(|condition| condition.has_been_up || condition.fatal().is_some());
            timeout(self.send_timeout, attempts).await.map_err(|_| self.timed_out())?;
        }
        self.status.condition.borrow().fatal().cloned().map_or(Ok(spec), Err)
    }

    fn ended(&self, written: Result<()>) -> Result<()> {
        match (written, self.target.on_unroutable()) {
            (Err(error), policy) if error.kind() == ErrorKind::Unroutable && policy != OnUnroutable::Fail => {
                if policy == OnUnroutable::Warn {
                    self.status.warnings.raise("unroutable", format!("unroutable messages are dropped: {error}"));
                }
                Ok(())
            }
            (written, _) => written.map_err(|error| self.fail(error)),
        }
    }

    fn has_no_database(&self) -> Error {
        let connector = &self.status.connector;
        Error::config(if connector.capabilities.in_process && self.target.spec().is_some_and(|spec| spec.has_outbox) {
            "`send_in` needs the real database, and the test harness and the memory binder stand in only for `send` and \
             for outputs; start the app itself, with the database as its `outbox` and `memory` as its broker"
                .to_owned()
        } else {
            format!(
                "`send_in` needs `producer.outbox` to name the transaction's database, and `{}` is not that",
                connector.spec.name
            )
        })
    }
}
