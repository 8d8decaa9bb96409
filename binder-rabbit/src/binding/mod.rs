//! One binding on one channel of its own, so that a consumer timeout or a deleted queue ends no other.

mod ack_batch;
mod ack_tracker;
mod consumers;
mod copies;
mod read_ahead;
mod redelivery;
mod retirement;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use binder_core::spi::{Binding, ConsumerSpec, Delivery, Effect, Settlement, Slot, Warnings, async_trait};
use binder_core::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use lapin::options::{BasicAckOptions, BasicNackOptions};

use self::ack_batch::AckBatch;
use self::ack_tracker::{AckTracker, Reply};
use self::consumers::Consumers;
use self::redelivery::{RedeliveryCounter, on_copy};
use self::retirement::Retiree;
use crate::connection::{Channel, Connections, SAFE_TO_CLOSE_AFTER};
use crate::options::QueueType;
use crate::plan;
use crate::topology::{ConsumerTopology, Lifetime, Queue, bind_queue, declare_private_queue, queue_type};
use crate::wire::names::{DELIVERY_COUNT, ROUTING_KEY};
use crate::wire::{self, MAX_BATCH_SIZE};

pub(crate) struct RabbitBinding {
    consumers: Consumers,
    retirees: Vec<Retiree>,
    channel: Channel,
    connections: Arc<Connections>,
    queue: Queue,
    warnings: Warnings,
    /// Deliveries that are in the tracker, and that the runtime has yet to receive.
    undelivered: Vec<Delivery>,
    tracker: AckTracker,
    acks: AckBatch,
    /// The most messages that the runtime may hold. None once intake has stopped.
    window: usize,
    /// The broker serves one consumer alone, and the next as soon as that one is cancelled. So this binding has one for
    /// its whole life, wide enough for any window, and gives back what it holds only by closing.
    single_active: bool,
    /// `None` where it was neither configured nor worth finding out.
    queue_type: Option<QueueType>,
    /// `None` until a change of consumers needs to know.
    found_type: Option<Option<QueueType>>,
    is_copying_refused: bool,
    counter: Option<RedeliveryCounter>,
    /// Since intake stopped. The queue answers a cancellation only after the settlements before it, so of a retiree's
    /// only the last count.
    recently_settled: usize,
    max_expanded_size: usize,
    last_route: Arc<str>,
    consumer_priority: Effect,
    queue_max_priority: Effect,
}

impl RabbitBinding {
    pub(crate) async fn open(connections: &Arc<Connections>, spec: &ConsumerSpec, slot: Slot) -> Result<Self> {
        let topology = ConsumerTopology::of(spec)?;
        let per_worker = slot.window.div_ceil(spec.concurrency.max(1));
        let (asked, step) = match spec.max_concurrency > spec.concurrency && slot.rank.is_none() {
            false => (slot.window, slot.window),
            true if topology.single_active => {
                let widest = per_worker.saturating_mul(spec.max_concurrency);
                (widest, widest)
            }
            true => (slot.window, per_worker),
        };
        let tag_prefix = topology.options.consumer_tag_prefix.as_ref().unwrap_or(&spec.name);

        let channel = connections.consuming_channel().await?;
        let sets_timeout =
            topology.options.consumer_timeout.is_some() && channel.connection.only_quorum_consumers_time_out();
        let counted = plan::counted_deliveries(spec);
        let queue_type = match topology.queue.queue_type {
            None if sets_timeout || counted.is_some() => queue_type::of(connections, &topology.queue).await?,
            None if topology.queue.lifetime != Lifetime::Durable => Some(QueueType::Classic),
            configured => configured,
        };
        let is_quorum = queue_type == Some(QueueType::Quorum);
        let counter = counted.filter(|_| !is_quorum).map(|most| {
            RedeliveryCounter::new(connections.clone(), topology.queue.name.clone(), spec.warnings.clone(), most)
        });
        let arguments = topology.consumer_arguments(plan::x_priority(spec, slot.rank), sets_timeout && is_quorum);
        let mut consumers = Consumers::new(topology.queue.name.clone(), tag_prefix, arguments, step);

        let private = topology.queue.lifetime == Lifetime::Private;
        if private {
            declare_private_queue(&channel, &topology.queue).await?;
        }
        consumers.resize(&channel, asked, |_| 0).await?;
        // Last, because a private queue that never had a consumer is not deleted, and would fill.
        if private {
            bind_queue(&channel, &topology.queue).await?;
        }
        Ok(Self {
            consumers,
            retirees: Vec::new(),
            channel,
            connections: connections.clone(),
            warnings: spec.warnings.clone(),
            undelivered: Vec::new(),
            tracker: AckTracker::default(),
            acks: AckBatch::new(spec.max_concurrency.saturating_mul(spec.batch.map_or(1, |batch| batch.size))),
            window: slot.window,
            single_active: topology.single_active,
            queue_type,
            found_type: queue_type.map(Some),
            is_copying_refused: false,
            counter,
            recently_settled: 0,
            max_expanded_size: connections.settings.max_expanded_size,
            last_route: "".into(),
            consumer_priority: plan::consumer_priority(spec, &topology, slot.rank),
            queue_max_priority: plan::queue_max_priority(spec, &topology),
            queue: topology.queue,
        })
    }

