//! Whoever waits to hear how a send ended.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

pub(crate) trait Waiter: Send + Sync {
    /// Hears the result of the send with this index. It is called once for each.
    fn hear(&self, index: usize, result: Result<()>);
}

/// The duty to tell a waiter about one send. Dropping it tells that the service has stopped.
pub(crate) struct Answer(Option<(Arc<dyn Waiter>, usize)>);

impl Answer {
    pub(crate) fn new(waiter: Arc<dyn Waiter>, index: usize) -> Self {
        Self(Some((waiter, index)))
    }

    pub(crate) fn give(mut self, result: Result<()>) {
        if let Some((waiter, index)) = self.0.take() {
            waiter.hear(index, result);
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some((waiter, index)) = self.0.take() {
            waiter.hear(index, Err(stopped()));
        }
    }
}

pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the binding has stopped")
}

/// Gathers the results of many sends, and wakes one task when it has them all.
#[derive(Default)]
pub(crate) struct Tally(Mutex<Count>);

#[derive(Default)]
struct Count {
    heard: usize,
    failures: Vec<(usize, Error)>,
    waiting: Option<(usize, Waker)>,
}

impl Tally {
    /// Gives the failures, by index, once this many sends have ended.
    pub(crate) fn poll(&self, expected: usize, context: &Context<'_>) -> Poll<Vec<(usize, Error)>> {
        let mut count = self.0.lock();
        if count.heard >= expected {
            return Poll::Ready(std::mem::take(&mut count.failures));
        }
        count.waiting = Some((expected, context.waker().clone()));
        Poll::Pending
    }
}

impl Waiter for Tally {
    fn hear(&self, index: usize, result: Result<()>) {
        let mut count = self.0.lock();
        count.heard += 1;
        count.failures.extend(result.err().map(|error| (index, error)));
        let heard = count.heard;
        if let Some((_, waker)) = count.waiting.take_if(|(expected, _)| heard >= *expected) {
            drop(count);
            waker.wake();
        }
    }
}
