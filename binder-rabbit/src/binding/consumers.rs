//! The consumers of one channel, merged into one stream.
//!
//! A consumer's prefetch is fixed when it starts, and quorum queues refuse a limit on a whole channel. So the window is
//! the sum of several consumers' prefetches, and it changes by adding and cancelling consumers.

use std::collections::VecDeque;
use std::future::ready;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use binder_core::{Error, ErrorKind, Result};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicConsumeOptions;
use lapin::types::{FieldTable, ShortString};

use crate::connection::Channel;
use crate::errors::translate;

/// The broker's answer to a cancellation.
pub(super) type Cancellation = BoxFuture<'static, lapin::Result<()>>;

pub(super) struct Consumers {
    queue: ShortString,
    tag_prefix: String,
    arguments: FieldTable,
    /// The prefetch of each consumer, but for one that makes up a remainder.
    step: u16,
    consumers: Vec<Consumer>,
    started: u64,
    /// Deliveries not yet taken, each with its consumer's number, in the order of their tags.
    arrived: VecDeque<(u64, Delivery)>,
    last_taken: u64,
    /// The quickest answer to a request that the channel deals with by itself.
    round_trip: Option<Duration>,
}

struct Consumer {
    number: u64,
    prefetch: usize,
    stream: lapin::Consumer,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Live,
    /// It is no part of the window, and stays only for what it holds.
    Retired,
    /// We cancelled it, so the end of its stream is no failure.
    Cancelled,
}

