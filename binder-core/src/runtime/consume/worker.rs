//! Takes deliveries through their attempts, to an acknowledgement, a dead letter or a return.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span, warn};

use super::board::{Board, Hand};
use super::dead_letter::{self, Failure};
use super::session::Session;
use super::watchdog::{Due, Watched, watch};
use super::{Consumer, is_revoked, outputs};
use crate::handler::{Context, Outcome, call_through};
use crate::runtime::metrics::Since;
use crate::runtime::status::Wanted;
use crate::runtime::trace;
use crate::spi::{ConsumerSpec, Delivery, Settlement, wire};
use crate::{Error, ErrorKind, HandlerError, Message};

/// How long a blocking handler has to obey its cancellation before its worker counts as stuck.
const OBEY_LIMIT: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    consumer: Arc<Consumer>,
    board: Arc<Board>,
    due: Arc<Due>,
}

impl Worker {
    pub(super) fn new(consumer: Arc<Consumer>, board: Arc<Board>) -> Self {
        let due = consumer.enrol_worker();
        Self { consumer, board, due }
    }

    pub(super) async fn run(self) {
        let (mut hand, mut scratch) = (Hand::default(), Vec::new());
        while let Some(session) = self.board.next(&mut hand).await {
            // The lane does the same, but may not have woken yet.
            if !self.consumer.stays_attached(self.consumer.status.wanted()) {
                self.board.retire(&session);
                session.settle_all(hand.deliveries.drain(..), Settlement::Return);
            }
            self.work(&session, &mut hand.deliveries, &mut scratch).await;
            // Handlers that never wait would otherwise keep this thread from the pump.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Sees every delivery off. The worker and their keys stay taken through the pauses between attempts.
    async fn work(&self, session: &Arc<Session>, deliveries: &mut Vec<Delivery>, failed: &mut Vec<Delivery>) {
        let spec = &self.consumer.spec;
        let for_others = deliveries.extract_if(.., |delivery| take_replay_mark(spec, &mut delivery.message));
        for_others.for_each(|delivery| session.settle(delivery, Settlement::Ack));
        if deliveries.iter().any(|delivery| self.screen(delivery).is_some()) {
            Box::pin(self.set_aside(session, deliveries)).await;
        }
        let (mut attempt, mut retrying) = (1, None);
        while !deliveries.is_empty() {
            let span = trace::process_span(&self.consumer.status.link.spec.kind, spec, deliveries, attempt);
            let Some(outcomes) = self.attempt(session, deliveries, attempt, &span).await else { return };
            let mut last_error = None;
            for (delivery, outcome) in deliveries.drain(..).zip(outcomes) {
                match outcome {
                    Ok(messages) if messages.is_empty() => session.settle(delivery, Settlement::Ack),
                    Ok(messages) => outputs::send(&self.consumer, session, delivery, messages, attempt, &span).await,
                    Err(error) => {
                        span.record("otel.status_code", "ERROR");
                        if error.is_permanent() || spec.max_attempts.is_some_and(|most| attempt >= most) {
                            self.give_up(session, delivery, error.to_string(), attempt).await;
                            continue;
                        }
                        let (id, text) = (delivery.position.message_id(), error.to_string());
                        warn!(binding = spec.name, id, attempt, error = text, "a handler failed, and will be retried");
                        last_error = Some(Error::new(ErrorKind::Other, text).during("handle a message", &spec.name));
                        failed.push(delivery);
                    }
                }
            }
            let Some(error) = last_error else { return };
            drop(span);
            drop(retrying.take());
            retrying = Some(self.consumer.status.retrying(failed.len(), error));
            let is_retired = !Box::pin(self.back_off(session, attempt)).await;
            session
                .settle_all(failed.extract_if(.., |delivery| is_retired || is_revoked(delivery)), Settlement::Return);
            self.consumer.metrics.retried.increment(failed.len() as u64);
            deliveries.append(failed);
            attempt = attempt.saturating_add(1);
        }
    }

    /// Waits before the next attempt, and says whether there is to be one.
    async fn back_off(&self, session: &Session, attempt: u32) -> bool {
        let status = &self.consumer.status;
        let must_return = async {
            session.retired.cancelled().await;
            // If the binding has been resumed, later messages of the key are waiting here, and would overtake a return.
            if session.failure.get().is_none() {
                session.abandoned.run_until_cancelled(status.until_wanted(|wanted| wanted != Wanted::Running)).await;
            }
        };
        let may_retry = async {
            sleep(self.consumer.spec.backoff.pause(attempt)).await;
            status.until_wanted(|wanted| wanted == Wanted::Running).await;
        };
        tokio::select! {
            biased;
            () = must_return => false,
            () = may_retry => true,
        }
    }

    /// What becomes of a delivery that the handler must not see: a settlement, or the reason for a dead letter.
    fn screen(&self, delivery: &Delivery) -> Option<Result<Settlement, String>> {
        let spec = &self.consumer.spec;
        match (&delivery.defect, delivery.count.zip(spec.max_deliveries)) {
            _ if is_revoked(delivery) => Some(Ok(Settlement::Return)),
            (Some(defect), _) => Some(Err(defect.to_string())),
            (None, Some((count, most))) if count > most => {
                Some(Err(format!("delivered {} times without being settled (`max-deliveries` is {most})", count - 1)))
            }
            _ => None,
        }
    }

    async fn set_aside(&self, session: &Arc<Session>, deliveries: &mut Vec<Delivery>) {
        for delivery in std::mem::take(deliveries) {
            match self.screen(&delivery) {
                None => deliveries.push(delivery),
                Some(Ok(settlement)) => session.settle(delivery, settlement),
                Some(Err(reason)) => self.give_up(session, delivery, reason, 0).await,
            }
        }
    }

    /// Runs the handler once. If it had to be cancelled, this sees the deliveries off itself and gives `None`.
    async fn attempt(
        &self,
        session: &Arc<Session>,
        deliveries: &mut Vec<Delivery>,
        attempt: u32,
        span: &Span,
    ) -> Option<Vec<Outcome>> {
        let consumer = &self.consumer;
        let (context, began) = (Context::new(&consumer.surroundings, attempt), Instant::now());
        self.due.set(consumer.spec.timeout.map(|limit| began + limit));
        let outcomes = {
            let deliveries = deliveries.as_slice();
            let call = call_through(&consumer.middleware, consumer.handler.call.as_ref(), deliveries, &context);
            let mut handler = Some(AssertUnwindSafe(call).catch_unwind().instrument(span.clone()));
            let watched =
                watch(std::pin::Pin::new(handler.as_mut()?), began, &consumer.spec, session, deliveries).await;
            consumer.metrics.handler_time.record(Since(began));
            match watched {
                Watched::Finished(Ok(outcomes)) => Some(outcomes),
                Watched::Finished(Err(panic)) => Some(vec![Err(HandlerError::from_panic(&*panic)); deliveries.len()]),
                Watched::Cancelled(timed_out_after) => {
                    context.cancellation().cancel();
                    span.record("otel.status_code", "ERROR");
                    let thread = handler.take_if(|_| consumer.handler.is_blocking);
                    // This runs the handler's destructors.
                    let _ = catch_unwind(AssertUnwindSafe(|| drop(handler)));
                    Box::pin(self.see_off(session, deliveries.to_vec(), thread, timed_out_after, attempt)).await;
                    None
                }
            }
        };
        self.due.set(None);
        if outcomes.is_none() {
            deliveries.clear();
        }
        outcomes
    }

    /// Dead-letters what timed out, or returns what the drain cut short. Then it waits for a blocking handler's thread,
    /// whose result is dropped.
    async fn see_off(
        &self,
        session: &Arc<Session>,
        mut deliveries: Vec<Delivery>,
        mut thread: Option<impl Future + Unpin>,
        timed_out_after: Option<Duration>,
        attempt: u32,
    ) {
        if timed_out_after.is_none() {
            session.settle_all(deliveries.drain(..), Settlement::Return);
        }
        if let Some(running) = &mut thread
            && timeout(OBEY_LIMIT, running).await.is_ok()
        {
            thread = None;
        }
        if thread.is_none() {
            self.due.set(None);
        } else if let Some(open) = self.board.stick().filter(|_| self.consumer.spec.group.is_some()) {
            // Before the acknowledgement, which would bring another job to a lane that cannot start it.
            self.board.retire(&open);
        }
        let limit = humantime::format_duration(timed_out_after.unwrap_or_default());
        for delivery in deliveries {
            self.give_up(session, delivery, format!("the handler timed out after {limit} (`timeout`)"), attempt).await;
        }
        if let Some(stuck) = thread {
            stuck.await;
            self.board.unstick();
        }
    }

    async fn give_up(&self, session: &Arc<Session>, delivery: Delivery, reason: String, attempts: u32) {
        Box::pin(dead_letter::write(&self.consumer, session, delivery, Failure { reason, attempts })).await;
    }
}

/// Takes a replay's mark off, so that it travels no further, and says whether the replay was for another group.
fn take_replay_mark(spec: &ConsumerSpec, message: &mut Message) -> bool {
    let Some(group) = message.headers_mut().remove(wire::REPLAY_FOR) else { return false };
    let is_for_here =
        message.headers_mut().remove(wire::REPLAY_ON).is_some_and(|on| on.as_str() == Some(&spec.destination));
    is_for_here && group.as_str() != spec.group.as_deref()
}
