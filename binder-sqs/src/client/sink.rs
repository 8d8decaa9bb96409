//! Sending a batch, to a topic or a queue.

use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Cause, Client, Queue, Topic};
use crate::format::Record;
use crate::names;

/// The most bytes in a batch of several. It is what a topic takes unless its limit was raised.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) enum Sink {
    Topic(Topic),
    Queue(Queue),
}

/// A message that is ready to send.
pub(crate) struct Entry {
    pub(super) record: Record,
    pub(super) group: String,
    /// Never made from the contents or the message's id, which a retry, a dead letter or a replay shares with what was
    /// sent a moment ago: FIFO would confirm it, and drop it.
    pub(crate) deduplication_id: String,
    /// Only a standard queue honours it.
    pub(crate) delay: Option<Duration>,
}

impl Entry {
    pub(crate) fn new(record: Record) -> Self {
        Self { group: record.message_group(), record: record.pack(), deduplication_id: names::unique(), delay: None }
    }

    /// Puts it in a message group of its own, so that a FIFO queue can be read past it.
    pub(crate) fn ungroup(&mut self) {
        self.group = crate::format::lone_group();
    }

    pub(crate) fn size(&self) -> usize {
        self.record.size()
    }
}

impl Sink {
    pub(crate) fn client(&self) -> &Arc<Client> {
        match self {
            Self::Topic(topic) => &topic.client,
            Self::Queue(queue) => &queue.client,
        }
    }

    /// Sends up to a batch, and gives each entry's outcome. An entry that is refused takes no other with it.
    pub(crate) async fn send(&self, entries: &[Entry]) -> Vec<Answer<()>> {
        if entries.iter().map(Entry::size).sum::<usize>() <= BATCH_BYTES && !entries.is_empty() {
            match self.call(entries).await {
                Ok(outcomes) => return outcomes,
                Err(failure) if failure.cause == Cause::Invalid && entries.len() > 1 => {}
                Err(failure) => return vec![Err(failure); entries.len()],
            }
        }
        let mut outcomes = Vec::new();
        for alone in entries.chunks(1) {
            outcomes.extend(self.call(alone).await.unwrap_or_else(|failure| vec![Err(failure)]));
        }
        outcomes
    }

    async fn call(&self, entries: &[Entry]) -> Answer<Vec<Answer<()>>> {
        match self {
            Self::Topic(topic) => topic.publish(entries).await,
            Self::Queue(queue) => queue.send(entries).await,
        }
    }
}
