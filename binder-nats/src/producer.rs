//! Sends to a stream, with many messages in flight.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, StatusCode, Subject};
use binder_core::spi::{Outgoing, Producer, Receipt, async_trait, wire};
use binder_core::{Error, ErrorKind, Result};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use crate::client::api::{Confirmation, StreamConfig};
use crate::client::{Client, closed};
use crate::format;
use crate::mover::{self, Mover};
use crate::names::{self, Destination, WaitStream};

/// How often a busy producer makes sure that its stream still has a consumer, and looks for overdue confirmations.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

/// What an id's header takes, beside the id.
const ID_LINE: usize = "Nats-Msg-Id: \r\n".len();

/// With a send's serial number, it makes the id by which the server drops a re-send.
static PROCESS: LazyLock<String> = LazyLock::new(|| format!("{}{}", format::OWN_ID, names::unique()));

pub(crate) type Batch = Vec<(Outgoing, Receipt)>;

/// A producer whose work is done by a task on the connection's thread.
pub(crate) struct NatsProducer {
    batches: mpsc::UnboundedSender<Batch>,
    task: Option<AbortOnDropHandle<Result<()>>>,
    _mover: Option<Arc<Mover>>,
}

impl NatsProducer {
    pub(crate) fn start(client: &Arc<Client>, route: Route, mover: Option<Arc<Mover>>) -> Self {
        Self { _mover: mover, ..Self::with_task(client, |client, batches| Sender::new(client, route).run(batches)) }
    }

    pub(crate) fn with_task<F>(
        client: &Arc<Client>,
        task: impl FnOnce(Arc<Client>, mpsc::UnboundedReceiver<Batch>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (batches, receiver) = mpsc::unbounded_channel();
        let (task, own) = (task(Arc::clone(client), receiver), Arc::clone(client));
        let task = client.spawn(async move { own.while_connected(task).await });
        Self { batches, task: Some(AbortOnDropHandle::new(task)), _mover: None }
    }
}

#[async_trait]
impl Producer for NatsProducer {
    fn send(&mut self, batch: Batch) {
        // If the task has ended, the dropped receipts say so.
        let _ = self.batches.send(batch);
    }

    async fn failed(&mut self) -> Error {
        let Some(task) = &mut self.task else { return closed() };
        let ended = task.await;
        self.task = None;
        ended.ok().and_then(Result::err).unwrap_or_else(closed)
    }
}

/// Where a producer's messages go.
pub(crate) struct Route {
    destination: Destination,
    /// Absent where the destination has a wildcard, and each replay goes to the subject that it came on.
    subject: Option<Subject>,
    /// The stream, if it drops a message for which it has no consumer.
    needs_consumer: Option<String>,
    /// The stream's, when the producer was opened.
    size_limit: usize,
    /// Where those go that are not due yet.
    pub(crate) waiting: Option<WaitStream>,
    pub(crate) is_for_dead_letters: bool,
}

impl Route {
    pub(crate) fn to(destination: Destination, stream: StreamConfig) -> Self {
        Self {
            subject: (!names::has_wildcard(&destination.subject)).then(|| destination.subject.as_str().into()),
            destination,
            size_limit: stream.size_limit(),
            needs_consumer: (stream.retention == "interest").then_some(stream.name),
            waiting: None,
            is_for_dead_letters: false,
        }
    }

    pub(crate) fn to_retries(stream: WaitStream) -> Self {
        let due = Destination { subject: stream.due(), stream: stream.name.clone() };
        Self { waiting: Some(stream), ..Self::to(due, StreamConfig::default()) }
    }

