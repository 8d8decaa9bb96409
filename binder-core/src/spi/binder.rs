use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::dead_letters::{self, BacklogReader};
use super::replies::{OneAddress, reply_destination};
use super::{
    Binding, Connection, ConsumerSpec, DeadLetters, Figure, Inbox, Native, Producer, ProducerSpec, Purpose,
    ReplyHeaders, ReplyInbox, Slot,
};
use crate::{Error, Result};

/// A connected broker, shared by all the bindings that name it.
///
/// Only `bind` and `producer` are required, and `backlog` for listing and replaying dead letters. The defaults do the
/// rest with those: a dead-letter destination is an ordinary one, named `DESTINATION.GROUP.dlq`, with one group.
#[async_trait]
pub trait Binder: Send + Sync + 'static {
    /// Attaches one consumer. Without a group it makes the private subscription, which ends with the binding, and
    /// which gets every message sent after this returns.
    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>>;

    /// Opens a producer to the binding's destination.
    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>>;

    /// The state of the connection right now. Health asks this, so it must not wait. A binder that holds a connection
    /// keeps a [`ConnectionState`](super::ConnectionState) for it; the default is always up.
    fn connection(&self) -> Connection {
        Connection::Up
    }

    /// Creates whatever is missing of the destination, the group and the dead-letter destination. From then on the
    /// broker keeps messages for the group. It runs before every [`bind`](Self::bind).
    ///
    /// The default attaches to the group, and to the one that holds its dead letters, and detaches. That suits a broker
    /// where attaching creates a group.
    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        let holder = spec.dead_letter.then(|| dead_letters::holding_group(spec));
        for spec in [spec].into_iter().chain(&holder).filter(|spec| spec.group.is_some()) {
            self.bind(spec, Slot::new(None, 1)).await?.close().await?;
        }
        Ok(())
    }

    /// Creates whatever is missing of the destination and the required groups. It runs before every
    /// [`producer`](Self::producer). The default provisions each required group as a consumer.
    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        for group in &spec.required_groups {
            self.provision_consumer(&group.consumer).await?;
        }
        Ok(())
    }

    /// Opens a producer to the consumer's dead-letter destination. It adds the broker's own headers of origin, as
    /// Spring names them, from [`Outgoing::position`](super::Outgoing::position).
    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let holder = dead_letters::holding_group(spec);
        self.provision_consumer(&holder).await?;
        self.producer(&ProducerSpec::to_destination_of(&holder)).await
    }

    /// Opens a producer that puts dead letters back: straight to the group where
    /// [`replays_to_group`](super::Capabilities::replays_to_group) holds, and otherwise to the consumer's destination.
    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.producer(&ProducerSpec::to_destination_of(spec)).await
    }

    /// Creates whatever is missing for the group's retries, and opens a producer for them. Each is a copy of a delivery,
    /// which must come back after its [`delay`](super::Outgoing::delay), to this group alone.
    ///
    /// Only a binder that has [`delays`](super::Capabilities::delays) is asked.
    async fn retry_producer(&self, _spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        Err(Error::config("this binder cannot keep a message for `retry-later`"))
    }

    /// Attaches to the group's retries that are due, on a broker where they cannot come back through
    /// [`bind`](Self::bind). The runtime feeds both bindings to the same workers.
    ///
    /// It is asked for every binding that has a group, since retries may wait from when the binding had `retry-later`.
    /// Without that key it must create nothing, and gives `None` unless it finds where retries wait.
    async fn bind_retries(&self, _spec: &ConsumerSpec, _slot: Slot) -> Result<Option<Box<dyn Binding>>> {
        Ok(None)
    }

    /// About how many of the group's retries wait on the broker, if it can tell. It is asked every few seconds.
    async fn waiting_retries(&self, _spec: &ConsumerSpec) -> Result<Option<u64>> {
        Ok(None)
    }

    /// About how many delayed messages wait for the destination, if the broker can tell. It is asked every few seconds.
    async fn waiting_delayed(&self, _spec: &ProducerSpec) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Opens this process's inbox for the replies to a binding's requests, when it first makes one.
    ///
    /// `shared` is a private subscription to `DESTINATION.replies`, with default settings, which is what the default opens.
    async fn bind_replies(&self, _requests: &ProducerSpec, shared: &ConsumerSpec, slot: Slot) -> Result<ReplyInbox> {
        self.provision_consumer(shared).await?;
        let headers = [(ReplyHeaders::default().address, shared.destination.as_str())].into_iter().collect();
        Ok(ReplyInbox::new(headers, self.bind(shared, slot).await?))
    }

    /// Opens a producer for a consumer's replies, each of which has its own [`reply_to`](super::Outgoing::reply_to).
    ///
    /// That address comes from a message, so it must never be created. A reply to one that has gone, is full or is
    /// forbidden is completed as [unroutable](crate::ErrorKind::Unroutable), and must hold up no other. The default sends
    /// only to `DESTINATION.replies`.
    async fn reply_producer(&self, requests: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let address = reply_destination(&requests.destination);
        let spec = ProducerSpec {
            destination: address.clone(),
            partition_count: None,
            ..ProducerSpec::to_destination_of(requests)
        };
        self.provision_producer(&spec).await?;
        Ok(Box::new(OneAddress { address, producer: self.producer(&spec).await? }))
    }

    /// How many messages the group has yet to acknowledge, those that consumers hold included, if the broker can tell.
    async fn backlog(&self, _spec: &ConsumerSpec) -> Result<Option<u64>> {
        Ok(None)
    }

    /// One figure of a binding's status, if the broker can tell. `specs` are the binding's, one for each destination and
    /// instance index. It must take no message, join no group and create nothing, and what does not exist counts 0.
    ///
    /// An error that is not retryable, such as a missing permission, costs only this figure. The default knows the
    /// backlog alone, from [`backlog`](Self::backlog).
    async fn count(&self, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
        if figure != Figure::Backlog {
            return Ok(None);
        }
        let mut total = 0u64;
        for destination in specs.chunk_by(|a, b| a.destination == b.destination) {
            let Some(backlog) = self.backlog(&destination[0]).await? else { return Ok(None) };
            total = total.saturating_add(backlog);
        }
        Ok(Some(total))
    }

    /// Opens the consumer's dead letters for reading. The default counts them with [`backlog`](Self::backlog), and reads
    /// that many through an ordinary [`Binding`], which holds what it has read unsettled until it closes.
    async fn dead_letters(&self, spec: &ConsumerSpec, _purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        let holder = dead_letters::holding_group(spec);
        self.provision_consumer(&holder).await?;
        let cannot_count = || Error::config("this binder cannot count dead letters, so it cannot list or replay them");
        let total = self.backlog(&holder).await?.ok_or_else(cannot_count)?;
        let window = usize::try_from(total).unwrap_or(usize::MAX).max(1);
        Ok(Box::new(BacklogReader::new(self.bind(&holder, Slot::new(None, window)).await?, total)))
    }

    /// Creates whatever is missing for the inbox of a consumer, which may be on another binder, and opens it. It keeps each
    /// id for `retention`, and has up to [`max_concurrency`](ConsumerSpec::max_concurrency) transactions open at once.
    ///
    /// Only a binder that is a [`database`](super::Capabilities::database) is asked.
    async fn inbox(&self, _spec: &ConsumerSpec, _retention: Duration) -> Result<Arc<dyn Inbox>> {
        Err(Error::config("this binder cannot keep an inbox"))
    }

    /// What a user's [`Transaction`](super::Transaction) needs to write to this binder's destinations, if one can.
    fn outbox(&self) -> Option<Native> {
        None
    }

    /// Disconnects. The runtime has closed the bindings and producers, and limits how long this takes.
    async fn close(&self) {}
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::Config;
    use crate::spi::{Delivery, Settlement};

    /// Records the destination and group of each attachment.
    #[derive(Default)]
    struct Minimal(Mutex<Vec<String>>);

    #[async_trait]
    impl Binder for Minimal {
        async fn bind(&self, spec: &ConsumerSpec, _: Slot) -> Result<Box<dyn Binding>> {
            self.0.lock().push(format!("{}/{}", spec.destination, spec.group.as_deref().unwrap_or_default()));
            Ok(Box::new(Idle))
        }

        async fn producer(&self, _: &ProducerSpec) -> Result<Box<dyn Producer>> {
            Err(Error::config("it cannot send"))
        }
    }

    struct Idle;

    #[async_trait]
    impl Binding for Idle {
        async fn receive(&mut self, _: &mut Vec<Delivery>) -> Result<()> {
            std::future::pending().await
        }

        async fn settle(&mut self, _: &[(u64, Settlement)]) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn default_provisioning_creates_the_group_and_its_dead_letter_destination() {
        for (keys, expected) in [
            ("group: workers", &["jobs/workers", "jobs.workers.dlq/dead-letters"][..]),
            ("group: workers, consumer.dead-letter.enabled: false", &["jobs/workers"]),
            ("consumer.dead-letter.destination: failures", &["failures/dead-letters"]),
            ("consumer.concurrency: 1", &[]),
        ] {
            let config = Config::from_yaml(&format!("bindings: {{ in: {{ destination: jobs, {keys} }} }}")).unwrap();
            let binder = Minimal::default();
            binder.provision_consumer(&config.consumers("in").unwrap()[0]).await.unwrap();
            assert_eq!(binder.0.into_inner(), expected, "{keys}");
        }
    }
}
