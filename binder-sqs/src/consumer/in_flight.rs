//! The messages that this process has received: it keeps them hidden, and then deletes them or gives them back.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use binder_core::spi::{Lease, Settlement};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::warn;

use crate::client::{Answer, BATCH, Backoff, Cause, Failure, Queue, Received};
use crate::format::is_keyed_group;

/// The most calls at once that settle, and the most that extend.
const MAX_CALLS: usize = 16;
/// The least time that an extension gets before another is sent beside it.
const LEAST_PATIENCE: Duration = Duration::from_millis(300);

/// For how long at a time a message is hidden from other consumers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Visibility {
    first: Duration,
    extended: Duration,
}

impl Visibility {
    /// The first is short because SQS may give messages to a poll whose process has just ended.
    pub(crate) const DEFAULT: Self = Self { first: Duration::from_secs(10), extended: Duration::from_secs(30) };
    /// SQS's limit, counted from the receipt.
    pub(crate) const LONGEST: Duration = Duration::from_hours(12);

    pub(crate) fn fixed(timeout: Duration) -> Self {
        Self { first: timeout.min(Self::DEFAULT.first), extended: timeout }
    }

    /// SQS refuses an extension that would end past its limit. In the last minute, which allows for the calls' own
    /// time, they are short, and go on until one is refused.
    fn extension(self, held_for: Duration) -> Duration {
        let left = Self::LONGEST.saturating_sub(held_for + Duration::from_mins(1));
        left.clamp(self.first, self.extended)
    }
}

/// Dropping it gives back what is still held.
pub(crate) struct InFlight(Arc<Shared>);

struct Shared {
    queue: Queue,
    visibility: Visibility,
    state: Mutex<State>,
    /// For the task that makes the calls.
    work: Notify,
    /// For whoever waits on their outcome.
    progress: Notify,
    settling_calls: Semaphore,
    extending_calls: Semaphore,
}

#[derive(Default)]
struct State {
    next_tag: u64,
    held: HashMap<u64, Held>,
    /// No later than the earliest `extend_at`.
    next_extension: Option<Instant>,
    extensions_under_way: usize,
    /// Each with the time at which it was acknowledged.
    to_delete: VecDeque<(Instant, Held)>,
    to_return: Vec<Held>,
    /// Settled here, and not yet on SQS.
    settling: usize,
    /// Held or settling, and so keeping later messages of their keys from everyone.
    keyed: usize,
    has_revoked: bool,
    failure: Option<Failure>,
    is_dropped: bool,
}

#[derive(Clone)]
struct Held {
    tag: u64,
    receipt: Arc<str>,
    is_keyed: bool,
    received: Instant,
    hidden_until: Instant,
    /// `None` while it is being extended, and once it cannot be.
    extend_at: Option<Instant>,
    lease: Lease,
}

