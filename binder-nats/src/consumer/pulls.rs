//! A member's requests for messages, and what comes of them.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use binder_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::client::api::ConsumerInfo;
use crate::client::{Client, closed};
use crate::names::ConsumerName;

/// It is long, since a lower priority is served between a pull's end and the next one's arrival.
const EXPIRY: Duration = Duration::from_mins(5);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// More than the heartbeats and other notices that can be on their way.
const NOTICES: u64 = 64;
/// The most that is asked for at any time, whatever the window.
const MOST_ASKED: usize = 1 << 16;

/// A delivery, with what its acknowledgement's subject says of it.
pub(crate) struct Arrival {
    pub(crate) message: Message,
    /// Its place in the stream.
    pub(crate) sequence: u64,
    /// How many times it has been delivered.
    pub(crate) count: u32,
    /// When it was stored, in nanoseconds since 1970.
    pub(crate) timestamp: u64,
    /// Its place among the consumer's deliveries, to whichever member.
    pub(super) number: u64,
    pub(super) ack_subject: Subject,
}

impl Arrival {
    fn of(mut message: Message) -> Option<Self> {
        let ack_subject = message.reply.take()?;
        // Two forms: `$JS.ACK.STREAM.CONSUMER.` and five numbers, or with a domain and an account first, and more after.
        let rest = ack_subject.strip_prefix("$JS.ACK.")?;
        let names = if rest.bytes().filter(|byte| *byte == b'.').count() == 6 { 2 } else { 4 };
        let mut numbers = rest.split('.').skip(names).map(|number| number.parse::<u64>().ok());
        let (count, sequence, number, timestamp) =
            (numbers.next()??, numbers.next()??, numbers.next()??, numbers.next()??);
        Some(Self { message, sequence, count: count.try_into().unwrap_or(u32::MAX), timestamp, number, ack_subject })
    }
}

pub(super) struct Pulls {
    client: Arc<Client>,
    subject: Subject,
    request: Value,
    max_batch: usize,
    inbox: Subject,
    subscriber: Subscriber,
    /// How many messages of any kind the subscriber has given.
    seen: u64,
    /// How many messages are asked for, and have not come.
    pub(super) asked: usize,
    /// `seen` when it was last found to have moved, and when that was.
    heard: (u64, Instant),
    /// Whether the server has ended pulls of its own accord, so that `asked` is not known.
    is_upset: bool,
}

impl Pulls {
    pub(super) async fn new(
        client: &Arc<Client>,
        name: &ConsumerName,
        info: &ConsumerInfo,
        priority: usize,
    ) -> Result<Self> {
        let expires = info.limit("max_expires").unwrap_or(u64::MAX).min(EXPIRY.as_nanos() as u64);
        let mut request =
            json!({ "expires": expires, "idle_heartbeat": (HEARTBEAT.as_nanos() as u64).min(expires / 3) });
        if let Some(group) = info.config["priority_groups"][0].as_str() {
            request["group"] = group.into();
            request["priority"] = priority.into();
        }
        let inbox = client.new_inbox();
        Ok(Self {
            client: Arc::clone(client),
            subject: format!("$JS.API.CONSUMER.MSG.NEXT.{name}").into(),
            request,
            max_batch: info.limit("max_batch").and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX),
            subscriber: client.subscribe(inbox.clone()).await?,
            inbox: inbox.into(),
            seen: 0,
            asked: 0,
            heard: (0, Instant::now()),
            is_upset: false,
        })
    }

    pub(super) fn subject(&self) -> Subject {
        self.subject.clone()
    }

    pub(super) async fn ask(&mut self, count: usize) -> Result<()> {
        let count = count.min(self.max_batch).min(MOST_ASKED - self.asked);
        if count == 0 {
            return Ok(());
        }
        if self.asked == 0 {
            self.heard = (self.seen, Instant::now());
        }
        self.asked += count;
        self.request["batch"] = count.into();
        self.client.publish(self.subject.clone(), Some(self.inbox.clone()), self.request.to_string().into()).await
    }

    /// Waits for a delivery, or for a notice, which gives `None`. It is cancel safe.
    pub(super) async fn next(&mut self) -> Result<Option<Arrival>> {
        let message = self.subscriber.next().await.ok_or_else(closed)?;
        self.read(message)
    }

    fn read(&mut self, message: Message) -> Result<Option<Arrival>> {
        self.seen += 1;
        // A stored message can have a status too, so it is the subject to acknowledge on that marks a delivery.
        if message.reply.is_some() {
            self.asked = self.asked.saturating_sub(1);
            return Ok(Arrival::of(message));
        }
        let description = message.description.as_deref().unwrap_or_default();
        match message.status {
            None | Some(StatusCode::IDLE_HEARTBEAT) => {}
            Some(StatusCode::TIMEOUT) => {
                let unmet =
                    message.headers.as_ref().and_then(|it| it.get("Nats-Pending-Messages")?.as_str().parse().ok());
                self.asked = self.asked.saturating_sub(unmet.unwrap_or(0));
            }
            Some(status) if status.as_u16() == 400 || description.starts_with("Exceeded") => {
                let problem = format!("NATS refused to deliver messages: {description}");
                return Err(Error::new(ErrorKind::Topology, problem).with_retryable(true));
            }
            Some(_) => self.is_upset = true,
        }
        Ok(None)
    }

    /// Whether pulls may have been lost: with a leader, a route or the consumer itself.
    pub(super) fn are_in_doubt(&mut self) -> bool {
        if self.heard.0 != self.seen {
            self.heard = (self.seen, Instant::now());
        }
        self.is_upset || (self.asked > 0 && self.heard.1.elapsed() > 3 * HEARTBEAT)
    }

    /// Ends every pull, and gives the deliveries that were on their way.
    ///
    /// A pull ends only with its inbox, and the client drops what arrives once it has unsubscribed. So the server is told
    /// to end the subscription after more messages than can come, and we send it that many. Both sides count alike.
    pub(super) async fn cancel(&mut self) -> Result<Vec<Arrival>> {
        let mut arrivals = Vec::new();
        if self.asked == 0 && !self.is_upset {
            return Ok(arrivals);
        }
        let fillers = self.asked as u64 + NOTICES;
        self.subscriber.unsubscribe_after(self.seen + fillers).await.map_err(|_| closed())?;
        for _ in 0..fillers {
            self.client.publish(self.inbox.clone(), None, Bytes::new()).await?;
        }
        while let Ok(Some(message)) = timeout(self.client.settings.operation_timeout, self.subscriber.next()).await {
            arrivals.extend(self.read(message)?);
        }
        let inbox = self.client.new_inbox();
        self.subscriber = self.client.subscribe(inbox.clone()).await?;
        (self.inbox, self.seen, self.asked, self.is_upset) = (inbox.into(), 0, 0, false);
        Ok(arrivals)
    }
}
