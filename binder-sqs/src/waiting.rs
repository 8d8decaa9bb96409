//! Delayed messages and retries.
//!
//! Neither a topic nor a FIFO queue can delay one message, and a standard queue does so for 15 minutes at most. So they
//! wait in a standard queue of their own, with their due time, and running bindings move them on or round again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use binder_core::spi::{Connection, ConnectionState, Settlement, Warnings};
use binder_core::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::client::{Answer, BATCH, Backoff, Cause, Entry, LONGEST_POLL, Queue, Received, Sink};
use crate::consumer::{InFlight, Visibility};
use crate::format::{Attribute, DUE, Record};

/// The longest that SQS delays a message.
const LONGEST_HOP: Duration = Duration::from_mins(15);
/// The runtime asks for the count every few seconds, and each call is paid for.
const COUNT_LIFE: Duration = Duration::from_mins(1);
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// How long a message that its target refuses is left before the next attempt.
const REFUSED_WAIT: Duration = Duration::from_mins(5);
/// No topic or queue can be set to refuse a message of this size.
const ALWAYS_FITS: usize = 1024;
const LIMIT_LIFE: Duration = Duration::from_mins(5);

/// An entry for a wait queue.
pub(crate) fn entry(mut record: Record, due: SystemTime) -> Entry {
    record.push(DUE, Attribute::number(milliseconds(due)));
    let mut entry = Entry::new(record);
    entry.delay = Some(due.duration_since(SystemTime::now()).unwrap_or_default().min(LONGEST_HOP));
    entry
}

