//! One consumer on the broker with its workers: the whole binding, or one rank of it under `spread`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Consumer;
use super::board::Board;
use super::session::{Pump, Session};
use super::worker::Worker;
use crate::runtime::status::{Attachment, Wanted};
use crate::spi::{Backoff, Binding, Slot};
use crate::{Error, Result};

/// A session that lasts this long starts the backoff afresh.
const STEADY: Duration = Duration::from_secs(5);
/// How often a lane that waits for a worker sees to the connection, which health would otherwise show as lost.
const OCCUPIED_CHECK: Duration = Duration::from_secs(2);

pub(super) struct Lane {
    consumer: Arc<Consumer>,
    rank: Option<u32>,
    pub(super) board: Arc<Board>,
    window: watch::Sender<usize>,
    /// Ends the lane without a deadline, when `max-concurrency` has no more use for it.
    pub(super) dismissed: CancellationToken,
}

impl Lane {
    pub(super) fn start(consumer: &Arc<Consumer>, rank: Option<u32>, workers: usize) -> Arc<Self> {
        let most_workers = if rank.is_some() { 1 } else { consumer.spec.max_concurrency };
        let lane = Arc::new(Self {
            consumer: Arc::clone(consumer),
            rank,
            board: Arc::new(Board::new(&consumer.spec, most_workers)),
            window: watch::Sender::new(consumer.window(workers)),
            dismissed: CancellationToken::new(),
        });
        lane.resize(workers);
        consumer.tasks.spawn(Arc::clone(&lane).run());
        lane
    }

    pub(super) fn resize(&self, workers: usize) {
        for _ in 0..self.board.staff(workers) {
            tokio::spawn(Worker::new(Arc::clone(&self.consumer), Arc::clone(&self.board)).run());
        }
        let size = self.consumer.window(workers);
        self.window.send_if_modified(|window| std::mem::replace(window, size) != size);
    }

    async fn run(self: Arc<Self>) {
        let status = &self.consumer.status;
        let serve = async {
            loop {
                if status.wanted() != Wanted::Running {
                    self.report(Attachment::Detached);
                    status.until_wanted(|wanted| wanted == Wanted::Running).await;
                }
                tokio::select! {
                    biased;
                    () = status.until_wanted(|wanted| !self.consumer.stays_attached(wanted)) => {}
                    () = self.stay_attached() => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = self.dismissed.cancelled() => {}
            () = status.until_wanted(|wanted| matches!(wanted, Wanted::Closed(_))) => self.report(Attachment::Detached),
            () = serve => {}
        }
        self.board.close();
    }

    /// Keeps a session open, without end.
    async fn stay_attached(&self) {
        let mut failures: u32 = 0;
        loop {
            // Under `spread` a consumer must not take a job that its worker cannot start.
            while self.consumer.spec.group.is_some() && !self.board.can_take_work(self.rank.is_some()) {
                let connected = self.consumer.status.link.with_binder(|_| async { Ok(()) }).await;
                self.report(connected.map_or_else(Attachment::Down, |()| Attachment::Occupied));
                let _ = timeout(OCCUPIED_CHECK, self.board.worker_freed()).await;
            }
            let (began, mut window) = (Instant::now(), self.window.subscribe());
            let slot = Slot::new(self.rank, *window.borrow_and_update());
            let failure = match self.attach(slot).await {
                Ok(binding) => self.serve(binding, window).await,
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
        let spec = &self.consumer.spec;
        let attach = self.consumer.status.link.with_binder(|binder| async move {
            binder.provision_consumer(spec).await.map_err(|error| error.during("provision", &spec.name))?;
            binder.bind(spec, slot).await
        });
        let binding = attach.await.map_err(|error| error.during("attach", &spec.name))?;
        self.consumer.note_effects(binding.as_ref());
        Ok(binding)
    }

    /// Runs one session until it retires, and gives its failure if it had one. The session drains by itself.
    async fn serve(&self, binding: Box<dyn Binding>, window: watch::Receiver<usize>) -> Option<Error> {
        let session = Arc::new(Session::default());
        self.board.open(Arc::clone(&session));
        let _retire_on_drop = Retire { board: &self.board, session: &session };
        let pump = Pump::new(Arc::clone(&self.consumer), Arc::clone(&self.board), Arc::clone(&session), window);
        let mut wanted = self.consumer.status.wanted.subscribe();
        self.consumer.tasks.spawn(pump.run(binding));
        loop {
            let is_paused = *wanted.borrow_and_update() == Wanted::Paused;
            self.board.hold(is_paused);
            self.report(if is_paused { Attachment::Holding } else { Attachment::Up });
            tokio::select! {
                () = session.retired.cancelled() => return session.failure.get().cloned(),
                _ = wanted.changed() => {}
            }
        }
    }

    fn report(&self, attachment: Attachment) {
        if !self.dismissed.is_cancelled() {
            self.consumer.status.report(self.rank.unwrap_or(0) as usize, attachment);
        }
    }
}

struct Retire<'a> {
    board: &'a Board,
    session: &'a Session,
}

impl Drop for Retire<'_> {
    fn drop(&mut self) {
        self.board.retire(self.session);
    }
}
