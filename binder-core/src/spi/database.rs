//! What a binder adds whose broker is the user's own database: an outbox and an inbox.

use std::any::Any;

use async_trait::async_trait;

use super::{Native, Outgoing, ProducerSpec};
use crate::{Error, Result};

/// A transaction of the user's, in which [`Sender::send_in`](crate::Sender::send_in) writes.
///
/// A binder implements it for its client's types. `Outbox` is the type that it gives as [`Binder::outbox`](super::Binder::outbox).
#[async_trait]
#[diagnostic::on_unimplemented(
    message = "a message cannot be sent in `{Self}`",
    note = "pass `&mut` of a database's transaction, and enable the cargo feature of its binder"
)]
pub trait Transaction<Outbox: Any>: Send {
    /// Writes a message to the destination, so that it exists if and only if the transaction commits. One that is
    /// [unroutable](crate::ErrorKind::Unroutable) must leave the transaction usable.
    async fn write(&mut self, outbox: &Outbox, spec: &ProducerSpec, message: &Outgoing) -> Result<()>;
}

/// The ids of the messages that one group has handled on one destination.
#[async_trait]
pub trait Inbox: Send + Sync + 'static {
    /// Begins a transaction that records these ids, which all differ, and says of each whether it is new.
    ///
    /// It waits for any other transaction that has recorded one of them, and must not deadlock with it.
    async fn begin(&self, ids: &[&str]) -> Result<(Box<dyn InboxTransaction>, Vec<bool>)>;

    /// Deletes the ids that are past their retention. It is called about once a minute.
    async fn remove_expired(&self) -> Result<()>;
}

/// An open transaction of an [`Inbox`]. Dropping it rolls it back.
///
/// An error of the kind [`Connection`](crate::ErrorKind::Connection) costs the message no attempt.
#[async_trait]
pub trait InboxTransaction: Send + Sync + 'static {
    /// What a handler gets from [`Incoming::transaction`](crate::Incoming::transaction). With `None`, the default, nothing
    /// but the ids is written in it.
    fn for_handler(&self) -> Option<Native> {
        None
    }

    /// Writes a handler's outputs to a destination of the same binder. It is asked only where `for_handler` is `Some`.
    async fn write(&mut self, _spec: &ProducerSpec, _messages: &[Outgoing]) -> Result<()> {
        Err(Error::config("this binder cannot send in a transaction"))
    }

    /// Commits, without these ids: those of a batch's messages that failed. It must fail if nothing was committed.
    async fn commit(self: Box<Self>, without: &[&str]) -> Result<()>;

    /// Rolls back. An error tells the runtime that the handler may have failed only because the connection was lost.
    async fn roll_back(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
