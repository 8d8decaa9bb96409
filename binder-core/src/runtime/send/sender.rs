use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout};
use tracing::Span;

use super::Outlet;
use super::waiter::{Answer, Tally};
use crate::spi::Outgoing;
use crate::{Error, ErrorKind, IntoMessage, Result};

/// How many messages `send_all` encodes before it hands them over.
const CHUNK: usize = 256;

/// Sends to one producer binding. Clones share its connection and its `max-in-flight`.
///
/// A send that returned `Ok` is held by the broker, for every group that existed then. One that timed out, or whose
/// future was dropped, may still arrive. Messages of one key arrive in the order in which they were sent.
#[derive(Clone)]
pub struct Sender(Arc<Shared>);

struct Shared {
    binding: String,
    send_timeout: Duration,
    outlet: SetOnce<Arc<Outlet>>,
}

impl Sender {
    /// A sender whose sends wait until it is [connected](Self::connect).
    pub(crate) fn new(binding: &str, send_timeout: Duration) -> Self {
        Self(Arc::new(Shared { binding: binding.to_owned(), send_timeout, outlet: SetOnce::new() }))
    }

    pub(crate) fn of(outlet: Arc<Outlet>) -> Self {
        let sender = Self::new(&outlet.status.binding, outlet.send_timeout);
        sender.connect(outlet);
        sender
    }

    pub(crate) fn connect(&self, outlet: Arc<Outlet>) {
        let _ = self.0.outlet.set(outlet);
    }

    /// The name of its binding.
    pub fn binding(&self) -> &str {
        &self.0.binding
    }

    /// Sends a message, and waits for the broker to confirm it, for at most `send-timeout`.
    pub async fn send(&self, message: impl IntoMessage) -> Result<()> {
        self.enqueue(message).await?.await
    }

    /// Starts a send as soon as `max-in-flight` leaves room, and gives its confirmation to await later. Calling it in a
    /// loop keeps many sends in flight, in order.
    pub async fn enqueue(&self, message: impl IntoMessage) -> Result<Confirmation> {
        let outlet = self.outlet().await?;
        let span = outlet.span();
        let outgoing = outlet.prepare(message.into_message().map_err(|error| outlet.fail(error))?, &span, None)?;
        let mut confirmation = outlet.enqueue(outgoing, Some(outlet.send_timeout)).await?;
        confirmation.span = span;
        Ok(confirmation)
    }

    /// Sends many messages in order, with many in flight, and gives a result for each. This is the fastest way to send.
    ///
    /// `send-timeout` counts for each message from when its turn comes. If one finds no room within it, the rest fail
    /// with it.
    pub async fn send_all<M: IntoMessage>(&self, messages: impl IntoIterator<Item = M>) -> Vec<Result<()>> {
        let mut messages = messages.into_iter().fuse();
        let outlet = match self.outlet().await {
            Ok(outlet) => outlet,
            Err(error) => return messages.map(|_| Err(error.clone())).collect(),
        };
        let (span, tally) = (outlet.span(), Arc::new(Tally::default()));
        let (mut count, mut chunk) = (0, Vec::new());
        loop {
            let before = count;
            for message in messages.by_ref().take(CHUNK) {
                let answer = Answer::new(tally.clone(), count);
                count += 1;
                let message = message.into_message().map_err(|error| outlet.fail(error));
                match message.and_then(|message| outlet.prepare(message, &span, None)) {
                    Ok(outgoing) => chunk.push((outgoing, answer)),
                    Err(error) => answer.give(Err(error)),
                }
            }
            if count == before {
                break;
            }
            if let Err(error) = outlet.enqueue_all(&mut chunk, Some(outlet.send_timeout)).await {
                chunk.drain(..).for_each(|(_, answer)| answer.give(Err(error.clone())));
                for _ in messages.by_ref() {
                    Answer::new(tally.clone(), count).give(Err(error.clone()));
                    count += 1;
                }
            }
        }
        let mut results = vec![Ok(()); count];
        for (index, error) in poll_fn(|context| tally.poll(count, context)).await {
            results[index] = Err(error);
        }
        results
    }

    async fn outlet(&self) -> Result<&Arc<Outlet>> {
        match self.0.outlet.get() {
            Some(outlet) => Ok(outlet),
            None => Box::pin(timeout(self.0.send_timeout, self.0.outlet.wait())).await.map_err(|_| {
                Error::new(ErrorKind::Stopped, "the service has not been started").during("send", self.binding())
            }),
        }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.binding()).finish()
    }
}

impl Outlet {
    /// Starts one send. Without a time limit it waits as long as it takes.
    pub(crate) async fn enqueue(&self, outgoing: Outgoing, limit: Option<Duration>) -> Result<Confirmation> {
        let since = Instant::now();
        let (deadline, tally) = (limit.map(|limit| since + limit), Arc::new(Tally::default()));
        self.reserve(1, deadline).await?;
        self.post([(outgoing, Answer::new(tally.clone(), 0))], since, deadline);
        Ok(Confirmation { tally, span: Span::none() })
    }

    /// Starts these sends in order, as room comes. On failure, those not started are left.
    pub(crate) async fn enqueue_all(&self, sends: &mut Vec<(Outgoing, Answer)>, limit: Option<Duration>) -> Result<()> {
        while !sends.is_empty() {
            let since = Instant::now();
            let deadline = limit.map(|limit| since + limit);
            let room = self.reserve(sends.len(), deadline).await?;
            self.post(sends.drain(..room), since, deadline);
        }
        Ok(())
    }
}

/// A send in flight, from [`Sender::enqueue`]. Await it to learn whether the broker holds the message.
#[must_use = "a send can still fail, and only its confirmation says so"]
pub struct Confirmation {
    tally: Arc<Tally>,
    /// Lasts as long as the send.
    span: Span,
}

impl Future for Confirmation {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.tally.poll(1, context).map(|mut failures| failures.pop().map_or(Ok(()), |(_, error)| Err(error)))
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirmation").finish_non_exhaustive()
    }
}
