//! An attempt on a binding with an `inbox`: the handler runs inside the transaction that records its message's id.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Span, warn};

use super::Worker;
use crate::handler::{Context, Outcome};
use crate::runtime::consume::admit::Job;
use crate::runtime::consume::decide::Event;
use crate::runtime::consume::inbox::Inbox;
use crate::runtime::consume::session::Session;
use crate::runtime::consume::settle::outputs;
use crate::spi::{Backoff, Delivery, InboxTransaction, Settlement};
use crate::{Error, ErrorKind, HandlerError, Result};

/// How often in a row a lost database costs a message no attempt. After that it may be the message that loses it.
const FREE_RERUNS: u32 = 5;

/// The ids of a job's deliveries, in their order.
type Ids = Vec<Option<String>>;

impl Worker {
    /// As [`run_handler`](Self::run_handler). It settles repeats itself, and an outcome that it leaves has no outputs
    /// left to send, unless they are a reply.
    pub(super) async fn run_once(
        &self,
        inbox: &Inbox,
        session: &Arc<Session>,
        job: &mut Job,
        outcomes: &mut Vec<Outcome>,
        span: &Span,
    ) {
        let (mut reruns, mut _on_show) = (0u32, None);
        loop {
            let Some((transaction, ids)) = self.begin(inbox, session, &mut job.deliveries).await else { return };
            let context = Context::in_transaction(&self.listener.context, transaction.for_handler());
            self.run_handler(session, job, outcomes, (&context, Instant::now(), span)).await;
            drop(context);
            if job.deliveries.is_empty() {
                return;
            }
            let ending = self.end(inbox, transaction, &ids, (session, &job.deliveries, outcomes, span));
            let error = match session.abandoned.run_until_cancelled(inbox.database.catching_panics(ending)).await {
                Some(Ok(())) => return,
                Some(Err(error)) if error.kind() != ErrorKind::Stopped => {
                    error.during("commit", &self.listener.spec.name)
                }
                Some(Err(_)) | None => break,
            };
            if let Some(failure) = blame(&error, reruns, job.deliveries.len()) {
                return outcomes.iter_mut().filter(|it| it.is_ok()).for_each(|it| *it = Err(failure.clone()));
            }
            let binding = &self.listener.spec.name;
            warn!(binding, error = error.to_string(), "the inbox's transaction failed, so the handler runs again");
            outcomes.clear();
            reruns = reruns.saturating_add(1);
            _on_show = Some(self.listener.status.retrying(job.deliveries.len(), error));
            if !self.back_off(session, &job.deliveries, Backoff::RECONNECT.pause(reruns)).await {
                break;
            }
        }
        outcomes.clear();
        session.settle_all(job.deliveries.drain(..), Settlement::Return);
    }

    /// Records the ids, and settles the deliveries that are repeats. It gives `None` if no delivery is left.
    async fn begin(
        &self,
        inbox: &Inbox,
        session: &Arc<Session>,
        deliveries: &mut Vec<Delivery>,
    ) -> Option<(Box<dyn InboxTransaction>, Ids)> {
        let ids: Ids = deliveries.iter().map(|delivery| inbox.id_of(delivery)).collect();
        let mut distinct: Vec<&str> = ids.iter().flatten().map(String::as_str).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let Some((transaction, mut are_new)) = self.wait_for_database(inbox, session, deliveries, &distinct).await
        else {
            session.settle_all(deliveries.drain(..), Settlement::Return);
            return None;
        };
        let mut left = Ids::new();
        for (delivery, id) in std::mem::take(deliveries).into_iter().zip(&ids) {
            // Taken, so that only the first of a batch's copies is new.
            let is_new =
                id.as_deref().and_then(|id| are_new.get_mut(distinct.binary_search(&id).ok()?)).map(std::mem::take);
            if is_new == Some(false) {
                inbox.duplicates.increment(1);
                self.settler(session).conclude(delivery, Event::Duplicate).await;
                continue;
            }
            if id.is_none() && delivery.history.attempts <= 1 {
                inbox.note_missing_id();
            }
            deliveries.push(delivery);
            left.push(id.clone());
        }
        (!deliveries.is_empty()).then_some((transaction, left))
    }

    /// A database that is away is no fault of the message, so this tries until the deliveries have to go back.
    async fn wait_for_database(
        &self,
        inbox: &Inbox,
        session: &Session,
        deliveries: &[Delivery],
        ids: &[&str],
    ) -> Option<(Box<dyn InboxTransaction>, Vec<bool>)> {
        let (mut failures, mut _on_show) = (0u32, None);
        loop {
            let error = match session.abandoned.run_until_cancelled(inbox.begin(ids)).await? {
                Ok(begun) => return Some(begun),
                Err(error) => error,
            };
            if failures == 0 {
                warn!(binding = self.listener.spec.name, error = error.to_string(), "a message waits for the inbox");
            }
            failures = failures.saturating_add(1);
            _on_show = Some(self.listener.status.retrying(deliveries.len(), error));
            self.back_off(session, deliveries, Backoff::RECONNECT.pause(failures)).await.then_some(())?;
        }
    }

    /// Sends the outputs, and commits for the deliveries that have not failed.
    ///
    /// Outputs to other binders are confirmed first: after the commit, a process that died would never send them.
    async fn end(
        &self,
        inbox: &Inbox,
        mut transaction: Box<dyn InboxTransaction>,
        ids: &[Option<String>],
        (session, deliveries, outcomes, span): (&Session, &[Delivery], &mut [Outcome], &Span),
    ) -> Result<()> {
        let listener = &*self.listener;
        let database = transaction.for_handler().map(|_| &inbox.database);
        let mut to_database: Vec<_> = listener.outputs.iter().map(|_| Vec::new()).collect();
        for (delivery, outcome) in deliveries.iter().zip(&mut *outcomes).filter(|_| !listener.replies()) {
            let Ok(returned) = outcome else { continue };
            let sent = outputs::send_unless_to(database, listener, session, (delivery, std::mem::take(returned), span));
            match sent.await {
                Ok(rest) => rest.into_iter().for_each(|(index, message)| to_database[index].push(message)),
                Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
                Err(error) => *outcome = Err(HandlerError::permanent(error)),
            }
        }
        if outcomes.iter().all(Outcome::is_err) {
            return transaction.roll_back().await;
        }
        for (output, messages) in listener.outputs.iter().zip(&to_database).filter(|(_, it)| !it.is_empty()) {
            output.write_outputs(&mut *transaction, messages).await?;
        }
        let failed = ids.iter().zip(&*outcomes).filter(|(_, outcome)| outcome.is_err());
        transaction.commit(&failed.filter_map(|(id, _)| id.as_deref()).collect::<Vec<_>>()).await
    }
}

/// What a transaction's failure counts as for its messages, unless it is no fault of theirs.
fn blame(error: &Error, reruns: u32, messages: usize) -> Option<HandlerError> {
    match error.kind() {
        ErrorKind::Connection if reruns < FREE_RERUNS => None,
        ErrorKind::Backpressure | ErrorKind::Authentication | ErrorKind::Topology | ErrorKind::Config => None,
        ErrorKind::InvalidMessage | ErrorKind::Unroutable if messages == 1 => {
            Some(HandlerError::permanent(error.clone()))
        }
        _ => Some(HandlerError::new(error.clone())),
    }
}
