//! One consumer of a queue.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use binder_core::spi::{Binding, ConsumerSpec, Delivery, Settlement, async_trait};
use binder_core::{Error, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::intake::{Conditions, Intake, Step};
use super::{InFlight, Visibility};
use crate::client::Queue;
use crate::format;
use crate::temporary::TemporaryQueue;
use crate::waiting::Mover;

/// How many of a message's receives may go on giving it back, where deliveries are not counted exactly.
const FREE_RECEIVES: u32 = 10;

/// SQS counts every receive, and cannot tell a message that was given back from one that killed its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counting {
    /// Every receive is a delivery, so nothing is read ahead.
    Exact,
    /// The first [`FREE_RECEIVES`] are not counted.
    Lenient,
}

impl Counting {
    pub(crate) fn of(spec: &ConsumerSpec, has_redrive_policy: bool) -> Self {
        let has_limit = spec.source.is_set("max-deliveries") && spec.max_deliveries.is_some();
        if has_limit || has_redrive_policy { Self::Exact } else { Self::Lenient }
    }

    fn deliveries(self, receives: u32) -> u32 {
        if self == Self::Exact { receives } else { receives.saturating_sub(FREE_RECEIVES).max(1) }
    }
}

/// What lives as long as a binding does.
#[derive(Default)]
pub(crate) struct Attachments {
    /// The queue, if it is this binding's alone.
    pub(crate) temporary: Option<TemporaryQueue>,
    pub(crate) movers: Vec<Arc<Mover>>,
}

pub(crate) struct QueueBinding {
    shared: Arc<Shared>,
    attachments: Attachments,
}

struct Shared {
    in_flight: InFlight,
    counting: Counting,
    state: Mutex<State>,
    /// For the task that polls.
    changed: Notify,
    /// For `receive`.
    arrived: Notify,
}

#[derive(Default)]
struct State {
    intake: Intake,
    ready: Vec<Delivery>,
    /// The tags of those that have used up their free receives.
    must_stay: HashSet<u64>,
    failure: Option<Error>,
    is_stopped: bool,
}

impl QueueBinding {
    pub(crate) fn start(
        queue: Queue,
        visibility: Visibility,
        counting: Counting,
        window: usize,
        attachments: Attachments,
    ) -> Self {
        let (in_flight, mut state) = (InFlight::new(queue, visibility), State::default());
        state.intake.window = window;
        let (changed, arrived) = Default::default();
        let shared = Arc::new(Shared { in_flight, counting, state: Mutex::new(state), changed, arrived });
        shared.in_flight.queue().client.spawn(Arc::clone(&shared).run());
        Self { shared, attachments }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.shared.state.lock());
        self.shared.changed.notify_one();
        result
    }

    fn stop(&self) {
        let unseen = self.change(|state| {
            state.is_stopped = true;
            std::mem::take(&mut state.ready)
        });
        self.shared.in_flight.settle(unseen.iter().map(|delivery| (delivery.tag, Settlement::Return)));
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let client = &self.in_flight.queue().client;
        loop {
            let progress = self.in_flight.progress();
            let conditions = Conditions {
                now: Instant::now(),
                linger: client.linger(),
                settling: self.in_flight.settling(),
                blocks_a_key: self.in_flight.blocks_a_key(),
            };
            let step = match &mut *self.state.lock() {
                State { is_stopped: true, .. } | State { failure: Some(_), .. } => return,
                state => state.intake.next(conditions),
            };
            match step {
                Step::Poll { most, wait } => drop(client.spawn(Arc::clone(&self).poll(most, wait))),
                Step::Wait(until) => tokio::select! {
                    () = self.changed.notified() => {}
                    () = progress => {}
                    () = sleep_until(until.unwrap_or(conditions.now)), if until.is_some() => {}
                },
            }
        }
    }

    /// It is never cancelled: SQS could still give it messages, which would then stay hidden.
    async fn poll(self: Arc<Self>, most: usize, wait: Duration) {
        let answer = self.in_flight.receive(most, wait).await;
        let (mut state, now) = (self.state.lock(), Instant::now());
        match answer {
            Ok((messages, _)) if state.is_stopped => {
                self.in_flight.settle(messages.iter().map(|(tag, _)| (*tag, Settlement::Return)));
            }
            Ok((messages, lease)) => {
                let groups: Vec<_> = messages.iter().map(|(_, message)| message.group.as_deref()).collect();
                state.intake.answered(now, most, &groups);
                for (tag, message) in messages {
                    let receives = message.receive_count;
                    if receives.is_some_and(|receives| receives > FREE_RECEIVES) {
                        state.must_stay.insert(tag);
                    }
                    let mut delivery = format::decode(message, tag);
                    delivery.count = receives.map(|receives| self.counting.deliveries(receives));
                    delivery.lease = Some(lease.clone());
                    state.ready.push(delivery);
                }
            }
            Err(failure) => {
                state.intake.failed(now, most);
                // What it holds outlasts an outage, as would a private queue, so the binding goes on.
                if !failure.is_transient() && !state.is_stopped {
                    state.failure = Some(failure.into());
                }
            }
        }
        self.changed.notify_one();
        self.arrived.notify_one();
    }
}

