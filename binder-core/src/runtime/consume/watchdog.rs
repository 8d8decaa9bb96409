//! `warn-after` and `timeout`.

use std::future::pending;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::session::Session;
use crate::spi::{ConsumerSpec, Delivery};

/// How an attempt that was watched ended.
pub(super) enum Watched<T> {
    Finished(T),
    /// With the `timeout` that it passed, or else because the drain ran out of time.
    Cancelled(Option<Duration>),
}

pub(super) async fn watch<F: Future + Unpin>(
    handler: &mut F,
    began: Instant,
    spec: &ConsumerSpec,
    session: &Session,
    deliveries: &[Delivery],
) -> Watched<F::Output> {
    let warning_after = |time: Instant| spec.warn_after.filter(|period| !period.is_zero()).map(|period| time + period);
    let (deadline, mut warning) = (spec.timeout.map(|limit| began + limit), warning_after(began));
    loop {
        let alarm = async {
            match warning.into_iter().chain(deadline).min() {
                Some(time) => sleep_until(time).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            output = &mut *handler => return Watched::Finished(output),
            () = session.abandoned.cancelled() => return Watched::Cancelled(None),
            () = alarm => {}
        }
        let age = began.elapsed();
        if let Some(limit) = spec.timeout.filter(|limit| age >= *limit) {
            return Watched::Cancelled(Some(limit));
        }
        let age = humantime::format_duration(Duration::from_millis(age.as_millis() as u64));
        let id = deliveries.first().map(|delivery| delivery.id());
        warn!(binding = spec.name, id, %age, "a handler is still running");
        warning = warning_after(Instant::now());
    }
}

/// When a worker's attempt is due to end. Liveness reads it from outside, because a handler that blocks its thread keeps
/// the worker from noticing anything.
pub(super) struct Deadline {
    timeout: Option<Duration>,
    began: Mutex<Option<Instant>>,
}

impl Deadline {
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, began: Mutex::new(None) }
    }

    pub(super) fn begin(&self, now: Instant) {
        *self.began.lock() = Some(now);
    }

    pub(super) fn end(&self) {
        *self.began.lock() = None;
    }

    pub(super) fn has_passed(&self) -> bool {
        self.began.lock().zip(self.timeout).is_some_and(|(began, timeout)| began.elapsed() >= timeout)
    }
}
