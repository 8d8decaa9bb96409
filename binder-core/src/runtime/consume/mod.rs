//! Consuming. A message is [admitted](admit), [handled](handle), its fate is [decided](decide), and it is
//! [settled](settle). [`worker`] takes each message through those four steps.
//!
//! A [`Listener`] is one handler on one destination. Its [pool](pool) has one [consumer](consumer), or one for each
//! worker under `spread`. A consumer keeps a [session](session) open on the broker, which a [poller](poller) drives.

mod admit;
mod consumer;
mod decide;
mod handle;
mod inbox;
mod listener;
mod merged;
mod poller;
mod pool;
mod replier;
mod retry_header;
mod session;
mod settle;
mod time_slice;
mod watchdog;
mod worker;

pub(crate) use admit::{Breaker, Limits};
pub(crate) use inbox::Inbox;
pub(crate) use listener::{Listener, Parts};
pub(crate) use pool::start;
pub(crate) use replier::Replier;
