//! A binder's connections, and the channels on them.
//!
//! Publishing has connections of its own: the broker stops reading from one that publishes during a memory or disk
//! alarm, and it is the consumers' acknowledgements that end the alarm.

mod dial;
mod mend;
mod settings;
mod socket;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use binder_core::spi::{Connection, IoThread};
use binder_core::{Error, ErrorKind, Result};
use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::Event;
use lapin::protocol::constants::REPLY_SUCCESS;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::settings::Settings;
use crate::errors::translate;

/// How many bindings declare at once. Each holds a channel meanwhile.
const DECLARING: usize = 8;

/// All the connections of one binder. Dropping the last handle ends the thread, and with it every socket.
pub(crate) struct Connections {
    pub(crate) settings: Arc<Settings>,
    pub(crate) thread: IoThread,
    pub(crate) declaring: Semaphore,
    consuming: Pool,
    publishing: Pool,
    /// The address that answered last, which the next connection tries first.
    address: AtomicUsize,
}

struct Pool {
    role: &'static str,
    links: Mutex<Vec<Arc<Link>>>,
    growing: tokio::sync::Mutex<()>,
}

/// One AMQP connection.
pub(crate) struct Link {
    connection: lapin::Connection,
    state: watch::Receiver<Connection>,
}

/// An AMQP channel, which keeps its connection alive. Dropping it closes it, and the broker takes back its deliveries.
pub(crate) struct Channel {
    channel: lapin::Channel,
    pub(crate) link: Arc<Link>,
    _connections: Arc<Connections>,
}

impl Connections {
    /// Makes the first connection, whose fate is the binder's.
    pub(crate) async fn open(settings: Settings) -> Result<(Arc<Self>, Arc<Link>)> {
        let pool = |role| Pool { role, links: Mutex::default(), growing: tokio::sync::Mutex::default() };
        let connections = Arc::new(Self {
            settings: Arc::new(settings),
            thread: IoThread::start("rabbit-io")?,
            declaring: Semaphore::new(DECLARING),
            consuming: pool("consuming"),
            publishing: pool("publishing"),
            address: AtomicUsize::new(0),
        });
        let first = connections.grow(&connections.consuming).await?;
        Ok((connections, first))
    }

    /// A channel that an alarm never blocks, as long as nothing is published on it.
    pub(crate) async fn consuming_channel(self: &Arc<Self>) -> Result<Channel> {
        self.channel(&self.consuming).await
    }

    /// A channel with publisher confirms.
    pub(crate) async fn publishing_channel(self: &Arc<Self>) -> Result<Channel> {
        let channel = self.channel(&self.publishing).await?;
        channel.confirm_select(Default::default()).await.map_err(|error| channel.failure(error))?;
        Ok(channel)
    }

    /// Why the broker takes no messages, if it has said so.
    pub(crate) fn blocked(&self) -> Option<String> {
        self.publishing.links.lock().iter().find_map(|link| link.blocked())
    }

    pub(crate) async fn close(&self) {
        let links = [&self.consuming, &self.publishing].map(|pool| std::mem::take(&mut *pool.links.lock()));
        // A blocked connection would never get its goodbye out.
        let open = links.iter().flatten().filter(|link| link.blocked().is_none());
        join_all(open.map(|link| link.connection.close(REPLY_SUCCESS, "closing".into()))).await;
    }

    async fn channel(self: &Arc<Self>, pool: &Pool) -> Result<Channel> {
        let mut full: Vec<Arc<Link>> = Vec::new();
        loop {
            let link = {
                let _one_dials_at_a_time = pool.growing.lock().await;
                match pool.other_than(&full) {
                    Some(link) => link,
                    None => self.grow(pool).await?,
                }
            };
            match link.channel().await? {
                Some(channel) => return Ok(Channel { channel, link, _connections: self.clone() }),
                // Nobody has a channel on it, so it is full of the numbers that lapin skips.
                None if Arc::strong_count(&link) == 2 => pool.links.lock().retain(|other| !Arc::ptr_eq(other, &link)),
                None => full.push(link),
            }
        }
    }

