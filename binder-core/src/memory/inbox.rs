//! An inbox that keeps its ids in the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::broker::Broker;
use crate::Result;
use crate::spi::{Inbox, InboxTransaction};

/// The ids of one group on one destination.
#[derive(Default)]
pub(super) struct Ids {
    /// When each expires, or `None` while its transaction is open.
    expiries: Mutex<HashMap<String, Option<Instant>>>,
    transaction_ended: Notify,
}

#[derive(Clone)]
pub(super) struct MemoryInbox {
    pub(super) broker: Arc<Broker>,
    pub(super) ids: Arc<Ids>,
    pub(super) retention: Duration,
}

impl MemoryInbox {
    /// Takes all of the ids or none, so that two batches cannot wait for each other.
    fn try_begin(&self, ids: &[&str]) -> Option<(Box<dyn InboxTransaction>, Vec<bool>)> {
        let (now, mut expiries) = (self.broker.now(), self.ids.expiries.lock());
        let is_new = |id: &&str| expiries.get(*id).map_or(Some(true), |expiry| Some((*expiry)? <= now));
        let are_new: Vec<bool> = ids.iter().map(is_new).collect::<Option<_>>()?;
        let taken: Vec<_> =
            ids.iter().zip(&are_new).filter(|(_, is_new)| **is_new).map(|(id, _)| (*id).to_owned()).collect();
        expiries.extend(taken.iter().map(|id| (id.clone(), None)));
        Some((Box::new(Open { inbox: self.clone(), ids: taken }), are_new))
    }
}

#[async_trait]
impl Inbox for MemoryInbox {
    async fn begin(&self, ids: &[&str]) -> Result<(Box<dyn InboxTransaction>, Vec<bool>)> {
        loop {
            let ended = self.ids.transaction_ended.notified();
            match self.try_begin(ids) {
                Some(begun) => return Ok(begun),
                None => ended.await,
            }
        }
    }

    async fn remove_expired(&self) -> Result<()> {
        let now = self.broker.now();
        self.ids.expiries.lock().retain(|_, expiry| expiry.is_none_or(|expiry| expiry > now));
        Ok(())
    }
}

struct Open {
    inbox: MemoryInbox,
    /// Those that are not committed.
    ids: Vec<String>,
}

#[async_trait]
impl InboxTransaction for Open {
    async fn commit(mut self: Box<Self>, without: &[&str]) -> Result<()> {
        let expiry = self.inbox.broker.now() + self.inbox.retention;
        let committed = self.ids.extract_if(.., |id| !without.contains(&id.as_str()));
        self.inbox.ids.expiries.lock().extend(committed.map(|id| (id, Some(expiry))));
        Ok(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let mut expiries = self.inbox.ids.expiries.lock();
        for id in &self.ids {
            expiries.remove(id);
        }
        self.inbox.ids.transaction_ended.notify_waiters();
    }
}
