use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::Recording;
use super::broker::{Address, Broker, Owner, Route};
use super::endpoints::{MemoryBinding, MemoryDeadLetters, MemoryProducer};
use super::inbox::MemoryInbox;
use super::options::{ConsumerOptions, KIND, Options, dead_letter_destination};
use super::queue::Queue;
use crate::Result;
use crate::spi::{
    Binder, Binding, ConsumerSpec, DeadLetters, Figure, Inbox, KeyOrder, Producer, ProducerSpec, Purpose, Slot,
};

/// A service's connection to a broker.
pub(super) struct MemoryBinder {
    broker: Arc<Broker>,
    options: Options,
    recording: Option<Recording>,
    _timer: AbortOnDropHandle<()>,
}

impl MemoryBinder {
    pub(super) fn connect(broker: Arc<Broker>, options: Options, recording: Option<Recording>) -> Self {
        Self {
            _timer: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&broker).keep_time())),
            broker,
            options,
            recording,
        }
    }

    fn declare(&self, spec: &ConsumerSpec, owner: Owner) -> Result<Address> {
        let own: ConsumerOptions = spec.section(KIND).parse()?;
        let max_length = own.max_length.unwrap_or(self.options.max_length).get();
        let address = Address(spec.destination.clone(), owner);
        let queue = Queue::new(max_length, spec.queue_max_priority, spec.key_order == KeyOrder::Group);
        self.broker.declare(address.clone(), queue);
        Ok(address)
    }

    fn producer_to(&self, destination: String, only: Option<Owner>, max_size: usize) -> Result<Box<dyn Producer>> {
        let route = Route { destination, only, max_waiting: self.options.max_length.get() };
        Ok(Box::new(MemoryProducer { broker: Arc::clone(&self.broker), route, max_size }))
    }
}

#[async_trait]
impl Binder for MemoryBinder {
    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        if let Some(group) = &spec.group {
            self.declare(spec, Owner::Group(group.clone()))?;
        }
        if spec.dead_letter {
            self.broker.declare_unlimited(Address(dead_letter_destination(spec), Owner::DeadLetters));
        }
        Ok(())
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        let owner = spec.group.clone().map_or_else(|| Owner::Private(fastrand::u64(..)), Owner::Group);
        Ok(Box::new(MemoryBinding::join(Arc::clone(&self.broker), self.declare(spec, owner)?, spec, slot)))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        if let Some(Recording { only_observes }) = self.recording {
            self.broker.record(&spec.destination, &spec.name, only_observes);
        }
        self.producer_to(spec.destination.clone(), None, self.options.max_message_size.get())
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.producer_to(dead_letter_destination(spec), None, usize::MAX)
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.producer_to(spec.destination.clone(), spec.group.clone().map(Owner::Group), usize::MAX)
    }

    async fn retry_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.replay_producer(spec).await
    }

    async fn waiting_retries(&self, spec: &ConsumerSpec) -> Result<Option<u64>> {
        Ok(Some(self.broker.waiting(&spec.destination, spec.group.as_deref()) as u64))
    }

    async fn waiting_delayed(&self, spec: &ProducerSpec) -> Result<Option<u64>> {
        Ok(Some(self.broker.waiting(&spec.destination, None) as u64))
    }

    async fn count(&self, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
        let place = |spec: &ConsumerSpec| match figure {
            Figure::DeadLetters => Some((dead_letter_destination(spec), Owner::DeadLetters)),
            _ => Some((spec.destination.clone(), Owner::Group(spec.group.clone()?))),
        };
        let queues = specs.iter().filter_map(place).collect::<BTreeSet<_>>().into_iter();
        let queues = queues.map(|(destination, owner)| Address(destination, owner));
        Ok(match figure {
            Figure::Consumers => queues.map(|queue| self.broker.count(&queue, Queue::consumers)).max(),
            _ => Some(queues.map(|queue| self.broker.count(&queue, Queue::backlog)).sum()),
        })
    }

    async fn inbox(&self, spec: &ConsumerSpec, retention: Duration) -> Result<Arc<dyn Inbox>> {
        let ids =
            Arc::clone(self.broker.inboxes.lock().entry((spec.destination.clone(), spec.group.clone())).or_default());
        Ok(Arc::new(MemoryInbox { broker: Arc::clone(&self.broker), ids, retention }))
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, _: Purpose) -> Result<Box<dyn DeadLetters>> {
        let address = Address(dead_letter_destination(spec), Owner::DeadLetters);
        Ok(Box::new(MemoryDeadLetters::open(Arc::clone(&self.broker), address)))
    }
}
