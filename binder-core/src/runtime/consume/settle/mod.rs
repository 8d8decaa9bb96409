//! Carries out decisions. Each delivery is taken by value, so it is settled once.
//!
//! Outputs, dead letters and retries settle their input when they are confirmed, and the worker goes on meanwhile.

mod copy;
mod dead_letter;
pub(super) mod outputs;
mod reply;
mod retry_later;

use std::sync::Arc;
use std::time::Duration;

use tracing::{Span, error, warn};

use super::admit::{Admission, Diagnosis, Failed};
use super::decide::{Circumstances, Decision, Event, Until, decide};
use super::listener::Listener;
use super::session::Session;
use crate::handler::Outcome;
use crate::spi::{Delivery, OnTimeout, Settlement};

/// Settles the deliveries of one attempt.
#[derive(Clone, Copy)]
pub(super) struct Settler<'a> {
    pub(super) listener: &'a Arc<Listener>,
    pub(super) admission: &'a Arc<Admission>,
    pub(super) session: &'a Arc<Session>,
}

impl Settler<'_> {
    /// Acts on a handler's outcome. A delivery that is to be kept in the process comes back.
    pub(super) async fn after_handler(
        self,
        delivery: Delivery,
        (outcome, diagnosis): (Outcome, Diagnosis),
        span: &Span,
    ) -> Option<(Failed, Until)> {
        let event = match outcome {
            Err(error) if self.listener.skips(&error) => Event::Unwanted(error.to_string()),
            outcome => Event::Handled(outcome.inspect_err(|_| _ = span.record("otel.status_code", "ERROR"))),
        };
        match decide(event, Circumstances { diagnosis, ..self.circumstances(&delivery) }) {
            Decision::Keep(reason, until) => {
                let (binding, id) = (&self.listener.spec.name, delivery.id());
                let next = match until {
                    Until::Retry(_) => "will be retried",
                    Until::Recovery(_) | Until::Diagnosis => "waits for the circuit breaker",
                };
                warn!(binding, id, attempt = delivery.history.attempts, error = reason, "a handler failed, and {next}");
                return Some((Failed { delivery, reason }, until));
            }
            Decision::Publish(outputs) if let Some(replier) = &self.listener.replier => {
                Box::pin(reply::answer(self, replier, delivery, outputs, span)).await;
            }
            Decision::Publish(messages) => match outputs::prepare(self.listener, &delivery, messages, span) {
                Ok(prepared) => outputs::send(self.listener, self.session, prepared, self.later(delivery)).await,
                Err(error) => self.conclude(delivery, Event::Unfit(error.to_string())).await,
            },
            decision => self.carry_out(delivery, decision).await,
        }
        None
    }

    /// Acts on an event after which the handler does not run again in this process.
    pub(super) async fn conclude(self, delivery: Delivery, event: Event) {
        let decision = decide(event, self.circumstances(&delivery));
        self.carry_out(delivery, decision).await;
    }

    /// Has the broker keep a delivery through a backoff, which uses up no step of `retry-later`.
    pub(super) async fn back_off_on_broker(self, Failed { delivery, reason }: Failed, pause: Duration) {
        retry_later::write(self, delivery, reason, pause).await;
    }

    fn circumstances(self, delivery: &Delivery) -> Circumstances {
        let spec = &self.listener.spec;
        Circumstances {
            attempts: delivery.history.attempts,
            max_attempts: spec.max_attempts,
            next_step: spec.retry_later.get(delivery.history.steps as usize).copied(),
            retries_timeouts: spec.on_timeout == OnTimeout::Retry,
            diagnosis: Diagnosis::OwnFault,
            has_dead_letters: self.listener.dead_letters.is_some(),
            is_connection_lost: self.session.failure.get().is_some(),
        }
    }

    async fn carry_out(self, mut delivery: Delivery, decision: Decision) {
        let Self { listener, session, .. } = self;
        let (binding, attempts) = (&listener.spec.name, delivery.history.attempts);
        let id = || delivery.id();
        if let Decision::Skip(reason)
        | Decision::Duplicate(reason)
        | Decision::Discard(reason)
        | Decision::DeadLetter(reason) = &decision
        {
            Box::pin(reply::report_failure(self, &delivery, reason)).await;
        }
        match decision {
            Decision::Ack | Decision::Duplicate(_) => session.settle(delivery, Settlement::Ack),
            Decision::Skip(_) => {
                listener.metrics.skipped.increment(1);
                session.settle(delivery, Settlement::Ack);
            }
            // Only a handler's outcome leads to the last two. Returning is what loses nothing.
            Decision::Return | Decision::Keep(..) | Decision::Publish(_) => {
                session.settle(delivery, Settlement::Return)
            }
            Decision::RetryLater(error, wait) => {
                let after = humantime::format_duration(wait);
                warn!(binding, id = id(), attempts, %after, error, "a handler failed, and will be retried later");
                delivery.history.steps += 1;
                Box::pin(retry_later::write(self, delivery, error, wait)).await;
            }
            Decision::AwaitRedelivery(error) => {
                warn!(binding, id = id(), error, "a message failed after its connection was lost, and will come again");
                session.settle(delivery, Settlement::Return);
            }
            Decision::Discard(error) => {
                error!(
                    binding,
                    id = id(),
                    attempts,
                    error,
                    "a message failed, and is discarded: dead-lettering is off"
                );
                listener.metrics.discarded.increment(1);
                session.settle(delivery, Settlement::Ack);
            }
            Decision::DeadLetter(error) => {
                error!(binding, id = id(), attempts, error, "a message failed, and is dead-lettered");
                Box::pin(dead_letter::write(self, delivery, &error)).await;
            }
        }
    }

    /// What settles an input once its outputs have ended, from whichever task learns of that.
    fn later(self, input: Delivery) -> impl FnOnce(crate::Result<()>) + Send + 'static {
        let Self { listener, admission, session } = self;
        let (listener, admission, session) = (Arc::clone(listener), Arc::clone(admission), Arc::clone(session));
        move |result| {
            let settler = Settler { listener: &listener, admission: &admission, session: &session };
            match decide(Event::Published(result), settler.circumstances(&input)) {
                Decision::Ack => session.settle(input, Settlement::Ack),
                Decision::Return => session.settle(input, Settlement::Return),
                decision => drop(tokio::spawn(async move {
                    let settler = Settler { listener: &listener, admission: &admission, session: &session };
                    settler.carry_out(input, decision).await;
                })),
            }
        }
    }
}
