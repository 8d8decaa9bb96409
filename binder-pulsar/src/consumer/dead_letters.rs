//! Reads a dead-letter topic up to where it ended when the reader was opened.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use binder_core::spi::{ConsumerSpec, DeadLetters, Delivery, Position, Settlement, async_trait, wire};
use binder_core::{Error, ErrorKind, Result};
use futures_util::future::try_join_all;
use pulsar::proto::{CommandConsumerStats, CommandGetLastMessageId};
use tokio::time::{Instant, sleep, timeout};

use super::partitions::{Arrival, Partitions};
use crate::client::{Attachment, Client, Refusal, command};
use crate::format::{Entry, EntryId, origin};
use crate::subscription::Subscription;
use crate::topic::Topic;

const READ_AHEAD: usize = 64;
/// How long to wait for the subscription, which every consumer that starts holds for a moment, to create it.
const BUSY_PATIENCE: Duration = Duration::from_secs(5);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Where the reading of a partition ends. Its last entry may have been replayed before, and then never arrives, so the
/// entries are counted as well.
struct End {
    last: EntryId,
    entries_left: u64,
}

impl End {
    /// The count is taken second. If it includes entries after the last, the first of them ends the reading.
    async fn of(consumer: &Attachment) -> Result<Self> {
        let consumer_id = consumer.id();
        let ask = |request_id| command!(GetLastMessageId, get_last_message_id: CommandGetLastMessageId { consumer_id, request_id });
        let last = consumer.request(ask, |it| it.get_last_message_id_response).await?.last_message_id;
        let ask =
            |request_id| command!(ConsumerStats, consumer_stats: CommandConsumerStats { consumer_id, request_id });
        let stats = consumer.request(ask, |it| it.consumer_stats_response).await?;
        match stats.error_code {
            Some(code) => Err(Refusal::new(code, stats.error_message()).of("to count the dead letters")),
            None => Ok(Self { last: (&last).into(), entries_left: stats.msg_backlog() }),
        }
    }

    /// Counts an entry, and says whether it comes before the end.
    fn admits(&mut self, id: EntryId) -> bool {
        self.entries_left = if id < self.last { self.entries_left.saturating_sub(1) } else { 0 };
        id <= self.last
    }
}

pub(crate) struct DeadLetterReader {
    partitions: Partitions,
    ends: Vec<End>,
    total: u64,
    waiting: VecDeque<(usize, Entry)>,
    /// The rest of an entry's messages, last first.
    ready: Vec<Delivery>,
    source: Source,
    patience: Duration,
}

impl DeadLetterReader {
    pub(crate) async fn open(client: &Arc<Client>, topic: &Topic, source: Topic, spec: &ConsumerSpec) -> Result<Self> {
        let source = Source { topic: source, subscription: Subscription::of(spec)?.name, spec: spec.clone() };
        let count = client.partition_count(topic).await?;
        let request = Subscription::of_dead_letters().request(0);
        let give_up_at = Instant::now() + BUSY_PATIENCE;
        let partitions = loop {
            match Partitions::subscribe(client, topic, count, &request).await {
                Err(error) if Refusal::behind(&error).is_some_and(Refusal::is_subscription_taken) => {
                    if Instant::now() >= give_up_at {
                        let busy = format!("somebody else is listing or replaying {:?}", topic.to_string());
                        return Err(Error::new(ErrorKind::Topology, busy).with_retryable(true));
                    }
                    sleep(BUSY_PAUSE).await;
                }
                outcome => break outcome?,
            }
        };
        let ends = try_join_all(partitions.each.iter().map(|partition| End::of(&partition.consumer))).await?;
        let total = ends.iter().fold(0, |total: u64, end| total.saturating_add(end.entries_left));
        let patience = client.settings().operation_timeout;
        Ok(Self { partitions, ends, total, waiting: VecDeque::new(), ready: Vec::new(), source, patience })
    }

    /// Waits for entries, one partition after another. It returns with none at the end.
    async fn fetch(&mut self) -> Result<()> {
        loop {
            self.partitions.collect(|partition, arrival| match arrival {
                Arrival::Entry(entry) if self.ends[partition].admits(entry.id) => {
                    self.waiting.push_back((partition, entry))
                }
                _ => {}
            })?;
            let unfinished = self.ends.iter().position(|end| end.entries_left > 0);
            let Some(partition) = unfinished.filter(|_| self.waiting.is_empty()) else { return Ok(()) };
            self.partitions.each[partition].top_up(READ_AHEAD, 1, READ_AHEAD);
            self.partitions.flush();
            timeout(self.patience, self.partitions.arrival()).await.map_err(|_| {
                let left = self.ends[partition].entries_left;
                let problem = format!("Pulsar counted {left} more dead letters, but sent none in {:?}", self.patience);
                Error::new(ErrorKind::Connection, problem)
            })?;
        }
    }
}

#[async_trait]
impl DeadLetters for DeadLetterReader {
    fn total(&self) -> Option<u64> {
        Some(self.total)
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            if let Some(delivery) = self.ready.pop() {
                return Ok(Some(self.source.restore(delivery)));
            }
            if self.waiting.is_empty() {
                self.fetch().await?;
            }
            let Some((partition, entry)) = self.waiting.pop_front() else { return Ok(None) };
            self.partitions.deliver(partition, entry, &mut self.ready);
            self.ready.reverse();
        }
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        self.partitions.settle(settlements, false);
        self.partitions.flush();
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.partitions.close().await
    }
}

/// The consumer whose dead letters are read.
struct Source {
    topic: Topic,
    subscription: Option<String>,
    spec: ConsumerSpec,
}

impl Source {
    /// Gives a dead letter the position that it failed at, and one that Java wrote the headers that ours have.
    fn restore(&self, mut delivery: Delivery) -> Delivery {
        let headers = delivery.message.headers_mut();
        let [topic, subscription, id] = [origin::TOPIC, origin::SUBSCRIPTION, origin::MESSAGE_ID]
            .map(|name| headers.get_str(name).map(str::to_owned));
        if let (None, Some(topic)) = (headers.get(wire::ORIGIN), &topic) {
            headers
                .insert(wire::ORIGIN, if self.topic.includes(topic) { &self.spec.destination } else { topic }.as_str());
        }
        let group = if subscription == self.subscription { self.spec.group.clone() } else { subscription };
        if let (None, Some(group)) = (headers.get(wire::GROUP), group) {
            headers.insert(wire::GROUP, group);
        }
        let mut position = Position::default();
        position.partition = id.as_deref().and_then(|id| id.split(':').nth(2)?.parse().ok());
        position.route = topic.map(Arc::from);
        position.id = id.or(delivery.position.id);
        delivery.position = position;
        delivery
    }
}
