//! What a worker does when an attempt has outputs or has failed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tracing::Span;

use super::Worker;
use crate::handler::Outcome;
use crate::runtime::consume::admit::{Diagnosis, Job};
use crate::runtime::consume::decide::Until;
use crate::runtime::consume::session::Session;
use crate::runtime::status::Desired;
use crate::spi::{Delivery, Settlement};
use crate::{Error, ErrorKind};

impl Worker {
    /// Settles each delivery by its outcome, or leaves it with admission until its next attempt.
    pub(super) async fn settle_or_defer(
        &self,
        session: &Arc<Session>,
        job: &mut Job,
        outcomes: &mut Vec<Outcome>,
        span: Span,
    ) {
        let (settler, backoff) = (self.settler(session), self.backoff(&job.deliveries));
        for (delivery, outcome) in std::mem::take(&mut job.deliveries).into_iter().zip(outcomes.drain(..)) {
            let diagnosis = match &self.listener.limits.breaker {
                // It was tried out of turn, so its failure must cost it nothing.
                Some(_) if job.overtaken.is_some() => Diagnosis::Outage,
                Some(breaker) => breaker.diagnose(&delivery),
                None => Diagnosis::OwnFault,
            };
            match settler.after_handler(delivery, (outcome, diagnosis), &span).await {
                None => {}
                Some((failed, Until::Retry(asked)))
                    if self.listener.retries.is_some() && self.admission.is_full_of_failures() =>
                {
                    Box::pin(settler.back_off_on_broker(failed, asked.unwrap_or(backoff))).await;
                }
                Some((failed, until)) => {
                    let failure = self.failure(failed.reason.clone());
                    self.listener.status.condition.send_modify(|condition| condition.last_failure = Some(failure));
                    self.admission.defer(session, job, failed, until, backoff);
                }
            }
        }
    }

    /// Settles each delivery by its outcome, and runs those that are to be retried again, until none is left. The worker
    /// and their keys stay taken through the pauses between attempts.
    pub(super) async fn settle_or_retry(
        &self,
        session: &Arc<Session>,
        job: &mut Job,
        outcomes: &mut Vec<Outcome>,
        mut span: Span,
    ) {
        let (settler, mut failed, mut retrying) = (self.settler(session), Vec::new(), None);
        loop {
            let (mut last_reason, mut asked) = (None, None);
            for (delivery, outcome) in job.deliveries.drain(..).zip(outcomes.drain(..)) {
                if let Some((kept, until)) =
                    settler.after_handler(delivery, (outcome, Diagnosis::OwnFault), &span).await
                {
                    failed.push(kept.delivery);
                    last_reason = Some(kept.reason);
                    asked = if let Until::Retry(wait) = until { asked.max(wait) } else { asked };
                }
            }
            let Some(reason) = last_reason else { return };
            drop((span, retrying.take()));
            retrying = Some(self.listener.status.retrying(failed.len(), self.failure(reason)));
            let pause = asked.unwrap_or_else(|| self.backoff(&failed));
            let may_retry = Box::pin(self.back_off(session, &failed, pause)).await;
            session.settle_all(failed.extract_if(.., |it| !may_retry || it.is_revoked()), Settlement::Return);
            if failed.is_empty() {
                return;
            }
            job.deliveries.append(&mut failed);
            span = self.begin_attempt(&mut job.deliveries);
            self.handle(session, job, outcomes, Instant::now(), &span).await;
        }
    }

    /// The pause that `backoff` gives these deliveries, which are tried together.
    fn backoff(&self, deliveries: &[Delivery]) -> Duration {
        self.listener.spec.backoff.pause(deliveries.iter().map(|it| it.history.attempts).max().unwrap_or(1))
    }

    fn failure(&self, reason: String) -> Error {
        Error::new(ErrorKind::Other, reason).during("handle a message", &self.listener.spec.name)
    }

    /// Waits before the next attempt, and says whether there is to be one.
    pub(super) async fn back_off(&self, session: &Session, failed: &[Delivery], pause: Duration) -> bool {
        let status = &self.listener.status;
        let must_return = async {
            session.retired.cancelled().await;
            // If the binding has been resumed, later messages of the key are waiting here, and would overtake a return.
            if session.failure.get().is_none() {
                session.abandoned.run_until_cancelled(status.until_desired(|it| it != Desired::Running)).await;
            }
        };
        let may_retry = async {
            sleep(pause).await;
            status.until_desired(|it| it == Desired::Running).await;
            if let Some(rate) = &self.listener.limits.rate {
                sleep_until(rate.reserve(failed.len(), Instant::now())).await;
                status.until_desired(|it| it == Desired::Running).await;
            }
        };
        tokio::select! {
            biased;
            () = must_return => false,
            () = session.until_revoked(failed) => false,
            () = may_retry => true,
        }
    }
}
