//! Pipelined, confirmed publishing. One task per producer, on the binder's thread, owns the channel.

use std::collections::{HashMap, HashSet, VecDeque};
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use binder_core::spi::{Outgoing, Producer, Receipt, async_trait};
use binder_core::{Bytes, Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::options::BasicPublishOptions;
use lapin::protocol::AMQPSoftError::PRECONDITIONFAILED;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use crate::connection::{Channel, Connections};
use crate::errors::{invalid_message, refusal};
use crate::route::{self, Route};
use crate::topology::{Path, Upkeep};

/// Payloads up to this size are taken to be within any broker's limit.
const SMALL: usize = 1024;

type Batch = Vec<(Outgoing, Receipt)>;

pub(crate) struct Publisher {
    batches: mpsc::UnboundedSender<Batch>,
    failure: watch::Receiver<Option<Error>>,
    task: AbortHandle,
}

impl Publisher {
    pub(crate) async fn open(connections: &Arc<Connections>, route: Route, upkeep: Option<Upkeep>) -> Result<Self> {
        let mut pipeline = Pipeline {
            channel: Arc::new(connections.publishing_channel().await?),
            connections: connections.clone(),
            route,
            upkeep,
            user: connections.settings.user().map(str::to_owned),
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            returned: HashMap::new(),
            given_ids: HashSet::new(),
            published: 0,
            first_id: fastrand::u128(..),
            largest_tried: SMALL,
            size_limit: usize::MAX,
        };
        let (batches, mut received) = mpsc::unbounded_channel();
        let (report, failure) = watch::channel(None);
        let task = connections.thread.handle().spawn(async move {
            if let Err(error) = pipeline.run(&mut received).await {
                report.send_replace(Some(error.clone()));
                let waiting = pipeline.waiting.into_iter().map(|(_, receipt)| receipt);
                let receipts = pipeline.in_flight.into_iter().map(|send| send.receipt).chain(waiting);
                receipts.for_each(|receipt| receipt.complete(Err(error.clone())));
            }
        });
        Ok(Self { batches, failure, task: task.abort_handle() })
    }
}

#[async_trait]
impl Producer for Publisher {
    fn send(&mut self, batch: Batch) {
        // If the task has ended, dropping the receipts says so.
        let _ = self.batches.send(batch);
    }

    async fn failed(&mut self) -> Error {
        let reported = self.failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        reported.unwrap_or_else(|| Error::new(ErrorKind::Connection, "the producer has stopped"))
    }

    async fn close(self: Box<Self>) {}
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Unconfirmed {
    outgoing: Outgoing,
    receipt: Receipt,
    number: u64,
    id: ShortString,
    is_in_ladder: bool,
    confirmation: BoxFuture<'static, lapin::Result<Confirmation>>,
}

struct Pipeline {
    connections: Arc<Connections>,
    channel: Arc<Channel>,
    route: Route,
    /// Of the route's ladder.
    upkeep: Option<Upkeep>,
    user: Option<String>,
    waiting: VecDeque<(Outgoing, Receipt)>,
    in_flight: VecDeque<Unconfirmed>,
    /// The ids of messages that came back, each with the number of the last send that it can have been. A copy
    /// without an id has the empty one, so at worst it goes again with one that came back.
    returned: HashMap<ShortString, u64>,
    /// The ids in flight that senders chose. A return names its send by nothing else, so two with one id take turns.
    given_ids: HashSet<ShortString>,
    published: u64,
    first_id: u128,
    largest_tried: usize,
    /// The broker tells its limit only by closing a channel.
    size_limit: usize,
}

impl Pipeline {
    async fn run(&mut self, batches: &mut mpsc::UnboundedReceiver<Batch>) -> Result<()> {
        loop {
            // Made once for each channel, since the loop within runs for every batch.
            let connection = self.channel.connection.clone();
            let mut lost = pin!(connection.lost());
            let error = loop {
                while let Some(path) = self.publish_waiting() {
                    self.prepare(path).await;
                }
                tokio::select! {
                    answer = oldest_answer(&mut self.in_flight) => if let Err(error) = self.complete_answered(answer) {
                        break error;
                    },
                    batch = batches.recv() => match batch {
                        Some(batch) => self.waiting.extend(batch),
                        None => return Ok(()),
                    },
                    cause = &mut lost => return Err(cause),
                }
            };
            self.recover(error).await?;
        }
    }

    /// Stops at a message whose path has yet to be declared, and gives that.
    fn publish_waiting(&mut self) -> Option<Path> {
        if self.waiting.is_empty() {
            return None;
        }
        // lapin would buffer them, and send them long after their senders gave up.
        if let Some(reason) = self.channel.connection.blocked() {
            let blocked = Error::new(ErrorKind::Backpressure, format!("RabbitMQ takes no messages for now: {reason}"));
            self.waiting.drain(..).for_each(|(_, receipt)| receipt.complete(Err(blocked.clone())));
            return None;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let frame_max = self.channel.connection.frame_max();
        while let Some((outgoing, receipt)) = self.waiting.pop_front() {
            let payload = route::body(&outgoing);
            let size = payload.len();
            if size > self.size_limit {
                let problem = format!("the payload has {size} bytes, and RabbitMQ takes at most {}", self.size_limit);
                receipt.complete(Err(invalid_message(problem)));
                continue;
            }
            // It may close the channel, and earlier messages that lost their confirms would be sent twice.
            if size > self.largest_tried && !self.in_flight.is_empty() {
                self.waiting.push_front((outgoing, receipt));
                return None;
            }
            let given_id = self.route.given_id(&outgoing);
            if given_id.as_ref().is_some_and(|id| self.given_ids.contains(id)) {
                self.waiting.push_front((outgoing, receipt));
                return None;
            }
            let path = match self.path_of(&outgoing) {
                Ok(Some(path)) if !self.is_ready(path) => {
                    self.waiting.push_front((outgoing, receipt));
                    return Some(path);
                }
                Ok(path) => path,
                Err(error) => {
                    receipt.complete(Err(error));
                    continue;
                }
            };
            match self.publish(&outgoing, path, payload, now, frame_max) {
                Ok((id, confirmation)) => {
                    self.largest_tried = self.largest_tried.max(size);
                    self.published += 1;
                    self.given_ids.extend(given_id);
                    self.in_flight.push_back(Unconfirmed {
                        outgoing,
                        receipt,
                        number: self.published,
                        id,
                        is_in_ladder: path.is_some(),
                        confirmation,
                    });
                }
                Err(error) => receipt.complete(Err(error)),
            }
        }
        None
    }

    fn path_of(&self, outgoing: &Outgoing) -> Result<Option<Path>> {
        let Some(upkeep) = &self.upkeep else { return Ok(None) };
        let Some(wait) = self.route.wait(outgoing)? else { return Ok(None) };
        let (key, is_strict) = (self.route.routing_key(outgoing)?, self.channel.connection.has_strict_priorities());
        Ok(Some(upkeep.ladder.path(wait, key.as_str(), outgoing.message().priority(), is_strict)))
    }

    fn is_ready(&self, path: Path) -> bool {
        self.upkeep.as_ref().is_some_and(|upkeep| upkeep.is_ready(path))
    }

    /// Declares the path of the next message. If the broker is at fault, all that need a declaration fail together, so
    /// that the others wait for one attempt only.
    async fn prepare(&mut self, path: Path) {
        let Some(upkeep) = &self.upkeep else { return };
        let Err(error) = upkeep.prepare(path).await else { return };
        let fails_others = error.kind() != ErrorKind::InvalidMessage;
        for (index, (outgoing, receipt)) in std::mem::take(&mut self.waiting).into_iter().enumerate() {
            let is_unready = || matches!(self.path_of(&outgoing), Ok(Some(path)) if !self.is_ready(path));
            match index == 0 || (fails_others && is_unready()) {
                true => receipt.complete(Err(error.clone())),
                false => self.waiting.push_back((outgoing, receipt)),
            }
        }
    }

    fn publish(
        &self,
        outgoing: &Outgoing,
        path: Option<Path>,
        payload: Bytes,
        now: u64,
        frame_max: usize,
    ) -> Result<(ShortString, BoxFuture<'static, lapin::Result<Confirmation>>)> {
        let key = self.route.routing_key(outgoing)?;
        let stamp = |properties: BasicProperties| {
            let random = || format!("{:032x}", self.first_id.wrapping_add(self.published.into())).into();
            properties.with_message_id(self.route.given_id(outgoing).unwrap_or_else(random)).with_timestamp(now)
        };
        let properties = self.route.properties(outgoing, frame_max, self.user.as_deref(), stamp)?;
        let (exchange, properties) = match self.upkeep.as_ref().zip(path) {
            Some((upkeep, path)) => upkeep.ladder.enter(path, key.as_str(), properties, frame_max)?,
            None => (self.route.exchange(), properties),
        };
        let id = properties.message_id().clone().unwrap_or_default();
        let options =
            BasicPublishOptions { mandatory: path.is_some() || self.route.is_mandatory(outgoing), immediate: false };
        let channel = self.channel.clone();
        let mut confirmation =
            async move { channel.basic_publish(exchange, key, options, &payload, properties).await?.await }.boxed();
        // The first poll queues the frames, which fixes the order. The rest only waits.
        if let Some(answer) = (&mut confirmation).now_or_never() {
            confirmation = ready(answer).boxed();
        }
        Ok((id, confirmation))
    }

    /// Completes the oldest send, and each after it that has its answer too.
    fn complete_answered(&mut self, oldest: lapin::Result<Confirmation>) -> lapin::Result<()> {
        let mut next = Some(oldest);
        while let Some(confirmation) = next.transpose()? {
            let accepted = confirmation.is_ack();
            // lapin attaches a return to whichever confirm comes next, which is its own or that of an earlier message.
            if let Some(returned) = confirmation.take_message() {
                self.returned.insert(returned.properties.message_id().clone().unwrap_or_default(), self.published);
            }
            let Some(send) = self.in_flight.pop_front() else { break };
            self.given_ids.remove(&send.id);
            let outcome = if !accepted {
                Err(self.route.refused(&send.outgoing))
            } else if self.returned.get(&send.id).is_some_and(|last| send.number <= *last) {
                Err(self.came_back(&send))
            } else {
                Ok(())
            };
            send.receipt.complete(outcome);
            next = oldest_answer(&mut self.in_flight).now_or_never();
        }
        let oldest_left = self.in_flight.front().map_or(u64::MAX, |send| send.number);
        self.returned.retain(|_, last| *last >= oldest_left);
        Ok(())
    }

    /// A ladder without a route has lost a part. That says nothing of the target, so `on-unroutable` must not apply.
    fn came_back(&self, send: &Unconfirmed) -> Error {
        let Some(upkeep) = self.upkeep.as_ref().filter(|_| send.is_in_ladder) else {
            return self.route.unroutable(&send.outgoing);
        };
        upkeep.doubt();
        Error::new(ErrorKind::Topology, "the queue where the message was to wait is missing").with_retryable(true)
    }

    /// Goes on after the channel was closed over one oversize message. Any other failure ends the producer.
    async fn recover(&mut self, error: lapin::Error) -> Result<()> {
        let limit = refusal(&error, PRECONDITIONFAILED).and_then(size_limit_in);
        self.size_limit = limit.filter(|limit| *limit < self.size_limit).ok_or_else(|| self.channel.failure(error))?;
        while let Some(send) = self.in_flight.pop_back() {
            self.waiting.push_front((send.outgoing, send.receipt));
        }
        self.given_ids.clear();
        self.channel = Arc::new(self.connections.publishing_channel().await?);
        Ok(())
    }
}

fn oldest_answer(in_flight: &mut VecDeque<Unconfirmed>) -> impl Future<Output = lapin::Result<Confirmation>> {
    poll_fn(|context| in_flight.front_mut().map_or(Poll::Pending, |send| send.confirmation.poll_unpin(context)))
}

/// The broker says "message size 2000 is larger than configured max size 1000".
fn size_limit_in(words: &str) -> Option<usize> {
    words.split_once("message size")?.1.rsplit_once("max size ")?.1.trim().parse().ok()
}