    /// Ready with `false` when no consumer is left to bring anything.
    fn poll_deliveries(&mut self, context: &mut Context<'_>, into: &mut Vec<Delivery>) -> Poll<Result<bool>> {
        if self.acks.is_due(context) {
            self.reply_to_settled()?;
        }
        self.consumers.gather(&self.channel, context)?;
        if !self.retirees.is_empty() {
            self.return_arrivals_if_stopped()?;
            self.tend_retirees(context)?;
        }
        let before = into.len();
        into.append(&mut self.undelivered);
        loop {
            while self.tracker.unsettled() < self.window
                && let Some((consumer, raw)) = self.consumers.take()
            {
                self.admit(consumer, raw, into);
            }
            match self.counter.as_mut().and_then(|counter| counter.next_ended(context)) {
                Some((messages, true)) => {
                    self.settle_own(&messages, Settlement::Ack);
                    self.reply_to_settled()?;
                }
                Some((messages, false)) => into.extend(messages),
                None => break,
            }
        }
        let received = into.len() > before;
        let is_over = self.consumers.is_empty() && self.retirees.is_empty();
        if received || is_over { Poll::Ready(Ok(received)) } else { Poll::Pending }
    }

    /// Appends the messages of a delivery, unless a counted copy is to take its place.
    fn admit(&mut self, consumer: u64, raw: lapin::message::Delivery, into: &mut Vec<Delivery>) {
        let (tag, first, copied_key) = (raw.delivery_tag, into.len(), on_copy(&raw, ROUTING_KEY));
        let routing_key = copied_key.as_ref().and_then(|key| key.as_str()).unwrap_or(raw.routing_key.as_str());
        if *self.last_route != *routing_key {
            self.last_route = routing_key.into();
        }
        let (count, copy) = match &self.counter {
            Some(counter) => {
                let (count, copy) = counter.count(&raw, routing_key);
                (Some(count), copy)
            }
            None => ((self.queue_type == Some(QueueType::Quorum)).then(|| quorum_count(&raw)), None),
        };
        let mut delivery = wire::decode(raw, tag.wrapping_mul(MAX_BATCH_SIZE), Some(self.last_route.clone()));
        delivery.count = count;
        wire::unpack(delivery, self.max_expanded_size, into);
        self.tracker.enter(tag, consumer, into.len() - first);
        if let Some((counter, copy)) = self.counter.as_mut().zip(copy) {
            counter.replace(into.split_off(first), copy);
        }
    }

    /// Notes how messages end that the runtime never saw.
    fn settle_own(&mut self, messages: &[Delivery], settlement: Settlement) {
        let settlements: Vec<_> = messages.iter().map(|message| (message.tag, settlement)).collect();
        self.acks.add(&settlements, self.window);
    }

    fn return_arrivals_if_stopped(&mut self) -> Result<()> {
        let mut returns = Vec::new();
        while self.window == 0
            && let Some((consumer, raw)) = self.consumers.take()
        {
            self.tracker.enter(raw.delivery_tag, consumer, 1);
            returns.push((raw.delivery_tag, Settlement::Return));
        }
        self.tracker.settle(returns, true).into_iter().try_for_each(|reply| self.reply(reply))
    }

    async fn resize(&mut self, window: usize) -> Result<()> {
        self.finish_cancelling().await?;
        let surplus = self.consumers.resize(&self.channel, window, |consumer| self.tracker.load_of(consumer)).await?;
        self.dismiss(&surplus).await
    }

