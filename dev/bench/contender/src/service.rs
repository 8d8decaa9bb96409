use serde::{Deserialize, Serialize};

use crate::Broker;

/// What `with-multibinder service` is to be, in the scenarios that have no other contender. It ends with its stdin.
#[derive(Serialize, Deserialize)]
pub struct Service {
    pub broker: Broker,
    pub address: String,
    /// Of the destination, and of the group.
    pub name: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Prints `null` when it is ready, and then a [`JobDone`] for each job.
    Server { layout: Layout, first: bool },
    /// Prints `null` when it is ready, and then sends as many jobs as each line of stdin says.
    Sender,
    /// Prints its [`Footprint`] when it is ready.
    Idle { bindings: usize },
}

/// How a server's two workers face the broker.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// Two bindings of `concurrency: 1`, which is what Spring makes of `concurrency: 2`.
    ConsumerPerWorker,
    /// One binding of `concurrency: 2`.
    ConsumerPerServer,
    /// The same, with `consumer-priority` 10 on the first server and 5 on the second.
    PriorityPerServer,
    Spread,
}

impl Layout {
    pub const ALL: [Self; 4] =
        [Self::ConsumerPerWorker, Self::ConsumerPerServer, Self::PriorityPerServer, Self::Spread];

    pub fn consumers_per_server(self) -> usize {
        if matches!(self, Self::ConsumerPerWorker | Self::Spread) { 2 } else { 1 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct JobDone {
    pub seconds_since_sent: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Footprint {
    pub resident_kib: u64,
    pub threads: u64,
    pub connections: u64,
}
