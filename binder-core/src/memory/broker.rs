//! The memory binder's destinations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use binder_config::native::MAX_DURATION;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::inbox::Ids;
use super::queue::{Queue, Stored};
use super::schedule::{Recipient, Schedule};
use crate::{Error, ErrorKind, Message, Result};

/// Whose a queue is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Group(String),
    Private(u64),
    /// It keeps a dead-letter destination's messages, for listing and replay.
    DeadLetters,
    /// It keeps a binding's outputs for a test harness, and counts as a group unless it only observes.
    Recorder {
        binding: String,
        only_observes: bool,
    },
}

impl Owner {
    fn records(&self, name: &str) -> bool {
        matches!(self, Self::Recorder { binding, .. } if binding == name)
    }

    fn group(&self) -> Option<&str> {
        if let Self::Group(group) = self { Some(group) } else { None }
    }
}

/// A queue's destination and owner.
#[derive(Debug, Clone)]
pub(crate) struct Address(pub(crate) String, pub(crate) Owner);

#[derive(Default)]
pub(crate) struct Broker {
    destinations: Mutex<HashMap<String, Destination>>,
    /// Locked after the destinations, where both are.
    schedule: Mutex<Schedule>,
    /// By destination and group.
    pub(super) inboxes: Mutex<HashMap<Recipient, Arc<Ids>>>,
    /// Notified when a message may be due sooner than any was.
    rescheduled: Notify,
    /// Notified whenever a queue may have changed, for a test harness.
    pub(crate) changed: Notify,
}

#[derive(Default)]
pub(super) struct Destination {
    queues: BTreeMap<Owner, Queue>,
    next_sequence: i64,
}

impl Destination {
    /// Adds a message to every queue, or to the one given, or to none.
    fn publish(&mut self, name: &str, only: Option<&Owner>, message: Message) -> Result<()> {
        let is_for = |owner: &Owner| only.is_none_or(|only| only == owner);
        if self.queues.iter().any(|(owner, queue)| is_for(owner) && queue.len() >= queue.max_length) {
            return Err(Error::new(ErrorKind::Backpressure, format!("a group of {name:?} is at its `max-length`")));
        }
        self.require_group(name, only)?;
        self.add(only, message);
        Ok(())
    }

    fn require_group(&self, name: &str, only: Option<&Owner>) -> Result<()> {
        let holds = |owner: &Owner| {
            only.is_none_or(|only| only == owner) && !matches!(owner, Owner::Recorder { only_observes: true, .. })
        };
        match self.queues.keys().any(holds) {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::Unroutable, format!("{name:?} has no group; name one in `required-groups`")))
            }
        }
    }

    fn add(&mut self, only: Option<&Owner>, message: Message) {
        let mut queues = self.queues.iter_mut().filter(|(owner, _)| only.is_none_or(|only| only == *owner));
        let Some((_, first)) = queues.next() else { return };
        queues.for_each(|(_, queue)| queue.add(Stored::new(message.clone(), self.next_sequence)));
        first.add(Stored::new(message, self.next_sequence));
        self.next_sequence += 1;
    }
}

/// Where a producer's messages go.
pub(super) struct Route {
    pub(super) destination: String,
    /// The one queue that a replay or a retry is for.
    pub(super) only: Option<Owner>,
    /// How many of them may wait until they are due.
    pub(super) max_waiting: usize,
}

impl Route {
    fn recipient(&self) -> Recipient {
        (self.destination.clone(), self.only.as_ref().and_then(Owner::group).map(str::to_owned))
    }
}

impl Broker {
    /// Changes a destination, and then delivers whatever its members can take.
    pub(super) fn with_destination<T>(&self, name: &str, change: impl FnOnce(&mut Destination) -> T) -> T {
        let mut destinations = self.destinations.lock();
        let destination = match destinations.get_mut(name) {
            Some(destination) => destination,
            None => destinations.entry(name.to_owned()).or_default(),
        };
        let result = change(destination);
        destination.queues.values_mut().for_each(Queue::dispatch);
        self.changed.notify_waiters();
        result
    }

    pub(super) fn with_queue<T>(&self, address: &Address, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.with_destination(&address.0, |destination| destination.queues.get_mut(&address.1).map(change))
    }

    /// Counts something in a queue, or gives 0 if there is none. It changes nothing.
    pub(super) fn count(&self, address: &Address, count: impl FnOnce(&Queue) -> usize) -> u64 {
        self.destinations.lock().get(&address.0).and_then(|it| it.queues.get(&address.1)).map_or(0, count) as u64
    }

