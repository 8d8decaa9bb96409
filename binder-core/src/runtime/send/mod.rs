//! Sending: a [`Sender`] or a worker posts to an [`Outlet`], whose dispatcher drives the binder's producer.

mod addressing;
mod dispatcher;
mod outbox;
mod outlet;
mod pressure;
mod sender;
mod target;
#[cfg(test)]
mod tests;
mod waiter;

pub(crate) use outlet::Outlet;
pub use sender::{Confirmation, Sender};
pub(crate) use target::Target;
pub(crate) use waiter::{Answer, Waiter};
