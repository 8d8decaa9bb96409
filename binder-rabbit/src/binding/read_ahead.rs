//! What `prefetch: auto` asks of a binding: a window that changes under load, and deliveries given back.
//!
//! A quorum queue keeps no order between the consumers of a channel, so such a window is one consumer's, and changes by
//! replacing that consumer.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use binder_core::Result;
use binder_core::spi::{Delivery, Settlement};
use tokio::time::timeout;

use super::RabbitBinding;
use super::copies::{are_others_waiting, write_copies};
use crate::options::QueueType;
use crate::topology::Lifetime;
use crate::wire::MAX_BATCH_SIZE;

/// A consumer with room that gets nothing for this long, beside a round trip, has an empty queue.
const QUIET: Duration = Duration::from_millis(20);

impl RabbitBinding {
    pub(super) async fn replace_consumer(&mut self) -> Result<()> {
        let (prefetch, window) = (self.consumers.prefetch(), self.window);
        if prefetch != window && prefetch > 0 {
            // Starting first leaves no gap, and a temporary queue would go with its last consumer.
            if self.queue.lifetime != Lifetime::Durable || (window > prefetch && self.is_classic().await?) {
                return self.consumers.replace(&self.channel, window).await;
            }
            self.dismiss_consumer().await?;
        }
        self.consume_if_room().await
    }

    /// What a dismissed consumer holds is outside the window, so its successor starts only when there is room.
    pub(super) async fn consume_if_room(&mut self) -> Result<()> {
        let arrived = self.consumers.arrived();
        // Counted copies make room without a settlement, and so without another call of this.
        let may_make_room = self.counter.as_ref().is_some_and(|counter| arrived > 0 || counter.is_busy());
        let has_room = self.tracker.unsettled() + arrived < self.window || (may_make_room && self.window > 0);
        if has_room && self.consumers.prefetch() == 0 {
            self.finish_cancelling().await?;
            self.consumers.replace(&self.channel, self.window).await?;
        }
        Ok(())
    }

    pub(super) async fn return_unstarted(&mut self, unstarted: &mut Vec<Delivery>) -> Result<()> {
        if self.queue.lifetime != Lifetime::Durable {
            return Ok(());
        }
        let needs_copies = self.counter.is_some() || !self.is_classic().await?;
        if needs_copies && !self.are_copies_of_use().await? {
            return Ok(());
        }
        self.dismiss_consumer().await?;
        unstarted.sort_unstable_by_key(|delivery| delivery.tag);
        let newest_offered = unstarted.last().map(|delivery| delivery.tag);
        unstarted.append(&mut self.undelivered);
        while let Some((consumer, raw)) = self.consumers.take() {
            self.admit(consumer, raw, unstarted);
        }
        if needs_copies {
            self.replace_with_copies(unstarted).await;
        } else {
            let returned = unstarted.split_off(self.first_returnable(unstarted));
            self.settle_own(&returned, Settlement::Return);
        }
        self.undelivered.extend(unstarted.extract_if(.., |delivery| Some(delivery.tag) > newest_offered));
        self.reply_to_settled()
    }

    /// A batch from Spring comes again whole, so one that has been started stays, and so does all before it.
    fn first_returnable(&self, unstarted: &[Delivery]) -> usize {
        let mut members = HashMap::<u64, usize>::new();
        unstarted.iter().for_each(|delivery| *members.entry(delivery.tag / MAX_BATCH_SIZE).or_default() += 1);
        let is_started = |delivery: &Delivery| {
            let tag = delivery.tag / MAX_BATCH_SIZE;
            members.get(&tag).copied() != self.tracker.size_of(tag)
        };
        unstarted.iter().rposition(is_started).map_or(0, |last| last + 1)
    }

    async fn are_copies_of_use(&mut self) -> Result<bool> {
        if self.is_copying_refused || self.connections.blocked().is_some() {
            return Ok(false);
        }
        are_others_waiting(&self.channel, &self.queue.name, self.consumers.count()).await
    }

    async fn replace_with_copies(&mut self, unstarted: &mut Vec<Delivery>) {
        let outcomes = write_copies(&self.connections, &self.queue.name, unstarted).await;
        if let Some(cause) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            self.is_copying_refused = true;
            let text = format!(
                "slow jobs that were read ahead stay with this server, for lack of copies; allow writing to the default \
                 exchange, or set `prefetch`: {cause}"
            );
            self.warnings.raise("prefetch", text);
        }
        let mut outcomes = outcomes.into_iter();
        let copied: Vec<_> = unstarted.extract_if(.., |_| matches!(outcomes.next(), Some(Ok(())))).collect();
        self.settle_own(&copied, Settlement::Ack);
    }

    /// A quorum queue takes back what is on its way to a consumer that is cancelled, and counts that as a delivery. No
    /// acknowledgement goes out meanwhile, so nothing is on its way once the consumer is full or the queue is empty.
    async fn dismiss_consumer(&mut self) -> Result<()> {
        if !self.is_classic().await? {
            let quiet = QUIET + self.consumers.round_trip();
            self.gather_now()?;
            while self.consumers.has_room(|consumer| self.tracker.load_of(consumer))
                && timeout(quiet, self.next_arrival()).await.map_or(Ok(false), |arrival| arrival.map(|()| true))?
            {
            }
        }
        self.resize(0).await?;
        self.gather_now()
    }

    async fn next_arrival(&mut self) -> Result<()> {
        let before = self.consumers.arrived();
        poll_fn(|context| {
            self.consumers.gather(&self.channel, context)?;
            if self.consumers.arrived() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    async fn is_classic(&mut self) -> Result<bool> {
        Ok(self.find_type().await? == Some(QueueType::Classic))
    }
}