    fn address(&self, outgoing: &Outgoing, reply: Subject, max_payload: usize) -> Result<OutboundMessage> {
        let (message, id) = (outgoing.message(), format!("{}-{:x}", *PROCESS, outgoing.serial()));
        let mut headers = format::encode(outgoing);
        let size = |headers: &HeaderMap| format::size(headers) + message.payload().len();
        let subject = match self.waiting.as_ref().and_then(|waiting| Some((waiting, outgoing.due()?))) {
            Some((waiting, due)) => {
                // The destination sees it only when it is due, which is too late to tell the sender.
                if size(&headers) + ID_LINE + mover::LONGEST_ID > self.size_limit {
                    let problem =
                        format!("with its headers it is over the stream's `max_msg_size` of {} bytes", self.size_limit);
                    return Err(Error::new(ErrorKind::InvalidMessage, problem));
                }
                headers.insert("Nats-Schedule", format!("@at {}", humantime::format_rfc3339_nanos(due)));
                headers.insert("Nats-Schedule-Target", waiting.due());
                waiting.waiting(&id).into()
            }
            None => self.subject.clone().map_or_else(|| self.first_subject(outgoing), Ok)?,
        };
        let is_bare = self.is_for_dead_letters && message.headers().get(wire::ERROR).is_none();
        let limit = max_payload.min(self.size_limit);
        if !is_bare {
            format::add_source(&mut headers, outgoing);
        } else if size(&headers) > limit {
            headers = format::encode_without_their_id(outgoing);
        }
        // A copy of another client's largest message has no room for an id, and is better stored twice than never.
        if outgoing.position().is_none() || size(&headers) + ID_LINE + id.len() <= limit {
            headers.insert(NATS_MESSAGE_ID, id);
        }
        Ok(OutboundMessage { subject, reply: Some(reply), payload: message.payload().clone(), headers: Some(headers) })
    }

    fn first_subject(&self, outgoing: &Outgoing) -> Result<Subject> {
        // It comes from a header, which anyone may have written.
        let subject = outgoing
            .position()
            .and_then(|position| position.route.as_deref())
            .filter(|subject| names::is_literal(subject) && self.destination.covers(subject));
        let unknown = || format!("it does not say which subject of {:?} it came on", self.destination.subject);
        subject.map(Subject::from).ok_or_else(|| Error::new(ErrorKind::InvalidMessage, unknown()))
    }

    fn has(&self, subject: &str) -> bool {
        self.destination.covers(subject) || self.waiting.as_ref().is_some_and(|it| subject.starts_with(&it.waiting("")))
    }
}

struct Sender {
    client: Arc<Client>,
    route: Route,
    inbox: String,
    in_flight: InFlight,
    /// When the stream was last seen to have a consumer.
    had_consumer: Option<Instant>,
}

impl Sender {
    fn new(client: Arc<Client>, route: Route) -> Self {
        Self { inbox: client.new_inbox(), client, route, in_flight: InFlight::new(), had_consumer: None }
    }

