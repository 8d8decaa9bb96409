//! Takes deliveries through their attempts, to an acknowledgement, a dead letter or a return.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Span, warn};

use super::board::{Board, Hand};
use super::dead_letter::{self, Failure};
use super::guarded::Guarded;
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

struct Attempt<'a> {
    number: u32,
    began: Instant,
    span: &'a Span,
}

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
        let (mut hand, mut outcomes) = (Hand::default(), Vec::new());
        while let Some(session) = self.board.next(&mut hand).await {
            let deliveries = &mut hand.deliveries;
            // The lane does the same, but may not have woken yet.
            if !self.consumer.stays_attached(self.consumer.status.wanted()) {
                self.board.retire(&session);
                session.settle_all(deliveries.drain(..), Settlement::Return);
            }
            if deliveries.iter().any(|delivery| has_replay_mark(delivery) || self.screen(delivery).is_some()) {
                Box::pin(self.set_aside(&session, deliveries)).await;
                hand.time_slice.catch_up();
            }
            let began = hand.time_slice.begin_job();
            if !deliveries.is_empty() {
                let span = self.span(deliveries, 1);
                self.attempt(&session, deliveries, &mut outcomes, Attempt { number: 1, began, span: &span }).await;
                if outcomes.iter().all(|outcome| outcome.as_ref().is_ok_and(Vec::is_empty)) {
                    session.acknowledge(deliveries);
                    outcomes.clear();
                } else {
                    self.follow_up(&session, deliveries, &mut outcomes, span).await;
                }
            }
            hand.time_slice.end_job();
            if hand.time_slice.is_over() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn span(&self, deliveries: &[Delivery], attempt: u32) -> Span {
        trace::process_span(&self.consumer.status.link.spec.kind, &self.consumer.spec, deliveries, attempt)
    }

    /// Sends the outputs of a first attempt, and retries or gives up on its failures. The worker and their keys stay
    /// taken through the pauses between attempts.
    async fn follow_up(
        &self,
        session: &Arc<Session>,
        deliveries: &mut Vec<Delivery>,
        outcomes: &mut Vec<Outcome>,
        mut span: Span,
    ) {
        let spec = &self.consumer.spec;
        let (mut attempt, mut failed, mut retrying) = (1, Vec::new(), None);
        loop {
            let mut last_error = None;
            for (delivery, outcome) in deliveries.drain(..).zip(outcomes.drain(..)) {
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
            if failed.is_empty() {
                return;
            }
            self.consumer.metrics.retried.increment(failed.len() as u64);
            deliveries.append(&mut failed);
            attempt = attempt.saturating_add(1);
            span = self.span(deliveries, attempt);
            let next = Attempt { number: attempt, began: Instant::now(), span: &span };
            self.attempt(session, deliveries, outcomes, next).await;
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
        for mut delivery in std::mem::take(deliveries) {
            let is_for_others = take_replay_mark(&self.consumer.spec, &mut delivery.message);
            match if is_for_others { Some(Ok(Settlement::Ack)) } else { self.screen(&delivery) } {
                None => deliveries.push(delivery),
                Some(Ok(settlement)) => session.settle(delivery, settlement),
                Some(Err(reason)) => self.give_up(session, delivery, reason, 0).await,
            }
        }
    }

    /// Runs the handler once, and leaves an outcome for each delivery. If the handler had to be cancelled, this sees
    /// the deliveries off itself, and leaves neither.
    async fn attempt(
        &self,
        session: &Arc<Session>,
        deliveries: &mut Vec<Delivery>,
        outcomes: &mut Vec<Outcome>,
        Attempt { number, began, span }: Attempt<'_>,
    ) {
        let consumer = &self.consumer;
        let context = Context::new(&consumer.surroundings, number);
        self.due.begin(began);
        let call = call_through(&consumer.middleware, consumer.handler.call.as_ref(), deliveries, &context, outcomes);
        let mut handler = Guarded { call, span };
        // A handler that never waits needs no timer.
        let watched = match poll_fn(|task| Poll::Ready(handler.poll_unpin(task))).await {
            Poll::Ready(result) => Watched::Finished(result),
            Poll::Pending => watch(&mut handler, began, &consumer.spec, session, deliveries).await,
        };
        consumer.metrics.handler_time.record(Since(began));
        match watched {
            Watched::Finished(Ok(())) => drop(handler),
            Watched::Finished(Err(panic)) => {
                drop(handler);
                *outcomes = vec![Err(HandlerError::from_panic(&*panic)); deliveries.len()];
            }
            Watched::Cancelled(timed_out_after) => {
                context.cancellation().cancel();
                span.record("otel.status_code", "ERROR");
                let thread = handler.stop(consumer.handler.is_blocking);
                Box::pin(self.see_off(session, deliveries.to_vec(), thread, timed_out_after, number)).await;
                deliveries.clear();
                outcomes.clear();
            }
        }
        self.due.end();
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
            self.due.end();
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

fn has_replay_mark(delivery: &Delivery) -> bool {
    delivery.message.headers().get(wire::REPLAY_FOR).is_some()
}

/// Takes a replay's mark off, so that it travels no further, and says whether the replay was for another group.
fn take_replay_mark(spec: &ConsumerSpec, message: &mut Message) -> bool {
    let Some(group) = message.headers_mut().remove(wire::REPLAY_FOR) else { return false };
    let is_for_here =
        message.headers_mut().remove(wire::REPLAY_ON).is_some_and(|on| on.as_str() == Some(&spec.destination));
    is_for_here && group.as_str() != spec.group.as_deref()
}
