//! The memory binder's destinations, and its [`Binder`].

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::endpoints::{MemoryBinding, MemoryDeadLetters, MemoryProducer};
use super::queue::{Queue, Stored};
use super::{ConsumerOptions, Memory, Options, dead_letter_destination};
use crate::spi::{
    Binder, Binding, Connection, ConsumerSpec, DeadLetters, KeyOrder, Producer, ProducerSpec, Purpose, Slot,
};
use crate::{Error, ErrorKind, Message, Result};

/// Whose a queue is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Group(String),
    Private(u64),
    /// It keeps a dead-letter destination's messages, for listing and replay.
    DeadLetters,
    /// It keeps copies for a test harness.
    Tap(String),
}

/// A queue's destination and owner.
#[derive(Debug, Clone)]
pub(crate) struct Address(pub(crate) String, pub(crate) Owner);

#[derive(Default)]
pub(crate) struct Broker {
    destinations: Mutex<HashMap<String, Destination>>,
    /// Rings whenever a queue may have changed, for a test harness.
    pub(crate) changed: Notify,
}

#[derive(Default)]
pub(super) struct Destination {
    queues: BTreeMap<Owner, Queue>,
    next_sequence: i64,
}

impl Destination {
    /// Adds a message to every queue, or to the one given, or to none.
    pub(super) fn publish(&mut self, name: &str, only: Option<&Owner>, message: Message) -> Result<()> {
        let is_for = |owner: &Owner| only.is_none_or(|only| only == owner);
        if self.queues.iter().any(|(owner, queue)| is_for(owner) && queue.len() >= queue.max_length) {
            return Err(Error::new(ErrorKind::Backpressure, format!("a group of {name:?} is at its `max-length`")));
        }
        let mut queues = self.queues.iter_mut().filter(|(owner, _)| is_for(owner)).map(|(_, queue)| queue);
        let Some(first) = queues.next() else {
            return Err(Error::new(
                ErrorKind::Unroutable,
                format!("{name:?} has no group; name one in `required-groups`"),
            ));
        };
        queues.for_each(|queue| queue.add(Stored::new(message.clone(), self.next_sequence)));
        first.add(Stored::new(message, self.next_sequence));
        self.next_sequence += 1;
        Ok(())
    }
}

impl Broker {
    /// Changes a destination, and then deals out whatever its members can take.
    pub(super) fn with_destination<T>(&self, name: &str, change: impl FnOnce(&mut Destination) -> T) -> T {
        let mut destinations = self.destinations.lock();
        let destination = match destinations.get_mut(name) {
            Some(destination) => destination,
            None => destinations.entry(name.to_owned()).or_default(),
        };
        let result = change(destination);
        destination.queues.values_mut().for_each(Queue::deal);
        self.changed.notify_waiters();
        result
    }

    pub(super) fn with_queue<T>(&self, address: &Address, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.with_destination(&address.0, |destination| destination.queues.get_mut(&address.1).map(change))
    }

    fn declare(&self, Address(destination, owner): Address, queue: Queue) {
        self.with_destination(&destination, |destination| _ = destination.queues.entry(owner).or_insert(queue));
    }

    /// Makes a queue without a limit, if there is none yet.
    pub(crate) fn declare_unlimited(&self, address: Address) {
        self.declare(address, Queue::new(usize::MAX, None, false));
    }

    pub(super) fn delete(&self, address: &Address) {
        self.with_destination(&address.0, |destination| destination.queues.remove(&address.1));
    }

    pub(crate) fn publish(&self, destination: &str, message: Message) -> Result<()> {
        self.with_destination(destination, |found| found.publish(destination, None, message))
    }

    /// Takes a queue's next waiting message, without ringing [`changed`](Self::changed).
    pub(crate) fn take(&self, address: &Address) -> Option<Message> {
        Some(self.destinations.lock().get_mut(&address.0)?.queues.get_mut(&address.1)?.take()?.message)
    }

    /// Whether any consumer has a delivery in hand.
    pub(crate) fn is_busy(&self) -> bool {
        self.destinations.lock().values().flat_map(|destination| destination.queues.values()).any(Queue::is_busy)
    }
}

/// A service's connection to a broker.
pub(super) struct MemoryBinder {
    pub(super) broker: Arc<Broker>,
    pub(super) options: Options,
}

impl MemoryBinder {
    fn declare(&self, spec: &ConsumerSpec, owner: Owner) -> Result<Address> {
        let own: ConsumerOptions = spec.section(Memory::KIND).parse()?;
        let max_length = own.max_length.unwrap_or(self.options.max_length).get();
        let address = Address(spec.destination.clone(), owner);
        let queue = Queue::new(max_length, spec.queue_max_priority, spec.key_order == KeyOrder::Group);
        self.broker.declare(address.clone(), queue);
        Ok(address)
    }

    fn producer_to(&self, destination: String, only: Option<Owner>, max_size: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(MemoryProducer { broker: Arc::clone(&self.broker), destination, only, max_size }))
    }
}

#[async_trait]
impl Binder for MemoryBinder {
    fn connection(&self) -> Connection {
        Connection::Up
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        if let Some(group) = &spec.group {
            self.declare(spec, Owner::Group(group.clone()))?;
        }
        if spec.dead_letter {
            self.broker.declare_unlimited(Address(dead_letter_destination(spec), Owner::DeadLetters));
        }
        Ok(())
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        for group in &spec.required_groups {
            self.provision_consumer(&group.consumer).await?;
        }
        Ok(())
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        let owner = spec.group.clone().map_or_else(|| Owner::Private(fastrand::u64(..)), Owner::Group);
        Ok(Box::new(MemoryBinding::join(Arc::clone(&self.broker), self.declare(spec, owner)?, spec, slot)))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        self.producer_to(spec.destination.clone(), None, self.options.max_message_size.get())
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.producer_to(dead_letter_destination(spec), None, usize::MAX)
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.producer_to(spec.destination.clone(), spec.group.clone().map(Owner::Group), usize::MAX)
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, _: Purpose) -> Result<Box<dyn DeadLetters>> {
        let address = Address(dead_letter_destination(spec), Owner::DeadLetters);
        Ok(Box::new(MemoryDeadLetters::open(Arc::clone(&self.broker), address)))
    }

    async fn close(&self) {}
}
