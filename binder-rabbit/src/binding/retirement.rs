//! Takes a quorum queue's consumer out of service without leaving it cancelled while it holds messages.
//!
//! Before RabbitMQ 4.3, a quorum queue that loses a node takes back the messages of that node's consumers, but passes over
//! the cancelled ones. So a consumer *retires* instead: it stays, with no credit. Any reply would give it credit, so
//! replies are withheld, and go out just after it is cancelled. Mostly it holds nothing else by then. If it does, it is
//! started again at once under the same tag, which the queue takes for the same consumer, with a prefetch that is used up.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use binder_core::Result;
use futures_util::FutureExt;
use tokio::time::{Sleep, sleep};

use super::RabbitBinding;
use super::consumers::Cancellation;
use crate::connection::SAFE_TO_CLOSE_AFTER;
use crate::options::QueueType;

/// How long an acknowledgement waits for its consumer's other jobs to end. A crash meanwhile repeats its job.
const PATIENCE: Duration = Duration::from_secs(1);
/// The broker would hold more back until the consumer has started again, when they would give it credit.
const REPLIES_AT_ONCE: usize = SAFE_TO_CLOSE_AFTER;

pub(super) struct Retiree {
    consumer: u64,
    stage: Stage,
}

enum Stage {
    /// It has no credit. The timer runs from the first reply that is withheld.
    Holding(Option<Pin<Box<Sleep>>>),
    Cancelling(Cancellation),
}

impl RabbitBinding {
    /// After this, the broker sends these consumers nothing more.
    pub(super) async fn dismiss(&mut self, consumers: &[u64]) -> Result<()> {
        if !self.must_retire(consumers).await? {
            return self.consumers.cancel(&self.channel, consumers).await;
        }
        for &consumer in consumers {
            let has_credit = self.consumers.retire(consumer, self.tracker.load_of(consumer));
            self.tracker.withhold(consumer);
            let stage = if has_credit { self.cancelling(consumer) } else { Stage::Holding(None) };
            self.retirees.push(Retiree { consumer, stage });
        }
        self.reply_to_settled()?;
        self.finish_cancelling().await
    }

    async fn must_retire(&mut self, consumers: &[u64]) -> Result<bool> {
        if consumers.is_empty() || self.channel.connection.recovers_from_cancelled_consumers() {
            return Ok(false);
        }
        self.gather_now()?;
        // While intake goes on, a delivery could still cross the cancellation, and would be run.
        let is_idle = self.window == 0 && self.tracker.unsettled() + self.consumers.arrived() == 0;
        let queue_type = if is_idle { self.found_type.flatten() } else { self.find_type().await? };
        Ok(queue_type == Some(QueueType::Quorum))
    }

    /// Sends every reply that is withheld.
    pub(super) async fn release_replies(&mut self) -> Result<()> {
        self.finish_cancelling().await?;
        for index in 0..self.retirees.len() {
            self.retirees[index].stage = self.cancelling(self.retirees[index].consumer);
        }
        self.finish_cancelling().await
    }

    /// Comes before any other wait for the broker, during which a retiree would stay cancelled.
    pub(super) async fn finish_cancelling(&mut self) -> Result<()> {
        poll_fn(|context| {
            self.tend_retirees(context)?;
            let is_busy = self.retirees.iter().any(|retiree| matches!(retiree.stage, Stage::Cancelling(_)));
            if is_busy { Poll::Pending } else { Poll::Ready(Ok(())) }
        })
        .await
    }

    /// Takes each as far as it can go, and arranges a wake-up.
    pub(super) fn tend_retirees(&mut self, context: &mut Context<'_>) -> Result<()> {
        for retiree in std::mem::take(&mut self.retirees) {
            let remaining = self.advance(retiree, context)?;
            self.retirees.extend(remaining);
        }
        Ok(())
    }

    fn advance(&mut self, retiree: Retiree, context: &mut Context<'_>) -> Result<Option<Retiree>> {
        let Retiree { consumer, mut stage } = retiree;
        loop {
            stage = match &mut stage {
                Stage::Holding(timer) => {
                    let is_overdue = self.tracker.withholds_acks(consumer)
                        && timer.get_or_insert_with(|| Box::pin(sleep(PATIENCE))).poll_unpin(context).is_ready();
                    if !is_overdue && !self.tracker.withholds_returns(consumer) && self.has_jobs(consumer) {
                        break;
                    }
                    self.cancelling(consumer)
                }
                Stage::Cancelling(cancellation) => {
                    let Poll::Ready(outcome) = cancellation.poll_unpin(context) else { break };
                    outcome.map_err(|error| self.explain(error))?;
                    let Some(next) = self.reply_while_cancelled(consumer, context)? else { return Ok(None) };
                    next
                }
            };
        }
        Ok(Some(Retiree { consumer, stage }))
    }

    /// Gives the next stage, unless the consumer is done with.
    fn reply_while_cancelled(&mut self, consumer: u64, context: &mut Context<'_>) -> Result<Option<Stage>> {
        self.consumers.gather(&self.channel, context)?;
        self.return_arrivals_if_stopped()?;
        if !self.has_jobs(consumer) {
            let replies = self.tracker.release(consumer);
            self.recently_settled = self.recently_settled.saturating_add(replies.len());
            replies.into_iter().try_for_each(|reply| self.reply(reply))?;
            return Ok(None);
        }
        self.tracker.release_some(consumer, REPLIES_AT_ONCE).into_iter().try_for_each(|reply| self.reply(reply))?;
        self.consumers.revive(&self.channel, consumer)?;
        self.consumers.gather(&self.channel, context)?;
        let has_more = self.tracker.withholds_acks(consumer) || self.tracker.withholds_returns(consumer);
        Ok(Some(if has_more { self.cancelling(consumer) } else { Stage::Holding(None) }))
    }

    fn has_jobs(&self, consumer: u64) -> bool {
        self.tracker.has_open(consumer) || self.consumers.waiting(consumer) > 0
    }

    fn cancelling(&mut self, consumer: u64) -> Stage {
        Stage::Cancelling(self.consumers.start_cancelling(&self.channel, consumer))
    }
}