impl InFlight {
    pub(crate) fn new(queue: Queue, visibility: Visibility) -> Self {
        let shared = Arc::new(Shared {
            queue,
            visibility,
            state: Mutex::default(),
            work: Notify::new(),
            progress: Notify::new(),
            settling_calls: Semaphore::new(MAX_CALLS),
            extending_calls: Semaphore::new(MAX_CALLS),
        });
        shared.queue.client.spawn(Arc::clone(&shared).run());
        Self(shared)
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Polls once, and gives each message a tag. The lease is revoked if they may have gone to another consumer.
    pub(crate) async fn receive(&self, most: usize, wait: Duration) -> Answer<(Vec<(u64, Received)>, Lease)> {
        let first = self.0.visibility.first;
        let messages = self.0.queue.receive(most, wait, first).await?;
        let (mut state, lease, now) = (self.0.state.lock(), Lease::new(), Instant::now());
        let hold = |mut message: Received| {
            let (tag, is_keyed) = (state.next_tag, message.group.as_deref().is_some_and(is_keyed_group));
            state.next_tag += 1;
            state.keyed += usize::from(is_keyed);
            let (receipt, lease) = (std::mem::take(&mut message.receipt).into(), lease.clone());
            let held = Held { tag, receipt, is_keyed, received: now, hidden_until: now, extend_at: None, lease };
            state.held.insert(tag, held);
            state.note_hidden(tag, now, first);
            (tag, message)
        };
        let tagged = messages.into_iter().map(hold).collect();
        self.0.work.notify_one();
        Ok((tagged, lease))
    }

    pub(crate) fn settle(&self, settlements: impl IntoIterator<Item = (u64, Settlement)>) {
        let (mut state, now) = (self.0.state.lock(), Instant::now());
        for (tag, how) in settlements {
            let Some(held) = state.held.remove(&tag) else { continue };
            state.settling += 1;
            if how == Settlement::Ack { state.to_delete.push_back((now, held)) } else { state.to_return.push(held) }
        }
        self.0.work.notify_one();
    }

    /// Lets go of up to a batch, to come again after this long, or sooner if the call fails.
    pub(crate) async fn postpone(&self, tags: &[u64], duration: Duration) {
        let mut batch = Vec::new();
        self.0.conclude(|state| {
            batch.extend(tags.iter().filter_map(|tag| state.held.remove(tag)));
            state.keyed -= batch.iter().filter(|held| held.is_keyed).count();
        });
        if !batch.is_empty() {
            let _ = self.0.queue.hide(&batch.iter().map(|held| &*held.receipt).collect::<Vec<_>>(), duration).await;
        }
    }

    pub(crate) fn return_all(&self) {
        let mut tags: Vec<_> = self.0.state.lock().held.keys().copied().collect();
        tags.sort_unstable();
        self.settle(tags.into_iter().map(|tag| (tag, Settlement::Return)));
    }

    /// Waits until SQS has every settlement, or one has been given up on.
    pub(crate) async fn flush(&self) -> Answer<()> {
        loop {
            let progress = self.progress();
            if self.settling() == 0 {
                return self.0.state.lock().failure.take().map_or(Ok(()), Err);
            }
            progress.await;
        }
    }

    /// Ends when a call has ended after this was called.
    pub(crate) fn progress(&self) -> impl Future<Output = ()> {
        self.0.progress.notified()
    }

    pub(crate) fn settling(&self) -> usize {
        self.0.state.lock().settling
    }

    pub(crate) fn blocks_a_key(&self) -> bool {
        self.0.state.lock().keyed > 0
    }

    /// Whether a lease was revoked since this was last asked.
    pub(crate) fn take_revoked(&self) -> bool {
        std::mem::take(&mut self.0.state.lock().has_revoked)
    }

    /// A failure that trying again will not mend, such as a missing permission.
    pub(crate) fn take_lasting_failure(&self) -> Option<Failure> {
        self.0.state.lock().failure.take().filter(|failure| !failure.is_transient())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.return_all();
        self.0.state.lock().is_dropped = true;
        self.0.work.notify_one();
    }
}

impl State {
    fn note_hidden(&mut self, tag: u64, since: Instant, duration: Duration) {
        let Some(held) = self.held.get_mut(&tag) else { return };
        let extend_at = since + duration / 2;
        (held.hidden_until, held.extend_at) = (since + duration, Some(extend_at));
        self.next_extension = Some(self.next_extension.map_or(extend_at, |next| next.min(extend_at)));
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        loop {
            let next = {
                let mut state = self.state.lock();
                if state.is_dropped && state.settling == 0 {
                    return;
                }
                self.start_calls(&mut state)
            };
            tokio::select! {
                () = self.work.notified() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Starts the calls that are due, and says when the next is.
    fn start_calls(self: &Arc<Self>, state: &mut State) -> Option<Instant> {
        let (client, now) = (&self.queue.client, Instant::now());
        // An extension that overtook a return would hide the message again.
        if state.extensions_under_way == 0 {
            for batch in std::mem::take(&mut state.to_return).chunks(BATCH) {
                client.spawn(Arc::clone(self).settle(batch.to_vec(), Settlement::Return));
            }
        }
        let mut next_delete = None;
        while let Some(&(since, _)) = state.to_delete.front() {
            let (count, due) = (state.to_delete.len().min(BATCH), since + client.linger());
            // It waits only for messages that are here already.
            if count < BATCH && !state.held.is_empty() && now < due {
                next_delete = Some(due);
                break;
            }
            let batch = state.to_delete.drain(..count).map(|(_, held)| held).collect();
            client.spawn(Arc::clone(self).settle(batch, Settlement::Ack));
        }
        if state.next_extension.is_some_and(|next| next <= now) {
            // Those that are nearly due share the calls.
            let soon = now + self.visibility.first / 4;
            let take = |held: &mut Held| held.extend_at.take_if(|at| *at <= soon).map(|_| held.clone());
            let due: Vec<_> = state.held.values_mut().filter_map(take).collect();
            state.next_extension = state.held.values().filter_map(|held| held.extend_at).min();
            for batch in due.chunks(BATCH) {
                state.extensions_under_way += 1;
                client.spawn(Arc::clone(self).extend(batch.to_vec()));
            }
        }
        next_delete.into_iter().chain(state.next_extension).min()
    }

    async fn settle(self: Arc<Self>, mut batch: Vec<Held>, how: Settlement) {
        let (count, keyed) = (batch.len(), batch.iter().filter(|held| held.is_keyed).count());
        let (mut backoff, mut failure) = (Backoff::default(), None);
        let permit = self.settling_calls.acquire().await;
        // One that is visible again may be another consumer's by now.
        batch.retain(|held| how == Settlement::Ack || held.hidden_until > Instant::now());
        while !batch.is_empty() {
            let receipts: Vec<_> = batch.iter().map(|held| &*held.receipt).collect();
            let answer = match how {
                Settlement::Ack => self.queue.delete(&receipts).await,
                _ => self.queue.hide(&receipts, Duration::ZERO).await,
            };
            let mut outcomes = each(answer, batch.len());
            batch.retain(|held| match outcomes.next() {
                Some(Err(it)) if it.is_transient() && held.hidden_until > Instant::now() => true,
                Some(Err(it)) if how == Settlement::Ack => {
                    warn!(queue = &*self.queue.name, error = %it, "a message was not deleted, so it will come again");
                    // A receipt that is out of date says nothing of the others.
                    failure = Some(it).filter(|it| it.cause != Cause::Invalid).or(failure.take());
                    false
                }
                _ => false,
            });
            if !batch.is_empty() {
                sleep(backoff.next_pause()).await;
            }
        }
        drop(permit);
        self.conclude(|state| {
            state.settling -= count;
            state.keyed -= keyed;
            state.failure = failure.or(state.failure.take());
        });
    }

    async fn extend(self: Arc<Self>, mut batch: Vec<Held>) {
        let mut backoff = Backoff::default();
        while let Some(deadline) = batch.iter().map(|held| held.hidden_until).min() {
            let began = Instant::now();
            let duration = |held: &Held| self.visibility.extension(began - held.received);
            let call = async {
                let _permit = self.extending_calls.acquire().await;
                let receipts: Vec<_> = batch.iter().map(|held| (&*held.receipt, duration(held))).collect();
                // A call that hangs must not use up the time. It is left to run, since it may only be slow.
                let patience = (deadline.saturating_duration_since(began) / 3).max(LEAST_PATIENCE);
                let mut attempts = FuturesUnordered::new();
                loop {
                    attempts.push(self.queue.hide_each(&receipts));
                    if let Ok(Some(answer)) = timeout(patience, attempts.next()).await {
                        return answer;
                    }
                }
            };
            let late = |_| Err(Failure::new(Cause::Unavailable, "SQS did not answer in time"));
            let mut outcomes = each(timeout_at(deadline, call).await.unwrap_or_else(late), batch.len());
            self.conclude(|state| {
                batch.retain(|held| match outcomes.next() {
                    _ if !state.held.contains_key(&held.tag) => false,
                    Some(Err(it)) if it.is_transient() && held.hidden_until > Instant::now() => true,
                    Some(Err(it)) => {
                        let (queue, held_for) = (&*self.queue.name, held.received.elapsed());
                        warn!(queue, ?held_for, error = %it, "a message could not be kept hidden, so it may come again");
                        held.lease.revoke();
                        state.has_revoked = true;
                        false
                    }
                    _ => {
                        state.note_hidden(held.tag, began, duration(held));
                        false
                    }
                });
            });
            if !batch.is_empty() {
                sleep_until(deadline.min(Instant::now() + backoff.next_pause())).await;
            }
        }
        self.conclude(|state| state.extensions_under_way -= 1);
    }

    fn conclude(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.work.notify_one();
        self.progress.notify_waiters();
    }
}

/// The outcome for each of a call's entries.
fn each(answer: Answer<Vec<Answer<()>>>, count: usize) -> impl Iterator<Item = Answer<()>> {
    answer.unwrap_or_else(|failure| vec![Err(failure); count]).into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extension_ends_within_twelve_hours_of_the_receipt() {
        let extension = |hours| Visibility::fixed(Duration::from_hours(8)).extension(Duration::from_hours(hours));
        assert_eq!([1, 6, 12].map(extension), [8 * 3600, 6 * 3600 - 60, 10].map(Duration::from_secs));
    }
}
