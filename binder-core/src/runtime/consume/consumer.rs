//! One consumer on the broker with its workers: the whole binding, or one rank of it under `spread`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::admit::Admission;
use super::listener::Listener;
use super::merged::Merged;
use super::poller::Poller;
use super::session::Session;
use super::worker::Worker;
use crate::runtime::status::{Attachment, Desired};
use crate::spi::{Backoff, Binding, Slot};
use crate::{Error, Result};

/// A session that lasts this long starts the backoff afresh.
const STEADY: Duration = Duration::from_secs(5);
/// How often a consumer that waits for a worker sees to the connection, which health would otherwise show as lost.
const BUSY_CHECK: Duration = Duration::from_secs(2);

pub(super) struct Consumer {
    listener: Arc<Listener>,
    rank: Option<u32>,
    pub(super) admission: Arc<Admission>,
    /// Ends the consumer without a deadline, when `max-concurrency` has no more use for it.
    pub(super) removed: CancellationToken,
}

impl Consumer {
    pub(super) fn start(listener: &Arc<Listener>, rank: Option<u32>, workers: usize) -> Arc<Self> {
        let consumer = Arc::new(Self {
            listener: Arc::clone(listener),
            rank,
            admission: Arc::new(Admission::new(listener)),
            removed: CancellationToken::new(),
        });
        consumer.resize(workers);
        listener.tasks.spawn(Arc::clone(&consumer).run());
        consumer
    }

    pub(super) fn resize(&self, workers: usize) {
        for _ in 0..self.admission.set_workers(workers) {
            tokio::spawn(Worker::new(Arc::clone(&self.listener), Arc::clone(&self.admission)).run());
        }
    }

    async fn run(self: Arc<Self>) {
        let status = &self.listener.status;
        let serve = async {
            loop {
                if status.desired() != Desired::Running {
                    self.report(Attachment::Detached);
                    status.until_desired(|desired| desired == Desired::Running).await;
                }
                tokio::select! {
                    biased;
                    () = status.until_desired(|desired| !self.admission.stays_attached(desired)) => {}
                    () = self.stay_attached() => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = self.removed.cancelled() => {}
            () = status.until_desired(|desired| matches!(desired, Desired::Closed(_))) => self.report(Attachment::Detached),
            () = serve => {}
        }
        self.admission.close();
    }

    /// Keeps a session open, without end.
    async fn stay_attached(&self) {
        let mut failures: u32 = 0;
        loop {
            if let Some(earlier) = self.admission.session_to_outwait() {
                self.report(Attachment::Busy);
                earlier.ended.cancelled().await;
            }
            while !self.admission.may_attach() {
                let connected = self.listener.status.connector.with_binder(|_| async { Ok(()) }).await;
                self.report(connected.map_or_else(Attachment::Down, |()| Attachment::Busy));
                let _ = timeout(BUSY_CHECK, self.admission.worker_freed()).await;
            }
            let (began, slot) = (Instant::now(), Slot::new(self.rank, self.admission.window()));
            let failure = match self.attach(slot).await {
                Ok(binding) => self.serve(binding, slot.window).await,
                Err(error) => Some(error),
            };
            if let Some(error) = failure {
                self.report(Attachment::Down(error));
                failures = if began.elapsed() < STEADY { failures.saturating_add(1) } else { 1 };
                sleep(Backoff::RECONNECT.pause(failures)).await;
            }
        }
    }

    async fn attach(&self, slot: Slot) -> Result<Box<dyn Binding>> {
        let spec = &self.listener.spec;
        if let Some(inbox) = &self.listener.inbox {
            inbox.open().await?;
        }
        let attach = self.listener.status.connector.with_binder(|binder| async move {
            binder.provision_consumer(spec).await.map_err(|error| error.during("provision", &spec.name))?;
            let retries = async { if spec.group.is_some() { binder.bind_retries(spec, slot).await } else { Ok(None) } };
            let (main, retries) = tokio::try_join!(binder.bind(spec, slot), retries)?;
            self.listener.note_effects(main.as_ref());
            Ok(match retries {
                Some(retries) => Box::new(Merged::new([main, retries])),
                None => main,
            })
        });
        attach.await.map_err(|error| error.during("attach", &spec.name))
    }

    /// Runs one session until it retires, and gives its failure if it had one. The session drains by itself.
    async fn serve(&self, binding: Box<dyn Binding>, window: usize) -> Option<Error> {
        let session = Arc::new(Session::default());
        self.admission.open(Arc::clone(&session));
        let _retire_on_drop = Retire { admission: &self.admission, session: &session };
        let poller = Poller::new(Arc::clone(&self.listener), Arc::clone(&self.admission), Arc::clone(&session), window);
        let mut desired = self.listener.status.desired.subscribe();
        let end_on_drop = session.ended.clone().drop_guard();
        self.listener.tasks.spawn(poller.run(binding).map(|()| drop(end_on_drop)));
        loop {
            let is_paused = *desired.borrow_and_update() == Desired::Paused;
            self.admission.set_paused(is_paused);
            self.report(if is_paused { Attachment::Holding } else { Attachment::Up });
            tokio::select! {
                () = session.retired.cancelled() => return session.failure.get().cloned(),
                _ = desired.changed() => {}
            }
        }
    }

    fn report(&self, attachment: Attachment) {
        if !self.removed.is_cancelled() {
            self.listener.status.report(self.rank.unwrap_or(0) as usize, attachment);
        }
    }
}

struct Retire<'a> {
    admission: &'a Admission,
    session: &'a Session,
}

impl Drop for Retire<'_> {
    fn drop(&mut self) {
        self.admission.retire(self.session);
    }
}
