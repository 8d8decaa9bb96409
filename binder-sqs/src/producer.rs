//! Gathers sends into batches, and reports what became of each.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use binder_core::spi::{Connection, ConnectionState, Outgoing, Producer, Receipt, async_trait, wire};
use binder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{Answer, BATCH, BATCH_BYTES, Cause, Client, Entry, Failure, Queue, Sink};
use crate::format::{self, MAX_BYTES, Record};
use crate::names;
use crate::subscribers::Subscribers;
use crate::waiting::{self, Mover};

const MAX_CALLS: usize = 32;
/// How long a send waits for others when no call is under way.
const IDLE_LINGER: Duration = Duration::from_millis(2);
/// How many reply queues' URLs are remembered.
const MAX_KNOWN_INBOXES: usize = 1024;

/// With a send's serial number it makes a deduplication id, so that FIFO drops what the runtime sends twice.
static PROCESS: LazyLock<String> = LazyLock::new(names::unique);

/// What a producer sends, and where.
pub(crate) enum Role {
    /// A binding's messages. Those with a delay go to the mover's queue.
    Send {
        sink: Sink,
        subscribers: Option<Subscribers>,
        mover: Option<Arc<Mover>>,
    },
    Retry {
        queue: Queue,
        mover: Arc<Mover>,
    },
    DeadLetter(Queue),
    Replay(Queue),
    /// Each to the queue that its request names.
    Reply(Mutex<HashMap<Arc<str>, Queue>>),
}

pub(crate) struct BatchProducer {
    shared: Arc<Shared>,
    /// The runtime bounds what is in flight.
    sends: mpsc::UnboundedSender<Vec<(Outgoing, Receipt)>>,
    task: AbortOnDropHandle<()>,
}

struct Shared {
    client: Arc<Client>,
    role: Role,
    state: ConnectionState,
}

/// Sends of one lane can share a call.
#[derive(Clone, PartialEq, Eq)]
enum Lane {
    Due,
    Waiting,
    Reply(Arc<str>),
}

struct Pending {
    lane: Lane,
    entry: Entry,
    receipt: Receipt,
    since: Instant,
}

impl BatchProducer {
    pub(crate) fn start(client: &Arc<Client>, role: Role) -> Box<dyn Producer> {
        let shared = Arc::new(Shared { client: Arc::clone(client), role, state: ConnectionState::default() });
        let (sends, arrivals) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(client.spawn(Arc::clone(&shared).run(arrivals)));
        Box::new(Self { shared, sends, task })
    }
}

#[async_trait]
impl Producer for BatchProducer {
    fn send(&mut self, batch: Vec<(Outgoing, Receipt)>) {
        if self.sends.send(batch).is_err() {
            self.shared.state.set(Connection::Lost(Error::new(ErrorKind::Connection, "the producer's task has ended")));
        }
    }

    async fn failed(&mut self) -> Error {
        let Some(mover) = self.shared.mover() else { return self.shared.state.lost().await };
        tokio::select! {
            error = self.shared.state.lost() => error,
            error = mover.lost() => error,
        }
    }

    async fn close(self: Box<Self>) {
        let Self { shared, task, .. } = *self;
        task.abort();
        let _ = task.await;
        let mover = shared.mover().cloned();
        drop(shared);
        if let Some(mover) = mover {
            mover.close().await;
        }
    }
}

impl Shared {
    fn mover(&self) -> Option<&Arc<Mover>> {
        match &self.role {
            Role::Send { mover, .. } => mover.as_ref(),
            Role::Retry { mover, .. } => Some(mover),
            _ => None,
        }
    }