#[async_trait]
impl Binding for QueueBinding {
    async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        let Shared { in_flight, state, arrived, .. } = &*self.shared;
        loop {
            let progress = in_flight.progress();
            if in_flight.take_revoked() {
                return Ok(());
            }
            {
                let mut state = state.lock();
                if let Some(failure) = state.failure.clone().or_else(|| Some(in_flight.take_lasting_failure()?.into()))
                {
                    return Err(failure);
                }
                if !state.ready.is_empty() {
                    into.append(&mut state.ready);
                    return Ok(());
                }
            }
            let mut losses: FuturesUnordered<_> = self.attachments.movers.iter().map(|mover| mover.lost()).collect();
            tokio::select! {
                () = arrived.notified() => {}
                () = progress => {}
                Some(error) = losses.next() => return Err(error),
            }
        }
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        self.shared.in_flight.settle(settlements.iter().copied());
        self.change(|state| {
            state.intake.unsettled = state.intake.unsettled.saturating_sub(settlements.len());
            for (tag, _) in settlements {
                state.must_stay.remove(tag);
            }
        });
        Ok(())
    }

    async fn set_window(&mut self, window: usize) -> Result<()> {
        self.change(|state| state.intake.window = window);
        Ok(())
    }

    fn round_trip(&self) -> Option<Duration> {
        (self.shared.counting == Counting::Lenient).then(|| self.shared.in_flight.queue().client.round_trip())
    }

    async fn give_back(&mut self, unstarted: &mut Vec<Delivery>) -> Result<()> {
        if self.attachments.temporary.is_some() {
            return Ok(());
        }
        let returned: Vec<_> = self.change(|state| {
            // So that it does not ask for them again before it hears of its new window.
            state.intake.window = 0;
            let is_staying = |delivery: &Delivery| state.must_stay.contains(&delivery.tag);
            let staying = unstarted.iter().filter(|delivery| is_staying(delivery)).chain(&state.ready);
            let keys: HashSet<_> = staying.filter_map(|delivery| delivery.message.key().cloned()).collect();
            let may_go = |it: &mut Delivery| !is_staying(it) && it.message.key().is_none_or(|key| !keys.contains(key));
            unstarted.extract_if(.., may_go).map(|delivery| (delivery.tag, Settlement::Return)).collect()
        });
        self.settle(&returned).await
    }

    async fn stop_intake(&mut self) -> Result<()> {
        self.stop();
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.stop();
        self.shared.in_flight.return_all();
        let flushed = self.shared.in_flight.flush().await;
        for mover in self.attachments.movers.drain(..) {
            Mover::close(mover).await;
        }
        if let Some(temporary) = self.attachments.temporary.take() {
            temporary.remove().await;
        }
        Ok(flushed?)
    }
}

impl Drop for QueueBinding {
    fn drop(&mut self) {
        self.stop();
        self.shared.in_flight.return_all();
    }
}