    async fn grow(&self, pool: &Pool) -> Result<Arc<Link>> {
        let (settings, first, role) = (self.settings.clone(), self.address.load(Ordering::Relaxed), pool.role);
        let dialled = self.thread.handle().spawn(async move {
            let (connection, address) = dial::any(&settings, first, role).await?;
            Ok::<_, Error>((Link::watch(connection), address))
        });
        let stopped = |cause| Error::new(ErrorKind::Connection, "cannot connect to RabbitMQ").with_source(cause);
        let (link, address) = dialled.await.map_err(stopped)??;
        self.address.store(address, Ordering::Relaxed);
        pool.links.lock().push(link.clone());
        Ok(link)
    }
}

impl Pool {
    fn other_than(&self, tried: &[Arc<Link>]) -> Option<Arc<Link>> {
        let mut links = self.links.lock();
        links.retain(|link| link.connection.status().connected());
        links.iter().find(|link| !tried.iter().any(|other| Arc::ptr_eq(other, link))).cloned()
    }
}

impl Link {
    fn watch(connection: lapin::Connection) -> Arc<Self> {
        let (report, state) = watch::channel(Connection::Up);
        let (mut events, status) = (connection.events_listener(), connection.status().clone());
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                let state = match event {
                    Event::ConnectionBlocked(reason) => Connection::Blocked(reason),
                    Event::ConnectionUnblocked => Connection::Up,
                    // The errors of single channels come this way too.
                    Event::Error(error) if !status.connected() => {
                        report.send_replace(Connection::Lost(translate(LOST, error).with_retryable(true)));
                        return;
                    }
                    _ => continue,
                };
                report.send_replace(state);
            }
        });
        Arc::new(Self { connection, state })
    }

    /// `None` when the connection has all the channels that it can take.
    async fn channel(&self) -> Result<Option<lapin::Channel>> {
        loop {
            match self.connection.create_channel().await {
                Ok(channel) => return Ok(Some(channel)),
                Err(error) if matches!(error.kind(), lapin::ErrorKind::ChannelsLimitReached) => return Ok(None),
                // lapin fails a channel with the error of an earlier one that had its number, and then skips the number.
                Err(error) if error.is_amqp_soft_error() && self.connection.status().connected() => {}
                Err(error) => return Err(self.loss().unwrap_or_else(|| translate("cannot open a channel", error))),
            }
        }
    }

    pub(crate) fn frame_max(&self) -> usize {
        self.connection.configuration().frame_max() as usize
    }

    pub(crate) fn blocked(&self) -> Option<String> {
        match &*self.state.borrow() {
            Connection::Blocked(reason) => Some(reason.clone()),
            _ => None,
        }
    }

    /// Why the connection is gone, if it is.
    pub(crate) fn loss(&self) -> Option<Error> {
        match &*self.state.borrow() {
            Connection::Lost(error) => Some(error.clone()),
            _ => (!self.connection.status().connected()).then(|| Error::new(ErrorKind::Connection, LOST)),
        }
    }

    /// Changes when the connection is blocked, unblocked or lost, and closes once it is lost.
    pub(crate) fn changes(&self) -> watch::Receiver<Connection> {
        self.state.clone()
    }

    pub(crate) async fn lost(&self) -> Error {
        let mut changes = self.changes();
        while changes.changed().await.is_ok() {}
        self.loss().unwrap_or_else(|| Error::new(ErrorKind::Connection, LOST))
    }
}

const LOST: &str = "the connection to RabbitMQ was lost";

impl Channel {
    /// What an error on this channel means.
    pub(crate) fn failure(&self, error: lapin::Error) -> Error {
        match self.link.loss() {
            Some(_) => translate(LOST, error).with_retryable(true),
            None => translate("RabbitMQ closed the channel", error),
        }
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.channel.close(REPLY_SUCCESS, "closing".into()).await.map_err(|error| self.failure(error))
    }
}

impl Deref for Channel {
    type Target = lapin::Channel;

    fn deref(&self) -> &lapin::Channel {
        &self.channel
    }
}
