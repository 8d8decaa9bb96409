//! Reads a dead-letter queue. SQS cannot be browsed, so what has been read stays hidden until the reader is done.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use binder_core::spi::{DeadLetters, Delivery, Purpose, Settlement, async_trait};
use binder_core::{Error, ErrorKind, Result};
use tokio::time::Instant;
use tracing::warn;

use super::{InFlight, Visibility};
use crate::client::{BATCH, Queue, Received};
use crate::format;
use crate::waiting::milliseconds;

/// A standard queue has no order, so letters are read in runs of this size, and each run is sorted by time.
const RUN_LETTERS: usize = 1000;
const RUN_BYTES: usize = 32 << 20;
/// A poll that waits at all asks every one of SQS's servers, so an empty answer means an empty queue.
const POLL: Duration = Duration::from_secs(1);
/// How long to wait for letters that SQS counts and does not give: a little more than another reader's first hold.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(12);

pub(crate) struct DeadLetterReader {
    in_flight: Arc<InFlight>,
    purpose: Purpose,
    total: u64,
    removed: u64,
    /// The ids of all that were read, since a standard queue can give one twice.
    seen: HashSet<String>,
    run: VecDeque<(u64, Received)>,
    /// When it was opened, by our clock.
    opened: i64,
    /// Letters that were written after this are not for this reader.
    cutoff: i64,
    is_exhausted: bool,
    latest_id: String,
}

impl DeadLetterReader {
    pub(crate) async fn open(queue: Queue, purpose: Purpose) -> Result<Self> {
        let opened = milliseconds(SystemTime::now());
        Ok(Self {
            total: queue.depth().await?.due,
            in_flight: Arc::new(InFlight::new(queue, Visibility::DEFAULT)),
            purpose,
            removed: 0,
            seen: HashSet::new(),
            run: VecDeque::new(),
            opened,
            cutoff: opened,
            is_exhausted: false,
            latest_id: String::new(),
        })
    }

    async fn read_run(&mut self) -> Result<()> {
        // Nothing has been replayed before the first run ends, so SQS's clock need not agree with ours.
        let is_first = self.seen.is_empty();
        let (mut bytes, mut progressed) = (0, Instant::now());
        while !self.is_exhausted && self.run.len() < RUN_LETTERS && bytes < RUN_BYTES {
            let (letters, before) = (self.poll().await?, self.run.len());
            let is_empty = letters.is_empty();
            for (tag, letter) in letters {
                let sent = letter.sent.unwrap_or_default();
                if is_first {
                    self.cutoff = self.cutoff.max(sent);
                }
                if sent <= self.cutoff && self.seen.insert(letter.id.clone()) {
                    bytes += letter.record.size();
                    self.run.push_back((tag, letter));
                }
            }
            let has_all = self.seen.len() as u64 >= self.total;
            if self.run.len() > before {
                // New letters that keep coming must not keep the reader going.
                if !has_all || self.run.range(before..).any(|(_, letter)| letter.sent <= Some(self.opened)) {
                    progressed = Instant::now();
                }
                self.is_exhausted = has_all && progressed.elapsed() >= 2 * POLL;
            } else if has_all {
                self.is_exhausted = true;
            } else if is_empty || progressed.elapsed() >= ARRIVAL_LIMIT {
                self.is_exhausted = self.gives_up_on_the_rest(progressed).await?;
            }
        }
        self.run.make_contiguous().sort_by_key(|(_, letter)| letter.sent);
        if self.is_exhausted && self.purpose == Purpose::List {
            self.in_flight.return_all();
            self.in_flight.flush().await?;
        }
        Ok(())
    }

    /// On a task of its own, so that what it brings is given back even if the reader has been dropped.
    async fn poll(&self) -> Result<Vec<(u64, Received)>> {
        let in_flight = Arc::clone(&self.in_flight);
        let poll = self.in_flight.queue().client.spawn(async move { in_flight.receive(BATCH, POLL).await });
        Ok(poll.await.map_err(|cause| Error::new(ErrorKind::Other, "a poll failed").with_source(cause))??.0)
    }

    /// SQS's count can be a minute old, so letters that never come are no error.
    async fn gives_up_on_the_rest(&self, progressed: Instant) -> Result<bool> {
        let queue = self.in_flight.queue();
        let counted = self.total.min(queue.depth().await?.due.saturating_add(self.removed));
        let missing = counted.saturating_sub(self.seen.len() as u64);
        let is_overdue = progressed.elapsed() >= ARRIVAL_LIMIT;
        if missing > 0 && is_overdue {
            let queue = &*queue.name;
            warn!(
                queue,
                missing, "SQS counts more dead letters than it gave: another reader holds them, or just took them"
            );
        }
        Ok(missing == 0 || is_overdue)
    }
}

#[async_trait]
impl DeadLetters for DeadLetterReader {
    // No `total`: SQS's count is approximate, and can be too low.

    async fn next(&mut self) -> Result<Option<Delivery>> {
        if self.run.is_empty() && !self.is_exhausted {
            self.read_run().await?;
        }
        let Some((tag, letter)) = self.run.pop_front() else { return Ok(None) };
        self.latest_id.clone_from(&letter.id);
        Ok(Some(format::decode(letter, tag)))
    }

    fn identity(&self) -> Option<Vec<u8>> {
        Some(self.latest_id.clone().into_bytes())
    }

    fn choose(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        let removed: Vec<_> = settlements.iter().copied().filter(|(_, how)| *how == Settlement::Ack).collect();
        self.removed += removed.len() as u64;
        self.in_flight.settle(removed);
        Ok(self.in_flight.flush().await?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.in_flight.return_all();
        Ok(self.in_flight.flush().await?)
    }
}
