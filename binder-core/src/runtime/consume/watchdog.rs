//! `warn-after` and `timeout`.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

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

pub(super) async fn watch<F: Future>(
    mut handler: Pin<&mut F>,
    began: Instant,
    spec: &ConsumerSpec,
    session: &Session,
    deliveries: &[Delivery],
) -> Watched<F::Output> {
    // A handler that never waits needs no timer.
    if let Poll::Ready(output) = poll_fn(|context| Poll::Ready(handler.as_mut().poll(context))).await {
        return Watched::Finished(output);
    }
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
            output = &mut handler => return Watched::Finished(output),
            () = session.abandoned.cancelled() => return Watched::Cancelled(None),
            () = alarm => {}
        }
        let age = began.elapsed();
        if let Some(limit) = spec.timeout.filter(|limit| age >= *limit) {
            return Watched::Cancelled(Some(limit));
        }
        let age = humantime::format_duration(Duration::from_millis(age.as_millis() as u64));
        let id = deliveries.first().map(|delivery| delivery.position.message_id());
        warn!(binding = spec.name, id, %age, "a handler is still running");
        warning = warning_after(Instant::now());
    }
}

/// When a worker's attempt is due to end. Liveness reads it from outside, because a handler that blocks its thread keeps
/// the worker from noticing anything.
pub(super) struct Due {
    epoch: Instant,
    /// Microseconds after the epoch.
    at: AtomicU64,
}

impl Due {
    pub(super) fn new() -> Self {
        Self { epoch: Instant::now(), at: AtomicU64::new(u64::MAX) }
    }

    pub(super) fn set(&self, time: Option<Instant>) {
        self.at.store(time.map_or(u64::MAX, |time| self.micros(time)), Ordering::Relaxed);
    }

    pub(super) fn has_passed(&self) -> bool {
        self.at.load(Ordering::Relaxed) <= self.micros(Instant::now())
    }

    fn micros(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_micros().try_into().unwrap_or(u64::MAX)
    }
}
