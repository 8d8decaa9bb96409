//! One connection, on a thread of its own.
//!
//! It is never made again by `async-nats`, which would send what it had buffered and hide what was lost meanwhile. Its
//! loss fails everything on it, and the runtime connects anew.

pub(crate) mod api;
mod dial;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::client::traits::Publisher;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Message, PublishErrorKind, Request, RequestErrorKind, Subject, Subscriber};
use binder_core::spi::{Connection, ConnectionState, IoThread};
use binder_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::broadcast;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::settings::Settings;

pub(crate) struct Client {
    nats: async_nats::Client,
    pub(crate) settings: Arc<Settings>,
    pub(crate) state: ConnectionState,
    pub(crate) round_trip: Duration,
    denials: broadcast::Sender<String>,
    io: IoThread,
}

/// How a request ended.
pub(crate) enum Answer {
    Given(Box<Message>),
    /// Nothing is subscribed to its subject.
    NobodyListens,
    Overdue,
}

impl Client {
    pub(crate) async fn connect(settings: Settings) -> Result<Arc<Self>> {
        let (settings, io) = (Arc::new(settings), IoThread::start("multibinder-nats")?);
        let (state, denials) = (ConnectionState::default(), broadcast::Sender::new(64));
        let dialled = io.handle().spawn(dial::any(Arc::clone(&settings), state.clone(), denials.clone()));
        let nats = dialled.await.map_err(|_| closed())??;
        let mut client = Self { nats, settings, state, round_trip: Duration::MAX, denials, io };
        // The least of a few, since a busy machine only ever adds to it.
        for _ in 0..3 {
            let start = Instant::now();
            client.ping().await?;
            client.round_trip = client.round_trip.min(start.elapsed());
        }
        Ok(Arc::new(client))
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.io.handle().spawn(task)
    }

    /// Ends the work when the connection is lost. A publish would otherwise wait for ever, once its buffer is full.
    pub(crate) async fn while_connected<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            cause = self.state.lost() => Err(cause),
        }
    }

    pub(crate) fn close(&self) {
        self.state.set(Connection::Lost(closed()));
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.nats.server_info().cluster.is_some()
    }

    /// The most bytes that a message's headers and payload may have together.
    pub(crate) fn max_payload(&self) -> usize {
        self.nats.max_payload()
    }

    pub(crate) fn new_inbox(&self) -> String {
        self.nats.new_inbox()
    }

    /// The subjects that the server refuses to let us publish to from now on.
    pub(crate) fn denials(&self) -> Denials {
        Denials(self.denials.subscribe())
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.nats.subscribe(subject).await.map_err(|_| closed())
    }

    pub(crate) async fn publish(&self, subject: Subject, reply: Option<Subject>, payload: Bytes) -> Result<()> {
        self.send(OutboundMessage { subject, reply, payload, headers: None }).await
    }

    pub(crate) async fn send(&self, message: OutboundMessage) -> Result<()> {
        self.nats.publish_message(message).await.map_err(|error| match error.kind() {
            PublishErrorKind::Send => closed(),
            PublishErrorKind::MaxPayloadExceeded => self.too_large(),
            PublishErrorKind::InvalidSubject => Error::new(ErrorKind::InvalidMessage, "its subject is not valid"),
        })
    }

    pub(crate) async fn request(&self, subject: &str, headers: Option<HeaderMap>, payload: Bytes) -> Result<Answer> {
        let mut request = Request::new().payload(payload);
        request.headers = headers;
        let mut denials = self.denials();
        let answer = tokio::select! {
            biased;
            answer = self.nats.send_request(subject.to_owned(), request) => answer,
            denial = denials.of(|denied| denied == subject) => return Err(denial),
            cause = self.state.lost() => return Err(cause),
        };
        answer.map(|message| Answer::Given(Box::new(message))).or_else(|error| match error.kind() {
            RequestErrorKind::NoResponders => Ok(Answer::NobodyListens),
            RequestErrorKind::TimedOut => Ok(Answer::Overdue),
            RequestErrorKind::MaxPayloadExceeded => Err(self.too_large()),
            _ => Err(closed().with_source(error)),
        })
    }

    /// Waits until the server has read all that was sent before. The client's own `flush` waits only for the socket.
    pub(crate) async fn ping(&self) -> Result<()> {
        // An echo, since "no responders" is not sent while anyone listens to every subject.
        let (inbox, mut denials) = (self.new_inbox(), self.denials());
        let echo = async {
            let mut echoes = self.subscribe(inbox.clone()).await?;
            self.publish(inbox.as_str().into(), None, Bytes::new()).await?;
            let silent = |_| Error::new(ErrorKind::Connection, "the NATS server does not answer");
            timeout(self.settings.operation_timeout, echoes.next()).await.map_err(silent)?.map(drop).ok_or_else(closed)
        };
        tokio::select! {
            biased;
            echoed = self.while_connected(echo) => echoed,
            // That we may not publish there is an answer too.
            _ = denials.of(|denied| denied == inbox) => Ok(()),
        }
    }

    fn too_large(&self) -> Error {
        let problem = format!("with its headers it is over the server's `max_payload` of {} bytes", self.max_payload());
        Error::new(ErrorKind::InvalidMessage, problem)
    }
}

pub(crate) struct Denials(broadcast::Receiver<String>);

impl Denials {
    pub(crate) fn so_far(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.0.try_recv().ok()).collect()
    }

    /// Waits for the denial of a subject that passes the test. It is cancel safe.
    pub(crate) async fn of(&mut self, is_ours: impl Fn(&str) -> bool) -> Error {
        loop {
            match self.0.recv().await {
                Ok(subject) if is_ours(&subject) => {
                    return Error::new(ErrorKind::Authentication, format!("the user may not publish to {subject:?}"));
                }
                Err(broadcast::error::RecvError::Closed) => return closed(),
                _ => {}
            }
        }
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Connection, "the connection to NATS is closed")
}