    async fn run(mut self, mut batches: mpsc::UnboundedReceiver<Batch>) -> Result<()> {
        let mut answers = self.client.subscribe(format!("{}.*", self.inbox)).await?;
        let (mut denials, mut reviews) = (self.client.denials(), interval(REVIEW_EVERY));
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                answer = answers.next() => {
                    self.conclude(&answer.ok_or_else(closed)?)?;
                    while let Some(Some(answer)) = answers.next().now_or_never() {
                        self.conclude(&answer)?;
                    }
                }
                batch = batches.recv() => self.send(batch.ok_or_else(closed)?).await?,
                _ = reviews.tick(), if !self.in_flight.sends.is_empty() => {
                    self.in_flight.expire(self.client.settings.operation_timeout);
                }
                denial = denials.of(|subject| self.route.has(subject)) => self.in_flight.refuse_all(&denial),
            }
        }
    }

    async fn send(&mut self, batch: Batch) -> Result<()> {
        if !self.is_routable().await? {
            let problem =
                format!("{:?} has no group, so its stream would drop the message", self.route.destination.subject);
            let error = Error::new(ErrorKind::Unroutable, problem);
            batch.into_iter().for_each(|(_, receipt)| receipt.complete(Err(error.clone())));
            return Ok(());
        }
        let (now, max_payload) = (Instant::now(), self.client.max_payload());
        for (outgoing, receipt) in batch {
            let reply = format!("{}.{}", self.inbox, self.in_flight.next_number()).into();
            let sent = match self.route.address(&outgoing, reply, max_payload) {
                Ok(message) => self.client.send(message).await,
                Err(error) => Err(error),
            };
            match sent {
                Ok(()) => self.in_flight.push(receipt, now),
                Err(error) => receipt.complete(Err(error)),
            }
        }
        Ok(())
    }

    /// A stream confirms a message that it drops for want of a consumer, so we have to ask.
    async fn is_routable(&mut self) -> Result<bool> {
        let is_fresh = self.had_consumer.is_some_and(|seen| seen.elapsed() < REVIEW_EVERY);
        let Some(stream) = self.route.needs_consumer.as_ref().filter(|_| !is_fresh) else { return Ok(true) };
        let info = self.client.stream_info(stream).await?.ok_or_else(|| self.no_stream())?;
        self.had_consumer = (info.state.consumer_count > 0).then(Instant::now);
        Ok(self.had_consumer.is_some())
    }

    fn conclude(&mut self, answer: &async_nats::Message) -> Result<()> {
        if answer.status == Some(StatusCode::NO_RESPONDERS) {
            return Err(self.no_stream());
        }
        let number = answer.subject.rsplit('.').next().and_then(|number| number.parse().ok());
        if let (Some(number), Ok(confirmation)) = (number, serde_json::from_slice::<Confirmation>(&answer.payload)) {
            let outcome = confirmation.error.map_or(Ok(()), |refusal| Err(refusal.of("store the message")));
            self.in_flight.complete(number, outcome);
        }
        Ok(())
    }

    fn no_stream(&self) -> Error {
        let subject = &self.route.destination.subject;
        Error::new(ErrorKind::Connection, format!("the stream of {subject:?} is gone, or has no leader"))
    }
}

/// The sends from the oldest that has no answer on, numbered in their order.
struct InFlight {
    sends: VecDeque<Option<(Receipt, Instant)>>,
    first: u64,
    /// What `first` was when it was last seen to have moved, and when that was.
    progress: (u64, Instant),
}

impl InFlight {
    fn new() -> Self {
        Self { sends: VecDeque::new(), first: 0, progress: (0, Instant::now()) }
    }

    fn next_number(&self) -> u64 {
        self.first + self.sends.len() as u64
    }

    fn push(&mut self, receipt: Receipt, now: Instant) {
        self.sends.push_back(Some((receipt, now)));
    }

    fn complete(&mut self, number: u64, outcome: Result<()>) {
        let index = number.checked_sub(self.first).and_then(|index| usize::try_from(index).ok());
        if let Some((receipt, _)) = index.and_then(|index| self.sends.get_mut(index)?.take()) {
            receipt.complete(outcome);
        }
        while self.sends.pop_front_if(|send| send.is_none()).is_some() {
            self.first += 1;
        }
    }

    /// A leader that dies or steps down answers nothing. One that is only slow is left to catch up.
    fn expire(&mut self, timeout: Duration) {
        if self.progress.0 != self.first {
            self.progress = (self.first, Instant::now());
        }
        let is_overdue =
            |send: &Option<(Receipt, Instant)>| send.as_ref().is_some_and(|(_, sent)| sent.elapsed() >= timeout);
        while self.progress.1.elapsed() >= timeout && self.sends.front().is_some_and(is_overdue) {
            let error = Error::new(ErrorKind::Connection, "the stream did not confirm it within `operation-timeout`");
            self.complete(self.first, Err(error));
        }
    }

    fn refuse_all(&mut self, error: &Error) {
        while !self.sends.is_empty() {
            self.complete(self.first, Err(error.clone()));
        }
    }
}
