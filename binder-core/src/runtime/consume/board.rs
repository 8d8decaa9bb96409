//! Where a lane's deliveries wait for its workers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::session::Session;
use super::time_slice::TimeSlice;
use crate::runtime::keyed_queue::{KeyedQueue, Turn, turn_of_key};
use crate::spi::{ConsumerSpec, Delivery, KeyOrder, Settlement};

pub(super) struct Board {
    key_order: KeyOrder,
    batch_size: usize,
    batch_wait: Duration,
    state: Mutex<State>,
    /// Wakes a worker, which wakes the next if work is left.
    work: Notify,
    /// Wakes the lane when a worker comes free while no session is open.
    freed: Notify,
}

#[derive(Default)]
struct State {
    /// Every waiting delivery is of this session.
    session: Option<Arc<Session>>,
    waiting: KeyedQueue<Delivery>,
    /// When the batch that is gathering goes, full or not.
    batch_due: Option<Instant>,
    is_holding: bool,
    is_closed: bool,
    workers: usize,
    wanted_workers: usize,
    busy: usize,
    /// Busy workers whose handler has timed out and not returned.
    stuck: usize,
}

/// What a worker has taken: one delivery, or a batch.
#[derive(Default)]
pub(super) struct Hand {
    pub(super) deliveries: Vec<Delivery>,
    /// The keys that stay locked until the worker comes back.
    turns: Vec<Turn>,
    /// Waiting here ends it.
    pub(super) time_slice: TimeSlice,
}

enum Offer {
    Work(Arc<Session>),
    Wait(Option<Instant>),
    Leave,
}

impl Board {
    pub(super) fn new(spec: &ConsumerSpec, most_workers: usize) -> Self {
        let (batch_size, batch_wait) = spec.batch.map_or((1, Duration::ZERO), |batch| (batch.size, batch.wait));
        // One worker that takes one delivery at a time keeps every order by itself.
        let key_order = if most_workers == 1 && batch_size == 1 { KeyOrder::None } else { spec.key_order };
        Self { key_order, batch_size, batch_wait, state: Mutex::default(), work: Notify::new(), freed: Notify::new() }
    }

    fn turn(&self, delivery: &Delivery) -> Turn {
        match (self.key_order, delivery.position.partition) {
            (KeyOrder::None, _) => None,
            (KeyOrder::Partition, Some(partition)) => Some(partition.into()),
            _ => delivery.message.key().map(|key| turn_of_key(key)),
        }
    }

    pub(super) fn open(&self, session: Arc<Session>) {
        self.state.lock().session = Some(session);
    }

    /// Queues deliveries, or returns them if their session has retired.
    pub(super) fn push(&self, session: &Arc<Session>, deliveries: &mut Vec<Delivery>) {
        let mut state = self.state.lock();
        if !state.is_of(session) {
            return session.settle_all(deliveries.drain(..), Settlement::Return);
        }
        state.waiting.append(deliveries, |delivery| self.turn(delivery));
        drop(state);
        self.work.notify_one();
    }

    /// Returns the waiting deliveries whose lease has ended.
    pub(super) fn drop_revoked(&self, session: &Session) {
        let mut state = self.state.lock();
        if state.is_of(session) {
            session.settle_all(state.waiting.remove_where(super::is_revoked), Settlement::Return);
            self.work.notify_one();
        }
    }

    /// Ends a session's intake, and returns what has not started. It is one step, so that no worker can start a
    /// delivery after an earlier one of its key went back.
    pub(super) fn retire(&self, session: &Session) {
        let mut state = self.state.lock();
        session.retired.cancel();
        if state.is_of(session) {
            (state.session, state.batch_due) = (None, None);
            session.settle_all(state.waiting.remove_where(|_| true), Settlement::Return);
        }
    }

    /// Keeps deliveries from the workers, or lets them have them again.
    pub(super) fn hold(&self, is_holding: bool) {
        self.state.lock().is_holding = is_holding;
        self.work.notify_one();
    }

