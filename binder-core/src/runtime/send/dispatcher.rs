//! The task behind an outlet: it keeps a producer open, feeds it, and retries or times out what is not confirmed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tracing::warn;

use super::Outlet;
use super::outbox::{Outbox, Pending};
use super::pressure::{Pressure, REVIEW_EVERY};
use super::waiter::stopped;
use crate::runtime::link::CLOSE_LIMIT;
use crate::runtime::status::{Attachment, Wanted};
use crate::spi::{Backoff, OnUnroutable, Outcomes, Producer, Receipt};
use crate::{Error, ErrorKind, Result};

const WARN_OF_UNROUTABLE_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Dispatcher {
    outlet: Arc<Outlet>,
    outbox: Outbox,
    arrivals: Vec<Pending>,
    wanted: watch::Receiver<Wanted>,
    /// One timer serves every send: it rings at the first deadline, or for the next review of backpressure.
    alarm: Pin<Box<Sleep>>,
    alarm_is_set: bool,
    next_review: Instant,
    /// How many of the outlet's permits the outbox holds.
    permits: usize,
    /// Failures and refusals since a send was last confirmed.
    setbacks: u32,
    last_confirmed: Option<Instant>,
    needs_provisioning: bool,
    pressure: Pressure,
    warned_of_unroutable: Option<Instant>,
}

/// Why a producer is let go.
enum Parting {
    Finished,
    ToProvision,
    Failed(Error),
}

impl Dispatcher {
    pub(super) fn new(outlet: Arc<Outlet>) -> Self {
        Self {
            outbox: Outbox::new(!outlet.status.link.capabilities.ordered_sends),
            arrivals: Vec::new(),
            wanted: outlet.status.wanted.subscribe(),
            alarm: Box::pin(sleep(Duration::ZERO)),
            alarm_is_set: false,
            next_review: Instant::now(),
            permits: 0,
            setbacks: 0,
            last_confirmed: None,
            needs_provisioning: false,
            pressure: Pressure::default(),
            warned_of_unroutable: None,
            outlet,
        }
    }

    pub(super) async fn run(mut self) {
        let outlet = Arc::clone(&self.outlet);
        let status = &outlet.status;
        // Nobody waits for the first attempt of one that opens on demand, so no failure of it is fatal.
        status.condition.send_modify(|condition| condition.has_been_up = outlet.target.opens_on_demand());
        loop {
            while outlet.target.opens_on_demand() && self.outbox.len() == 0 && !self.is_finished() {
                status.report(0, Attachment::Detached);
                self.attend().await;
            }
            let Some(opened) = self.attend_during(outlet.target.open(&status.link)).await else { return };
            let error = match opened {
                Ok(mut producer) => {
                    status.report(0, Attachment::Up);
                    let parting = self.feed(producer.as_mut()).await;
                    self.outbox.recall();
                    let close = timeout(CLOSE_LIMIT, async move { producer.close().await });
                    match parting {
                        Parting::Finished => return drop(close.await),
                        Parting::ToProvision => {
                            self.attend_during(close).await;
                            continue;
                        }
                        Parting::Failed(error) => error,
                    }
                }
                Err(error) => error,
            };
            if error.kind() == ErrorKind::Backpressure {
                self.pressure.refused(&outlet, error.clone());
            }
            status.report(0, Attachment::Down(error.during("send", &status.binding)));
            let fatal = status.condition.borrow().fatal().cloned();
            if let Some(fatal) = fatal {
                self.give_up_on(|send| send.deadline.map(|_| fatal.clone()));
            }
            self.setbacks = self.setbacks.saturating_add(1);
            self.attend_during(sleep(Backoff::RECONNECT.pause(self.setbacks))).await;
        }
    }

