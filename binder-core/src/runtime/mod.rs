//! Everything that is decided once for all brokers.

mod backoff;
pub(crate) mod consume;
mod keyed_queue;
pub(crate) mod link;
mod metrics;
pub(crate) mod send;
pub(crate) mod status;
mod trace;