impl Consumers {
    pub(super) fn new(queue: ShortString, tag_prefix: &str, arguments: FieldTable, step: usize) -> Self {
        // Leaves room for the number in a tag's 255 bytes.
        let tag_prefix = tag_prefix.chars().filter(|character| *character != '\0').take(50).collect();
        let step = u16::try_from(step.max(1)).unwrap_or(u16::MAX);
        Self {
            queue,
            tag_prefix,
            arguments,
            step,
            consumers: Vec::new(),
            started: 0,
            arrived: VecDeque::new(),
            last_taken: 0,
            round_trip: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.consumers.is_empty()
    }

    /// How many are not cancelled.
    pub(super) fn count(&self) -> usize {
        self.consumers.iter().filter(|consumer| consumer.state != State::Cancelled).count()
    }

    /// The sum of the prefetches of those that are live.
    pub(super) fn prefetch(&self) -> usize {
        self.live().map(|consumer| consumer.prefetch).sum()
    }

    /// How many deliveries are gathered and not taken.
    pub(super) fn arrived(&self) -> usize {
        self.arrived.len()
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    /// Whether the broker may send any of them more. `load_of` counts the open deliveries that one has had taken.
    pub(super) fn has_room(&self, load_of: impl Fn(u64) -> usize) -> bool {
        self.live().any(|consumer| load_of(consumer.number) + self.waiting(consumer.number) < consumer.prefetch)
    }

    fn live(&self) -> impl Iterator<Item = &Consumer> {
        self.consumers.iter().filter(|consumer| consumer.state == State::Live)
    }

    /// How many of the gathered deliveries came through this consumer.
    pub(super) fn waiting(&self, number: u64) -> usize {
        self.arrived.iter().filter(|(consumer, _)| *consumer == number).count()
    }

    /// Starts one consumer for the whole window, and then cancels the others.
    pub(super) async fn replace(&mut self, channel: &Channel, window: usize) -> Result<()> {
        let others: Vec<_> = self.live().map(|consumer| consumer.number).collect();
        self.add(channel, u16::try_from(window).unwrap_or(u16::MAX)).await?;
        self.cancel(channel, &others).await
    }

    /// Makes the prefetches add up to `window`, but for the consumers that it gives, which are to be dismissed. The least
    /// loaded go first, because what a dismissed one holds is outside the window.
    pub(super) async fn resize(
        &mut self,
        channel: &Channel,
        window: usize,
        load_of: impl Fn(u64) -> usize,
    ) -> Result<Vec<u64>> {
        let mut kept: Vec<_> = self.live().map(|it| (it.number, it.prefetch)).collect();
        let mut total = self.prefetch();
        let mut surplus = Vec::new();
        if total > window {
            kept.sort_by_cached_key(|(number, _)| std::cmp::Reverse(load_of(*number) + self.waiting(*number)));
        }
        while let Some((number, prefetch)) = kept.pop_if(|_| total > window) {
            surplus.push(number);
            total -= prefetch;
        }
        // Adding comes first, because a temporary queue goes with its last consumer.
        while total < window {
            let prefetch = u16::try_from(window - total).unwrap_or(u16::MAX).min(self.step);
            self.add(channel, prefetch).await?;
            total += usize::from(prefetch);
        }
        Ok(surplus)
    }

    pub(super) async fn cancel(&mut self, channel: &Channel, numbers: &[u64]) -> Result<()> {
        for number in numbers {
            self.start_cancelling(channel, *number).await.map_err(|error| channel.failure(error))?;
        }
        Ok(())
    }

    pub(super) fn start_cancelling(&mut self, channel: &Channel, number: u64) -> Cancellation {
        self.consumers.iter_mut().filter(|it| it.number == number).for_each(|it| it.state = State::Cancelled);
        let (channel, tag) = (lapin::Channel::clone(channel), self.tag(number));
        let mut answer = async move { channel.basic_cancel(tag, Default::default()).await }.boxed();
        // The first poll queues the frame.
        (&mut answer).now_or_never().map_or(answer, |outcome| ready(outcome).boxed())
    }

    /// Takes a consumer out of the window, and says whether the broker may send it more. `load` counts the open
    /// deliveries that it has had taken.
    pub(super) fn retire(&mut self, number: u64, load: usize) -> bool {
        let held = load + self.waiting(number);
        self.consumers.iter_mut().find(|consumer| consumer.number == number).is_some_and(|consumer| {
            consumer.state = State::Retired;
            held < consumer.prefetch
        })
    }

    /// Starts a cancelled consumer of a quorum queue again, as retired. The queue counts what it still holds against its
    /// prefetch. It asks for no answer, since a late delivery could overtake that, and lapin would drop the delivery.
    pub(super) fn revive(&mut self, channel: &Channel, number: u64) -> Result<()> {
        channel.basic_qos(1, Default::default()).now_or_never().transpose().map_err(|error| channel.failure(error))?;
        let options = BasicConsumeOptions { nowait: true, ..Default::default() };
        let stream = channel.basic_consume(self.queue.clone(), self.tag(number), options, self.arguments.clone());
        let unanswered = || Error::new(ErrorKind::Connection, "a consumer could not be started again");
        let stream = stream.now_or_never().ok_or_else(unanswered)?.map_err(|error| channel.failure(error))?;
        self.consumers.push(Consumer { number, prefetch: 1, stream, state: State::Retired });
        Ok(())
    }

    fn tag(&self, number: u64) -> ShortString {
        ShortString::truncated(format!("{}#{number}", self.tag_prefix))
    }

    pub(super) async fn add(&mut self, channel: &Channel, prefetch: u16) -> Result<()> {
        let (number, queue) = (self.started, &self.queue);
        self.started += 1;
        let tag = self.tag(number);
        let asked = Instant::now();
        channel.basic_qos(prefetch, Default::default()).await.map_err(|error| channel.failure(error))?;
        self.round_trip = Some(asked.elapsed().min(self.round_trip.unwrap_or(Duration::MAX)));
        let stream = channel.basic_consume(queue.clone(), tag, Default::default(), self.arguments.clone()).await;
        let stream =
            stream.map_err(|error| translate(format!("cannot consume from queue {:?}", queue.as_str()), error))?;
        self.consumers.push(Consumer { number, prefetch: prefetch.into(), stream, state: State::Live });
        Ok(())
    }

    /// Collects what lapin has received, and arranges a wake-up for more.
    pub(super) fn gather(&mut self, channel: &Channel, context: &mut Context<'_>) -> Result<()> {
        let merged = self.consumers.len() > 1;
        loop {
            let before = self.arrived.len();
            self.drain_streams(channel, context)?;
            if merged {
                self.arrived.make_contiguous().sort_unstable_by_key(|(_, delivery)| delivery.delivery_tag);
            }
            let last = self.arrived.back().map_or(self.last_taken, |(_, delivery)| delivery.delivery_tag);
            if last == self.last_taken + self.arrived.len() as u64 {
                return Ok(());
            }
            // lapin hands deliveries out in order, so one that came after its stream was read is there by now. If not,
            // it was sent to a consumer that is gone, and a cumulative acknowledgement would lose it.
            if self.arrived.len() == before {
                return Err(Error::new(ErrorKind::Connection, "a delivery was sent to a consumer that had ended"));
            }
        }
    }

    fn drain_streams(&mut self, channel: &Channel, context: &mut Context<'_>) -> Result<()> {
        let mut outcome = Ok(());
        self.consumers.retain_mut(|consumer| {
            while let Poll::Ready(item) = consumer.stream.poll_next_unpin(context) {
                match item {
                    Some(Ok(delivery)) => {
                        self.arrived.push_back((consumer.number, delivery));
                        continue;
                    }
                    Some(Err(error)) => outcome = Err(channel.failure(error)),
                    None if consumer.state == State::Cancelled => {}
                    None => {
                        outcome = Err(channel.connection.loss().unwrap_or_else(|| cancelled_by_broker(&self.queue)))
                    }
                }
                return false;
            }
            true
        });
        outcome
    }

    /// The next of the gathered deliveries, with its consumer's number.
    pub(super) fn take(&mut self) -> Option<(u64, Delivery)> {
        self.arrived.pop_front().inspect(|(_, delivery)| self.last_taken = delivery.delivery_tag)
    }
}

fn cancelled_by_broker(queue: &ShortString) -> Error {
    let problem = format!(
        "RabbitMQ cancelled the consumer of queue {:?}: the queue was deleted, or the consumer timeout passed",
        queue.as_str()
    );
    Error::new(ErrorKind::Topology, problem).with_retryable(true)
}