    async fn feed(&mut self, producer: &mut dyn Producer) -> Parting {
        let (outcomes, mut reported) = (Arc::<Outcomes>::default(), Vec::new());
        let (mut resume, mut is_resume_set) = (pin!(sleep(Duration::ZERO)), false);
        loop {
            if !self.dispatch(producer, &outcomes) && self.is_finished() {
                return Parting::Finished;
            }
            if self.outbox.is_held_up() && !std::mem::replace(&mut is_resume_set, true) {
                if std::mem::take(&mut self.needs_provisioning) {
                    return Parting::ToProvision;
                }
                self.setbacks = self.setbacks.saturating_add(1);
                resume.as_mut().reset(Instant::now() + Backoff::RESEND.pause(self.setbacks));
            }
            let failure = tokio::select! {
                () = outcomes.arrived() => None,
                () = self.attend() => None,
                () = &mut resume, if is_resume_set => {
                    is_resume_set = false;
                    // What it was set for may have timed out since.
                    if self.outbox.is_held_up() {
                        self.outbox.resume();
                    }
                    None
                }
                error = producer.failed() => Some(error),
            };
            outcomes.take(&mut reported);
            self.conclude_all(&mut reported);
            if let Some(error) = failure {
                return Parting::Failed(error);
            }
        }
    }

    /// Hands the producer all that may go, and says whether there was any.
    fn dispatch(&mut self, producer: &mut dyn Producer, outcomes: &Arc<Outcomes>) -> bool {
        if matches!(*self.wanted.borrow(), Wanted::Paused | Wanted::Stopped(_)) {
            return false;
        }
        let mut batch = Vec::with_capacity(self.outbox.len() - self.outbox.with_broker());
        while let Some((id, outgoing)) = self.outbox.next() {
            batch.push((outgoing, Receipt::new(id, Arc::clone(outcomes))));
        }
        let any = !batch.is_empty();
        if any {
            producer.send(batch);
        }
        any
    }

    fn conclude_all(&mut self, reported: &mut Vec<(usize, Result<()>)>) {
        if reported.is_empty() {
            return;
        }
        let now = Instant::now();
        self.pressure.answered();
        for (id, result) in reported.drain(..) {
            let Some(result) = self.verdict(id, result) else {
                self.outbox.refuse(id);
                continue;
            };
            if result.is_ok() {
                (self.setbacks, self.last_confirmed) = (0, Some(now));
            }
            if let Some(mut send) = self.outbox.end(id) {
                answer(&self.outlet, &mut send, result, now);
            }
        }
        self.free_room();
    }

    /// What the broker's answer means for the sender, or `None` if the message goes again.
    fn verdict(&mut self, id: usize, result: Result<()>) -> Option<Result<()>> {
        let Err(error) = result else { return Some(Ok(())) };
        if error.kind() == ErrorKind::Unroutable {
            if self.outlet.target.provisions_a_group() && self.outbox.is_first_unroutable(id) {
                self.needs_provisioning = true;
                return None;
            }
            let policy = self.outlet.target.on_unroutable();
            let is_due = self.warned_of_unroutable.is_none_or(|warned| warned.elapsed() >= WARN_OF_UNROUTABLE_EVERY);
            if policy == OnUnroutable::Warn && is_due {
                self.warned_of_unroutable = Some(Instant::now());
                warn!(
                    binding = self.outlet.status.binding,
                    cause = error.to_string(),
                    "unroutable messages are dropped"
                );
            }
            return Some(if policy == OnUnroutable::Fail { Err(error) } else { Ok(()) });
        }
        if !error.is_retryable() {
            return Some(Err(error));
        }
        if error.kind() == ErrorKind::Backpressure {
            self.pressure.refused(&self.outlet, error);
        }
        None
    }

