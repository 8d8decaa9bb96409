//! Reading a queue.

mod binding;
mod dead_letters;
mod in_flight;
mod intake;

pub(crate) use binding::{Attachments, Counting, QueueBinding};
pub(crate) use dead_letters::DeadLetterReader;
pub(crate) use in_flight::{InFlight, Visibility};
