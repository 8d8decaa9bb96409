//! Which member of an exclusive consumer is active: the one whose id is the last message on a subject.
//!
//! A standby replaces that, by compare and set, once the holder is off the roll. The server's own `pinned_client` policy
//! will not do: it forgets its client with each change of leader, and reorders redeliveries while a standby waits.

use std::sync::Arc;
use std::time::Duration;

use async_nats::HeaderMap;
use binder_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::roll;
use crate::client::api::code;
use crate::client::{Answer, Client, closed};
use crate::names::{self, ConsumerName, OWN_PREFIX};
use crate::provision;

const STREAM: &str = "multibinder+locks";
const ASK_HOLDER_EVERY: Duration = Duration::from_millis(250);
const VERIFY_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Lock {
    claim: Claim,
    changes: mpsc::Receiver<Result<()>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Claim {
    client: Arc<Client>,
    subject: String,
    id: String,
}

impl Lock {
    /// Starts to contend for the lock, as the member with this id.
    pub(super) async fn contend(client: &Arc<Client>, name: &ConsumerName, id: &str) -> Result<Self> {
        let config = json!({ "subjects": [format!("{OWN_PREFIX}lock.>")], "max_msgs_per_subject": 1 });
        provision::own_stream(client, STREAM, config).await?;
        let claim =
            Claim { client: Arc::clone(client), subject: format!("{OWN_PREFIX}lock.{name}"), id: id.to_owned() };
        let (report, changes) = mpsc::channel(2);
        let contender = claim.clone();
        let task = client.spawn(async move {
            let Err(error) = contender.take_and_keep(&report).await;
            let _ = report.send(Err(error)).await;
        });
        Ok(Self { claim, changes, _task: AbortOnDropHandle::new(task) })
    }

    /// Waits until the lock is ours, and from then on until it is lost, which is an error. It is cancel safe.
    pub(super) async fn changed(&mut self) -> Result<()> {
        self.changes.recv().await.ok_or_else(closed)?
    }

    pub(super) async fn verify(&self) -> Result<()> {
        self.claim.ensure_held(self.claim.holder().await?)
    }
}

impl Claim {
    async fn take_and_keep(&self, report: &mpsc::Sender<Result<()>>) -> Result<std::convert::Infallible> {
        while !self.try_to_take().await? {}
        let _ = report.send(Ok(())).await;
        loop {
            sleep(VERIFY_EVERY).await;
            // While nobody can read it, nobody can take it.
            if let Ok(holder) = self.holder().await {
                self.ensure_held(holder)?;
            }
        }
    }

    async fn try_to_take(&self) -> Result<bool> {
        let (holder, version) = self.holder().await?.unwrap_or_default();
        let address = roll::address(&holder);
        if names::is_literal(&address) {
            self.outlive(&address).await?;
        }
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Last-Subject-Sequence", version.to_string());
        match self.client.store(&self.subject, headers, self.id.clone().into()).await? {
            Ok(()) => Ok(true),
            Err(refusal) if code::WRONG_LAST_SEQUENCE.contains(&refusal.code) => {
                sleep(ASK_HOLDER_EVERY).await;
                Ok(false)
            }
            Err(refusal) => Err(refusal.of("store which member is active")),
        }
    }

    async fn outlive(&self, holder: &str) -> Result<()> {
        let mut heard = Instant::now();
        while heard.elapsed() < roll::SILENCE_LIMIT {
            match self.client.request(holder, None, Bytes::new()).await? {
                Answer::Given(_) => heard = Instant::now(),
                Answer::NobodyListens => break,
                Answer::Overdue => {}
            }
            sleep(ASK_HOLDER_EVERY).await;
        }
        Ok(())
    }

    /// Its id, and the sequence number of the message that names it.
    async fn holder(&self) -> Result<Option<(String, u64)>> {
        let last = self.client.get_message(STREAM, json!({ "last_by_subj": self.subject })).await?;
        Ok(last.map(|last| (String::from_utf8_lossy(&last.data).into_owned(), last.seq)))
    }

    fn ensure_held(&self, holder: Option<(String, u64)>) -> Result<()> {
        let is_held = holder.is_some_and(|(id, _)| id == self.id);
        is_held
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::Connection, "another member has become the active one"))
    }
}
