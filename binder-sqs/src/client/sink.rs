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

    /// Makes every copy with this id the same to FIFO, which looks for repeats only within a message group.
    pub(crate) fn identify(&mut self, id: String) {
        if !crate::format::is_keyed_group(&self.group) {
            self.group = crate::format::lone_group_of(&id);
        }
        self.deduplication_id = id;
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

    /// The largest message that it takes. One that does not say is taken to have a topic's usual limit.
    pub(crate) async fn max_bytes(&self) -> Answer<usize> {
        let stated = match self {
            Self::Topic(topic) => topic.max_bytes().await,
            Self::Queue(queue) => queue.settings().await.map(|settings| settings.max_bytes),
        };
        match stated {
            Err(failure) if failure.cause == Cause::Denied => Ok(BATCH_BYTES),
            stated => Ok(stated?.unwrap_or(BATCH_BYTES)),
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