    /// It asks the broker once, and only now, since most bindings never need to know.
    async fn find_type(&mut self) -> Result<Option<QueueType>> {
        if self.found_type.is_none() {
            self.found_type = Some(queue_type::of(&self.connections, &self.queue).await?);
        }
        Ok(self.found_type.flatten())
    }

    fn reply_to_settled(&mut self) -> Result<()> {
        let settlements = self.acks.release().map(|(tag, settlement)| (tag / MAX_BATCH_SIZE, settlement));
        self.tracker.settle(settlements, !self.single_active).into_iter().try_for_each(|reply| self.reply(reply))
    }

    /// lapin queues the frame on the first poll, and the rest of its future only waits until that is written.
    fn reply(&mut self, reply: Reply) -> Result<()> {
        let queued = match reply {
            Reply::Ack(tag) => self.channel.basic_ack(tag, BasicAckOptions { multiple: false }).now_or_never(),
            Reply::AckUpTo(tag) => self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).now_or_never(),
            Reply::Requeue(tag) => {
                self.channel.basic_nack(tag, BasicNackOptions { multiple: false, requeue: true }).now_or_never()
            }
        };
        queued.unwrap_or(Ok(())).map_err(|error| self.explain(error))
    }

    /// Only the consumers are told why the broker closed the channel.
    fn explain(&mut self, error: lapin::Error) -> Error {
        self.gather_now().err().unwrap_or_else(|| self.channel.failure(error))
    }

    fn gather_now(&mut self) -> Result<()> {
        self.consumers.gather(&self.channel, &mut Context::from_waker(Waker::noop()))
    }
}

/// Which delivery this is, as a quorum queue counts. A first delivery can carry the header of an earlier life.
fn quorum_count(raw: &lapin::message::Delivery) -> u32 {
    let earlier = raw.redelivered.then(|| wire::header_of(raw, DELIVERY_COUNT)?.as_i64()?.try_into().ok());
    earlier.flatten().unwrap_or(0u32).saturating_add(1)
}

#[async_trait]
impl Binding for RabbitBinding {
    fn consumer_priority(&self) -> Effect {
        self.consumer_priority.clone()
    }

    fn queue_max_priority(&self) -> Effect {
        self.queue_max_priority.clone()
    }

    async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        match poll_fn(|context| self.poll_deliveries(context, into)).await? {
            true => Ok(()),
            false => Err(self.channel.connection.lost().await),
        }
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        if self.retirees.is_empty() {
            self.recently_settled = self.recently_settled.saturating_add(settlements.len());
        }
        if self.acks.add(settlements, self.window) {
            self.reply_to_settled()?;
        }
        self.consume_if_room().await
    }

    async fn set_window(&mut self, window: usize) -> Result<()> {
        if self.window == 0 {
            return Ok(());
        }
        self.window = window.max(1);
        if self.single_active {
            return Ok(());
        }
        if self.consumers.prefetch() == 0 {
            return self.consume_if_room().await;
        }
        self.resize(self.window).await
    }

    fn round_trip(&self) -> Option<Duration> {
        (!self.single_active).then(|| self.consumers.round_trip())
    }

    async fn adapt_window(&mut self, window: usize) -> Result<()> {
        self.window = window.max(1);
        self.finish_cancelling().await?;
        self.replace_consumer().await
    }

    async fn give_back(&mut self, unstarted: &mut Vec<Delivery>) -> Result<()> {
        self.finish_cancelling().await?;
        self.return_unstarted(unstarted).await
    }

    async fn stop_intake(&mut self) -> Result<()> {
        self.window = 0;
        let replaced = OptionFuture::from(self.counter.as_mut().map(RedeliveryCounter::finish)).await;
        for (messages, is_replaced) in replaced.into_iter().flatten() {
            self.settle_own(&messages, if is_replaced { Settlement::Ack } else { Settlement::Return });
        }
        self.reply_to_settled()?;
        if self.single_active {
            return Ok(());
        }
        self.recently_settled = 0;
        self.resize(0).await?;
        self.gather_now()?;
        self.return_arrivals_if_stopped()
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.reply_to_settled()?;
        self.release_replies().await?;
        if self.queue_type != Some(QueueType::Classic) && self.recently_settled > SAFE_TO_CLOSE_AFTER {
            self.consumers.add(&self.channel, 1).await?;
        }
        self.channel.close().await
    }
}
