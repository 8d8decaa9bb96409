//! Receiving from a pull consumer.
//!
//! A [`Member`] is the handle of a task on the connection's thread, which pulls within the window, keeps what it holds
//! alive, and settles.
//!
//! JetStream does not know who a consumer's clients are. What one of them loses waits out `ack_wait` while later
//! messages go on, which would break key order. So members know each other from a [`roll`], and one that has the
//! consumer to itself has what was lost delivered again, in order, before it takes anything new.

mod acks;
mod binding;
mod driver;
mod lock;
mod pulls;
mod returns;
pub(crate) mod roll;

use std::sync::Arc;
use std::time::Duration;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, KeyOrder, Settlement, Slot, Warnings};
pub(crate) use binding::NatsBinding;
use driver::{Command, Driver};
pub(crate) use pulls::Arrival;
use tokio::sync::{mpsc, oneshot};

use crate::client::api::ConsumerInfo;
use crate::client::{Client, closed};
use crate::names::ConsumerName;
use crate::priority;

/// How a consumer's members share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Shared,
    /// One is active, and the others stand by.
    Exclusive,
    /// It has one member, and ends with that.
    Private,
}

pub(crate) struct Terms {
    pub(crate) sharing: Sharing,
    pub(crate) keeps_order: bool,
    pub(crate) window: usize,
    pub(crate) priority: usize,
    pub(crate) max_deliveries: Option<u32>,
    pub(crate) warnings: Warnings,
}

impl Terms {
    pub(crate) fn of(spec: &ConsumerSpec, slot: Slot) -> Self {
        let sharing = match (&spec.group, spec.key_order) {
            (None, _) => Sharing::Private,
            (_, KeyOrder::Group) => Sharing::Exclusive,
            _ => Sharing::Shared,
        };
        Self {
            sharing,
            keeps_order: spec.key_order != KeyOrder::None,
            window: slot.window,
            priority: priority::level(spec, slot.rank),
            max_deliveries: spec.max_deliveries,
            warnings: spec.warnings.clone(),
        }
    }
}

/// One client of a consumer. Dropping it gives back what it holds.
pub(crate) struct Member {
    commands: mpsc::UnboundedSender<Command>,
    arrivals: mpsc::UnboundedReceiver<Result<Vec<Arrival>>>,
    /// Absent where no other member could take what this one gives back.
    peers: Option<roll::Peers>,
    round_trip: Duration,
}

impl Member {
    pub(crate) async fn join(
        client: &Arc<Client>,
        name: ConsumerName,
        info: &ConsumerInfo,
        terms: Terms,
    ) -> Result<Self> {
        let ((commands, inbox), (outbox, arrivals)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let mut driver = client.while_connected(Driver::new(client, name, info, terms, outbox)).await?;
        let peers = driver.peers();
        client.while_connected(driver.start()).await?;
        client.spawn(driver.run(inbox));
        Ok(Self { commands, arrivals, peers, round_trip: client.round_trip })
    }

    /// Waits for messages. It is cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Vec<Arrival>> {
        self.arrivals.recv().await.ok_or_else(closed)?
    }

    /// Adds the messages that are at hand.
    fn take_arrived(&mut self, into: &mut Vec<Arrival>) -> Result<()> {
        while let Ok(arrivals) = self.arrivals.try_recv() {
            into.append(&mut arrivals?);
        }
        Ok(())
    }

    pub(crate) fn settle(&self, settlements: Vec<(u64, Settlement)>) {
        self.tell(Command::Settle(settlements));
    }

    /// Lets go of a message, which comes again after the pause.
    pub(crate) fn postpone(&self, sequence: u64, pause: Duration) {
        self.tell(Command::Postpone(sequence, pause));
    }

    /// If the task has ended, [`next`](Self::next) says why.
    fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    async fn ask<T>(&mut self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(command(answer));
        match answered.await {
            Ok(answer) => Ok(answer),
            Err(_) => loop {
                self.next().await?;
            },
        }
    }
}