/// Since 1970, rounded up.
pub(crate) fn milliseconds(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

/// Moves one wait queue's messages, until it is dropped.
pub(crate) struct Mover(Arc<Shared>);

struct Shared {
    in_flight: InFlight,
    target: Sink,
    warnings: Warnings,
    /// Whether the binding asked for this queue. Otherwise it only helps, and may lack the permissions.
    is_required: bool,
    state: ConnectionState,
    stopped: CancellationToken,
    /// Held from a message's arrival until it is settled.
    moving: tokio::sync::Mutex<()>,
    count: Mutex<Option<(Instant, u64)>>,
    /// The target's limit on size. Locked during a call, so that batches share it.
    limit: tokio::sync::Mutex<Option<(Instant, usize)>>,
}

impl Mover {
    pub(crate) fn start(queue: Queue, target: Sink, warnings: Warnings, is_required: bool) -> Self {
        let in_flight = InFlight::new(queue, Visibility::DEFAULT);
        let (state, stopped, moving, count, limit) = Default::default();
        let shared =
            Arc::new(Shared { in_flight, target, warnings, is_required, state, stopped, moving, count, limit });
        shared.target.client().spawn(Arc::clone(&shared).run());
        Self(shared)
    }

    pub(crate) fn queue(&self) -> &Queue {
        self.0.in_flight.queue()
    }

    /// Whether it will do for a binding that requires it, or for one that does not.
    pub(crate) fn serves(&self, is_required: bool) -> bool {
        matches!(self.0.state.get(), Connection::Up) && (self.0.is_required || !is_required)
    }

    /// Waits until its queue or its target has gone, and must be provisioned again.
    pub(crate) async fn lost(&self) -> Error {
        self.0.state.lost().await
    }

    /// About how many wait.
    pub(crate) async fn count(&self) -> Answer<u64> {
        if let Some((_, count)) = self.0.count.lock().filter(|(time, _)| time.elapsed() < COUNT_LIFE) {
            return Ok(count);
        }
        // First, so that a change during the call is not overlooked.
        *self.0.count.lock() = Some((Instant::now(), 0));
        let depth = self.queue().depth().await.inspect_err(|_| self.note_change())?;
        let count = depth.due.saturating_add(depth.delayed);
        self.0.count.lock().iter_mut().for_each(|(_, known)| *known = count);
        Ok(count)
    }

    /// Refuses what the wait queue would confirm, and its target would never take.
    pub(crate) async fn check_size(&self, size: usize) -> Answer<Result<(), Error>> {
        if size <= ALWAYS_FITS {
            return Ok(Ok(()));
        }
        let mut known = self.0.limit.lock().await;
        let limit = match known.filter(|(time, _)| time.elapsed() < LIMIT_LIFE) {
            Some((_, limit)) => limit,
            None => known.insert((Instant::now(), self.0.target.max_bytes().await?)).1,
        };
        if size <= limit {
            return Ok(Ok(()));
        }
        let problem =
            format!("the message takes {size} bytes with its encoding and headers, and its target takes {limit}");
        Ok(Err(Error::new(ErrorKind::InvalidMessage, problem)))
    }

    pub(crate) fn note_change(&self) {
        *self.0.count.lock() = None;
    }

    /// If nobody else uses it, finishes the move that is under way, which would otherwise be made twice.
    pub(crate) async fn close(self: Arc<Self>) {
        let Some(mover) = Arc::into_inner(self) else { return };
        mover.0.stopped.cancel();
        let _idle = mover.0.moving.lock().await;
        let _ = mover.0.in_flight.flush().await;
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        self.0.stopped.cancel();
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let (name, mut backoff) = (&self.in_flight.queue().name, Backoff::default());
        while !self.stopped.is_cancelled() {
            let pause = match self.poll_and_move().await {
                Ok(()) => {
                    self.warnings.clear(name);
                    backoff = Backoff::default();
                    continue;
                }
                Err(failure) if failure.is_transient() => backoff.next_pause(),
                Err(failure) if !self.is_required && matches!(failure.cause, Cause::Denied | Cause::Missing) => return,
                Err(failure) if failure.cause == Cause::Missing => {
                    return self.state.set(Connection::Lost(failure.into()));
                }
                Err(failure) => {
                    self.warnings.raise(name, format!("messages that are due stay in {name}: {failure}"));
                    REFUSAL_PAUSE
                }
            };
            self.stopped.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn poll_and_move(&self) -> Answer<()> {
        let (messages, _) = self.in_flight.receive(BATCH, LONGEST_POLL).await?;
        let _moving = self.moving.lock().await;
        if self.stopped.is_cancelled() {
            self.in_flight.return_all();
            return Ok(());
        }
        let mut waiting: Vec<_> = messages.into_iter().map(|(tag, message)| Waiting::read(tag, message)).collect();
        waiting.sort_by_key(|message| message.due);
        let early = waiting.split_off(waiting.partition_point(|message| message.due <= SystemTime::now()));
        let moved = self.forward(&self.target, waiting, Waiting::onward).await;
        let again = Sink::Queue(self.in_flight.queue().clone());
        let hopped = self.forward(&again, early, |message| entry(message.record, message.due)).await;
        moved.and(hopped).and(self.in_flight.take_lasting_failure().map_or(Ok(()), Err))
    }

    /// Each is deleted only once its copy is confirmed.
    async fn forward(&self, sink: &Sink, messages: Vec<Waiting>, copy: fn(Waiting) -> Entry) -> Answer<()> {
        let (tags, entries): (Vec<_>, Vec<_>) = messages.into_iter().map(|it| (it.tag, copy(it))).unzip();
        let (mut settlements, mut refused, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        for (tag, answer) in tags.into_iter().zip(sink.send(&entries).await) {
            match answer {
                Ok(()) => settlements.push((tag, Settlement::Ack)),
                // The fault is this message's, so the others go on.
                Err(error) if error.cause == Cause::Invalid => {
                    let queue = &*self.in_flight.queue().name;
                    warn!(queue, %error, again_in = ?REFUSED_WAIT, "a waiting message was refused, and stays in its queue");
                    refused.push(tag);
                }
                Err(failure) => {
                    settlements.push((tag, Settlement::Return));
                    outcome = outcome.and(Err(failure));
                }
            }
        }
        self.in_flight.settle(settlements);
        self.in_flight.postpone(&refused, REFUSED_WAIT).await;
        if !entries.is_empty() {
            *self.count.lock() = None;
        }
        outcome
    }
}

struct Waiting {
    tag: u64,
    id: String,
    due: SystemTime,
    record: Record,
}

impl Waiting {
    /// What has no readable time is due, and whoever gets it decides what it is worth.
    fn read(tag: u64, Received { id, mut record, .. }: Received) -> Self {
        let _ = record.unpack();
        let time = record.get(DUE).and_then(|due| due.as_text()?.parse().ok()).map(Duration::from_millis);
        let due = time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)).unwrap_or(SystemTime::UNIX_EPOCH);
        record.remove(DUE);
        Self { tag, id, due, record }
    }

    fn onward(self) -> Entry {
        let mut entry = Entry::new(self.record);
        // Each wait has an id of its own, so FIFO drops only a second move of the same one.
        entry.identify(self.id);
        entry
    }
}
