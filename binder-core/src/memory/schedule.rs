//! Messages that wait until they are due, and the clock that they wait by.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::Message;

/// A destination, and the one group that a retry is for.
pub(super) type Recipient = (String, Option<String>);

#[derive(Default)]
pub(super) struct Schedule {
    /// By when they are due, and then in order of arrival.
    messages: BTreeMap<(Instant, u64), (Recipient, Message)>,
    counts: HashMap<Recipient, usize>,
    arrivals: u64,
    /// How far a test harness has moved the clock.
    skipped: Duration,
}

impl Schedule {
    pub(super) fn now(&self) -> Instant {
        Instant::now() + self.skipped
    }

    pub(super) fn skip(&mut self, time: Duration) {
        self.skipped += time;
    }

    pub(super) fn add(&mut self, recipient: Recipient, message: Message, delay: Duration) {
        self.arrivals += 1;
        *self.counts.entry(recipient.clone()).or_default() += 1;
        self.messages.insert((self.now() + delay, self.arrivals), (recipient, message));
    }

    pub(super) fn count(&self, recipient: &Recipient) -> usize {
        self.counts.get(recipient).copied().unwrap_or(0)
    }

    pub(super) fn until_next(&self) -> Option<Duration> {
        self.messages.first_key_value().map(|((due, _), _)| due.saturating_duration_since(self.now()))
    }

    pub(super) fn take_due(&mut self) -> Option<(Recipient, Message)> {
        let now = self.now();
        let (recipient, message) = self.messages.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.counts.entry(recipient.clone()).and_modify(|count| *count -= 1);
        Some((recipient, message))
    }
}