    /// Sets the number of workers, and says how many the caller must start. A surplus one leaves when it is idle.
    pub(super) fn staff(&self, wanted: usize) -> usize {
        let mut state = self.state.lock();
        let missing = wanted.saturating_sub(state.workers);
        (state.wanted_workers, state.workers) = (wanted, state.workers + missing);
        self.work.notify_waiters();
        missing
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.work.notify_waiters();
    }

    /// Gives back a worker's last hand, if it had one, and waits for its next. `None` tells the worker to leave.
    pub(super) async fn next(&self, hand: &mut Hand) -> Option<Arc<Session>> {
        let mut offer = self.offer(hand);
        loop {
            match offer {
                Offer::Work(session) => return Some(session),
                Offer::Leave => return None,
                Offer::Wait(_) => hand.time_slice.end(),
            }
            // Listening before looking again, so that no wake-up falls in between.
            let mut woken = pin!(self.work.notified());
            woken.as_mut().enable();
            offer = self.offer(hand);
            match offer {
                Offer::Wait(Some(due)) => drop(timeout_at(due, woken).await),
                Offer::Wait(None) => woken.await,
                Offer::Work(_) | Offer::Leave => continue,
            }
            offer = self.offer(hand);
        }
    }

    fn offer(&self, hand: &mut Hand) -> Offer {
        let mut state = self.state.lock();
        if !hand.turns.is_empty() {
            while let Some(turn) = hand.turns.pop() {
                state.waiting.release(turn);
            }
            state.busy -= 1;
            if state.session.is_none() {
                self.freed.notify_one();
            }
        }
        let offer = self.choose(&mut state, hand);
        let is_work_left = state.waiting.ready() > 0 && state.busy < state.workers;
        drop(state);
        if is_work_left && !matches!(offer, Offer::Wait(_)) {
            self.work.notify_one();
        }
        offer
    }

    fn choose(&self, state: &mut State, hand: &mut Hand) -> Offer {
        if state.is_closed || state.workers > state.wanted_workers {
            state.workers -= 1;
            return Offer::Leave;
        }
        let ready = state.waiting.ready();
        let Some(session) = state.session.as_ref().filter(|_| ready > 0 && !state.is_holding) else {
            return Offer::Wait(None);
        };
        // Deliveries queued behind their keys can never join this batch, and they use up the window.
        if ready < self.batch_size && ready == state.waiting.len() {
            let now = Instant::now();
            let due = *state.batch_due.get_or_insert(now + self.batch_wait);
            if now < due {
                return Offer::Wait(Some(due));
            }
        }
        let session = Arc::clone(session);
        while hand.turns.len() < self.batch_size
            && let Some(turn) = state.waiting.pop_into(&mut hand.deliveries)
        {
            hand.turns.push(turn);
        }
        state.batch_due = None;
        state.busy += 1;
        Offer::Work(session)
    }

    /// Notes that a worker's handler will not stop. If that is now so of every worker, it gives the open session.
    pub(super) fn stick(&self) -> Option<Arc<Session>> {
        let mut state = self.state.lock();
        state.stuck += 1;
        state.session.clone().filter(|_| state.stuck >= state.workers)
    }

    pub(super) fn unstick(&self) {
        self.state.lock().stuck -= 1;
    }

    /// Whether a worker is idle or, unless `must_be_idle`, at least not stuck.
    pub(super) fn can_take_work(&self, must_be_idle: bool) -> bool {
        let state = self.state.lock();
        (if must_be_idle { state.busy } else { state.stuck }) < state.workers
    }

    pub(super) async fn worker_freed(&self) {
        self.freed.notified().await;
    }

    pub(super) fn busy(&self) -> usize {
        self.state.lock().busy
    }
}

impl State {
    fn is_of(&self, session: &Session) -> bool {
        self.session.as_deref().is_some_and(|open| std::ptr::eq(open, session))
    }
}