    pub(super) fn declare(&self, Address(destination, owner): Address, queue: Queue) {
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
        let route = Route { destination: destination.to_owned(), only: None, max_waiting: usize::MAX };
        self.with_destination(destination, |found| self.accept(found, &route, message))
    }

    /// Adds a message to its destination, or keeps it until it is due.
    pub(super) fn accept(&self, destination: &mut Destination, route: &Route, mut message: Message) -> Result<()> {
        message.read_id_header();
        let (name, only) = (&route.destination, route.only.as_ref());
        let Some(delay) = message.delay().filter(|delay| !delay.is_zero()) else {
            return destination.publish(name, only, message.unscheduled());
        };
        destination.require_group(name, only)?;
        let (mut schedule, recipient) = (self.schedule.lock(), route.recipient());
        if schedule.count(&recipient) >= route.max_waiting {
            let problem = format!("as many messages wait for {name:?} as `max-length` allows");
            return Err(Error::new(ErrorKind::Backpressure, problem));
        }
        if schedule.until_next().is_none_or(|next| delay < next) {
            self.rescheduled.notify_waiters();
        }
        schedule.add(recipient, message.unscheduled(), delay.min(MAX_DURATION));
        Ok(())
    }

    /// Delivers messages as they fall due, without end. Each connection runs this, on its own runtime.
    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            let rescheduled = self.rescheduled.notified();
            self.deliver_due();
            match self.until_next_due() {
                Some(wait) => drop(timeout(wait, rescheduled).await),
                None => rescheduled.await,
            }
        }
    }

    /// They were accepted, so they go past `max-length` and never hold up those behind them.
    fn deliver_due(&self) {
        let (mut destinations, mut schedule) = (self.destinations.lock(), self.schedule.lock());
        while let Some(((name, group), message)) = schedule.take_due() {
            let destination = destinations.entry(name).or_default();
            destination.add(group.map(Owner::Group).as_ref(), message);
            destination.queues.values_mut().for_each(Queue::dispatch);
            self.changed.notify_waiters();
        }
    }

    pub(super) fn now(&self) -> Instant {
        self.schedule.lock().now()
    }

    pub(crate) fn until_next_due(&self) -> Option<Duration> {
        self.schedule.lock().until_next()
    }

    /// Moves the clock that messages wait by.
    pub(crate) fn skip(&self, time: Duration) {
        self.schedule.lock().skip(time);
        self.deliver_due();
        self.rescheduled.notify_waiters();
    }

    /// How many delayed messages wait for a destination, or how many retries for one of its groups.
    pub(crate) fn waiting(&self, destination: &str, group: Option<&str>) -> usize {
        self.schedule.lock().count(&(destination.to_owned(), group.map(str::to_owned)))
    }

    /// Takes a queue's next waiting message, without notifying [`changed`](Self::changed).
    pub(crate) fn take(&self, address: &Address) -> Option<Message> {
        Some(self.destinations.lock().get_mut(&address.0)?.queues.get_mut(&address.1)?.take()?.message)
    }

    /// Keeps what a binding sends to a destination, unless that is done already.
    pub(crate) fn record(&self, destination: &str, binding: &str, only_observes: bool) {
        self.with_destination(destination, |found| {
            if !found.queues.keys().any(|owner| owner.records(binding)) {
                let owner = Owner::Recorder { binding: binding.to_owned(), only_observes };
                found.queues.insert(owner, Queue::new(usize::MAX, None, false));
            }
        });
    }

    /// As [`take`](Self::take), from what has been [recorded](Self::record).
    pub(crate) fn take_recorded(&self, destination: &str, binding: &str) -> Option<Message> {
        let mut destinations = self.destinations.lock();
        let (_, queue) =
            destinations.get_mut(destination)?.queues.iter_mut().find(|(owner, _)| owner.records(binding))?;
        Some(queue.take()?.message)
    }

    pub(crate) fn has_consumer_queue(&self, destination: &str) -> bool {
        let is_consumer = |owner: &Owner| matches!(owner, Owner::Group(_) | Owner::Private(_));
        self.destinations.lock().get(destination).is_some_and(|found| found.queues.keys().any(is_consumer))
    }

    /// Whether any consumer has a delivery in hand, of the destinations and groups that count.
    pub(crate) fn is_busy(&self, counts: impl Fn(&str, Option<&str>) -> bool) -> bool {
        self.destinations.lock().iter().any(|(name, destination)| {
            let mut busy = destination.queues.iter().filter(|(_, queue)| queue.is_busy());
            busy.any(|(owner, _)| counts(name, owner.group()))
        })
    }
}