    async fn run(self: Arc<Self>, mut arrivals: mpsc::UnboundedReceiver<Vec<(Outgoing, Receipt)>>) {
        let (mut pending, mut calls) = (VecDeque::<Pending>::new(), JoinSet::new());
        loop {
            let mut next = None;
            while let Some(oldest) = pending.front().filter(|_| calls.len() < MAX_CALLS) {
                let due = oldest.since + if calls.is_empty() { IDLE_LINGER } else { self.client.linger() / 2 };
                if pending.len() < BATCH && Instant::now() < due {
                    next = Some(due);
                    break;
                }
                let lane = oldest.lane.clone();
                let batch = take_batch(&mut pending, &lane);
                calls.spawn(Arc::clone(&self).send(lane, batch));
            }
            tokio::select! {
                biased;
                sends = arrivals.recv() => {
                    let Some(sends) = sends else { return };
                    for (outgoing, receipt) in sends {
                        match self.prepare(&outgoing) {
                            Ok((lane, entry)) => pending.push_back(Pending { lane, entry, receipt, since: Instant::now() }),
                            Err(error) => receipt.complete(Err(error)),
                        }
                    }
                }
                Some(_) = calls.join_next() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    fn prepare(&self, outgoing: &Outgoing) -> Result<(Lane, Entry)> {
        let message = outgoing.message();
        let too_large = |size: usize| {
            let problem =
                format!("the message takes {size} bytes with its encoding and headers, and SQS takes {MAX_BYTES}");
            Err(Error::new(ErrorKind::InvalidMessage, problem))
        };
        if message.payload().len() > MAX_BYTES {
            return too_large(message.payload().len());
        }
        let keeps_position = match self.role {
            Role::Retry { .. } => true,
            Role::DeadLetter(_) => message.headers().get(wire::ERROR).is_some(),
            _ => false,
        };
        let record =
            format::encode(message, outgoing.native::<Record>(), outgoing.position().filter(|_| keeps_position));
        let (lane, mut entry) = match (&self.role, outgoing.due()) {
            (Role::Reply(_), _) => (Lane::Reply(reply_address(outgoing)?), Entry::new(record)),
            (Role::Send { .. } | Role::Retry { .. }, Some(due)) => (Lane::Waiting, waiting::entry(record, due)),
            _ => (Lane::Due, Entry::new(record)),
        };
        entry.deduplication_id = format!("{}-{}", *PROCESS, outgoing.serial());
        if matches!(self.role, Role::DeadLetter(_)) {
            entry.ungroup();
        }
        if entry.size() > MAX_BYTES { too_large(entry.size()) } else { Ok((lane, entry)) }
    }

    async fn send(self: Arc<Self>, lane: Lane, mut batch: Vec<Pending>) {
        if let Some(mover) = self.mover().filter(|_| lane == Lane::Waiting) {
            for pending in std::mem::take(&mut batch) {
                match mover.check_size(pending.entry.size()).await {
                    Ok(Ok(())) => batch.push(pending),
                    Ok(Err(too_large)) => pending.receipt.complete(Err(too_large)),
                    Err(failure) => pending.receipt.complete(Err(self.of_lookup(failure))),
                }
            }
        }
        let (mut entries, receipts): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.entry, it.receipt)).unzip();
        let outcomes = match &lane {
            Lane::Reply(address) => self.reply(address, &entries).await,
            _ => self.deliver(&lane, &mut entries).await.unwrap_or_else(|error| vec![Err(error); entries.len()]),
        };
        for (receipt, outcome) in receipts.into_iter().zip(outcomes) {
            receipt.complete(outcome);
        }
    }

    async fn deliver(&self, lane: &Lane, entries: &mut [Entry]) -> Result<Vec<Result<()>>> {
        let unroutable = self.check_route(lane).await?;
        if unroutable.is_some() {
            // Or FIFO would drop it if it were sent again once a group exists.
            entries.iter_mut().for_each(|entry| entry.deduplication_id = names::unique());
        }
        let sink = match (&self.role, self.mover().filter(|_| *lane == Lane::Waiting)) {
            (_, Some(mover)) => Sink::Queue(mover.queue().clone()),
            (Role::Send { sink, .. }, None) if *lane == Lane::Due => sink.clone(),
            (Role::Retry { queue, .. } | Role::DeadLetter(queue) | Role::Replay(queue), None) => {
                Sink::Queue(queue.clone())
            }
            _ => return Err(Error::new(ErrorKind::InvalidMessage, "a delayed message needs `max-delay`")),
        };
        let answers = sink.send(entries).await;
        self.mover().filter(|_| *lane == Lane::Waiting).inspect(|mover| mover.note_change());
        let outcome = |answer: Answer<()>| {
            answer.inspect_err(|failure| self.note_loss(failure)).map_err(Failure::of_send)?;
            unroutable.clone().map_or(Ok(()), Err)
        };
        Ok(answers.into_iter().map(outcome).collect())
    }

    /// Fails if no group subscribes and nothing is to be sent. An error inside `Ok` is to be reported after sending.
    async fn check_route(&self, lane: &Lane) -> Result<Option<Error>> {
        let Role::Send { subscribers: Some(subscribers), .. } = &self.role else { return Ok(None) };
        // A group may come before a delayed message is due, so only `fail` objects to one.
        let is_exempt = *lane == Lane::Waiting && !subscribers.are_required;
        if is_exempt || subscribers.exist().await.map_err(|failure| self.of_lookup(failure))? {
            return Ok(None);
        }
        let error =
            Error::new(ErrorKind::Unroutable, format!("no group subscribes to the topic {}", subscribers.topic_name()));
        if subscribers.are_required { Err(error) } else { Ok(Some(error)) }
    }

    /// A call that carried no message is never a message's fault.
    fn of_lookup(&self, failure: Failure) -> Error {
        self.note_loss(&failure);
        failure.into()
    }

    /// A topic or queue that has gone fails the producer, so that the runtime provisions it again.
    fn note_loss(&self, failure: &Failure) {
        if failure.cause == Cause::Missing {
            self.state.set(Connection::Lost(failure.clone().into()));
        }
    }

    async fn reply(&self, address: &Arc<str>, entries: &[Entry]) -> Vec<Result<()>> {
        let answers = match self.inbox(address).await {
            Ok(inbox) => Sink::Queue(inbox).send(entries).await,
            Err(failure) => vec![Err(failure); entries.len()],
        };
        let error = |failure: Failure| match failure.cause {
            Cause::Missing | Cause::Denied => Error::new(ErrorKind::Unroutable, failure.to_string()),
            _ => failure.of_send(),
        };
        answers.into_iter().map(|answer| answer.map_err(error)).collect()
    }

    async fn inbox(&self, address: &Arc<str>) -> Answer<Queue> {
        let Role::Reply(known) = &self.role else { return Queue::find(&self.client, address).await };
        if let Some(inbox) = known.lock().get(address) {
            return Ok(inbox.clone());
        }
        let inbox = Queue::find(&self.client, address).await?;
        let mut known = known.lock();
        if known.len() >= MAX_KNOWN_INBOXES {
            known.clear();
        }
        known.insert(Arc::clone(address), inbox.clone());
        Ok(inbox)
    }
}

/// Only a name, so that a request cannot have the service write to another account.
fn reply_address(reply: &Outgoing) -> Result<Arc<str>> {
    let address = reply.reply_to().map(|to| Arc::clone(&to.address));
    let address = address.filter(|address| names::is_valid(address, names::MAX_QUEUE));
    address.ok_or_else(|| Error::new(ErrorKind::Unroutable, "the reply address is not the name of a queue"))
}

/// Takes the oldest sends of a lane that fit in one call.
fn take_batch(pending: &mut VecDeque<Pending>, lane: &Lane) -> Vec<Pending> {
    let (mut batch, mut bytes, mut index) = (Vec::new(), 0, 0);
    while let Some(next) = pending.get(index).filter(|_| batch.len() < BATCH) {
        if next.lane != *lane {
            index += 1;
            continue;
        }
        bytes += next.entry.size();
        if bytes > BATCH_BYTES && !batch.is_empty() {
            break;
        }
        batch.extend(pending.remove(index));
    }
    batch
}