    /// Runs a future while attending to sends. It gives `None` if the outlet finished first.
    async fn attend_during<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        while !self.is_finished() {
            tokio::select! {
                output = &mut future => return Some(output),
                () = self.attend() => {}
            }
        }
        None
    }

    /// Waits for, and deals with, something that needs no producer: new sends, a deadline or a command.
    async fn attend(&mut self) {
        tokio::select! {
            biased;
            _ = self.wanted.changed() => self.review(),
            () = &mut self.alarm, if self.alarm_is_set => self.review(),
            () = self.outlet.inbox.arrived() => {
                self.admit();
                if !matches!(self.outlet.status.wanted(), Wanted::Running | Wanted::Paused) {
                    self.review();
                }
            }
        }
    }

    fn admit(&mut self) {
        self.outlet.inbox.take(&mut self.arrivals);
        self.permits += self.arrivals.len();
        if !self.alarm_is_set {
            self.next_review = Instant::now() + REVIEW_EVERY;
        }
        let first_deadline = self.arrivals.iter().filter_map(|send| send.deadline).min();
        self.arrivals.drain(..).for_each(|send| self.outbox.add(send));
        self.ring_by(first_deadline.map_or(self.next_review, |deadline| deadline.min(self.next_review)));
    }

    fn ring_by(&mut self, time: Instant) {
        if !std::mem::replace(&mut self.alarm_is_set, true) || time < self.alarm.deadline() {
            self.alarm.as_mut().reset(time);
        }
    }

    /// Gives up on the sends that are out of time or no longer wanted, and sets the alarm again.
    fn review(&mut self) {
        self.admit();
        let (now, wanted, timed_out) = (Instant::now(), self.outlet.status.wanted(), self.outlet.timed_out());
        if let Some(confirmed) = self.last_confirmed.take().filter(|_| !self.pressure.is_on()) {
            self.outbox.extend_keyed(confirmed + self.outlet.send_timeout);
        }
        self.give_up_on(|send| match (wanted, send.deadline) {
            (_, Some(deadline)) if deadline <= now => Some(timed_out.clone()),
            (Wanted::Stopped(_), Some(_)) => Some(stopped()),
            // Consumers close first, so these are the outputs and dead letters of messages that went back.
            (Wanted::Closed(_), None) => Some(stopped()),
            (Wanted::Closed(deadline), _) if deadline <= now => Some(stopped()),
            _ => None,
        });
        if self.next_review <= now {
            let overdue = self.outbox.sends().filter(|send| send.since + REVIEW_EVERY / 2 <= now).count();
            self.pressure.review(&self.outlet, overdue, self.outbox.with_broker());
            self.next_review = now + REVIEW_EVERY;
        }
        self.alarm_is_set = false;
        if self.outbox.len() > 0 || self.pressure.is_on() {
            let deadlines = self.outbox.sends().filter(|send| send.answer.is_some()).filter_map(|send| send.deadline);
            let next = deadlines.fold(self.next_review, Instant::min);
            self.ring_by(next);
        }
        if let Wanted::Closed(deadline) = wanted {
            self.outlet.room.close();
            self.ring_by(deadline);
        }
    }

    fn give_up_on(&mut self, reason: impl Fn(&Pending) -> Option<Error>) {
        let now = Instant::now();
        for send in self.outbox.sends().filter(|send| send.answer.is_some()) {
            if let Some(error) = reason(send) {
                answer(&self.outlet, send, Err(error), now);
            }
        }
        self.outbox.sweep();
        self.free_room();
    }

    fn free_room(&mut self) {
        self.outlet.room.add_permits(self.permits - self.outbox.len());
        self.permits = self.outbox.len();
    }

    fn is_finished(&mut self) -> bool {
        self.outlet.room.is_closed() && self.outbox.sends().all(|send| send.answer.is_none())
    }
}

/// However the task ends, no sender is left waiting.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.outlet.room.close();
        self.outlet.inbox.close();
    }
}

fn answer(outlet: &Outlet, send: &mut Pending, result: Result<()>, now: Instant) {
    let Some(answer) = send.answer.take() else { return };
    let result = result.map_err(|error| outlet.fail(error));
    if result.is_ok() {
        outlet.metrics.confirmed.increment(1);
        outlet.metrics.send_time.record(now.saturating_duration_since(send.since));
    }
    for layer in outlet.middleware.iter().rev() {
        let observe = || layer.after_send(&outlet.status.binding, send.outgoing.message(), &result);
        // The panic has been printed, and must not take the binding's other sends with it.
        let _ = catch_unwind(AssertUnwindSafe(observe));
    }
    answer.give(result);
}
