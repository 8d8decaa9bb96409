//! Who a consumer's members are. They tell each other over plain NATS, so the roll stores nothing.
//!
//! A message on the roll's subject is a sign and a member's id. Each member answers one that has a reply subject.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::{StatusCode, Subject, Subscriber};
use binder_core::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::select;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Sharing;
use crate::client::{Answer, Client};
use crate::names::{self, ConsumerName, OWN_PREFIX};

const SHARES: char = '+';
const TAKES_TURNS: char = '=';
const LEAVES: char = '-';

const ANNOUNCE_EVERY: Duration = Duration::from_secs(5);
/// A member that has been silent for this long counts as gone.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How long answers may take, beside the round trip.
const ANSWER_TIME: Duration = Duration::from_millis(250);

/// How the ids of this process's members begin, and those of them that are on a roll.
static PROCESS: LazyLock<String> = LazyLock::new(names::unique);
static PRESENT: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

/// A member's id, which counts as present until this is dropped.
struct Presence(String);

impl Presence {
    fn new() -> Self {
        let id = format!("{}{}", *PROCESS, names::unique());
        PRESENT.lock().insert(id.clone());
        Self(id)
    }

    /// A server that was frozen passes on what it was sent long before, such as the notices of our own last connection.
    fn has_ended(id: &str) -> bool {
        id.starts_with(&*PROCESS) && !PRESENT.lock().contains(id)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        PRESENT.lock().remove(&self.0);
    }
}

/// The other members: whether each takes turns, and when it was last heard.
#[derive(Clone, Default)]
pub(super) struct Peers(Arc<Mutex<HashMap<String, (bool, Instant)>>>);

impl Peers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn note(&self, notice: &[u8], own_id: &str) {
        let mut characters = str::from_utf8(notice).unwrap_or_default().chars();
        let (sign, id) = (characters.next(), characters.as_str());
        match sign {
            Some(LEAVES) => drop(self.0.lock().remove(id)),
            Some(sign @ (SHARES | TAKES_TURNS)) if id != own_id && !Presence::has_ended(id) => {
                self.0.lock().insert(id.to_owned(), (sign == TAKES_TURNS, Instant::now()));
            }
            _ => {}
        }
    }
}

/// One member's place on the roll. Dropping it ends its subscriptions, which is how a standby sees that it has gone.
pub(super) struct Roll {
    entry: Entry,
    _presence: Presence,
    _task: AbortOnDropHandle<Result<()>>,
}

#[derive(Clone)]
struct Entry {
    client: Arc<Client>,
    subject: Subject,
    id: String,
    takes_turns: bool,
    peers: Peers,
}

impl Roll {
    pub(super) async fn join(client: &Arc<Client>, name: &ConsumerName, sharing: Sharing) -> Result<Self> {
        let presence = Presence::new();
        let (subject, id, peers) = (subject(name), presence.0.clone(), Peers::default());
        // Before subscribing, so that the server says at once if there is nobody.
        if let Answer::Given(answer) = client.request(&subject, None, Bytes::new()).await? {
            peers.note(&answer.payload, &id);
        }
        let (to_all, to_us) = (client.subscribe(subject.clone()).await?, client.subscribe(address(&id)).await?);
        let takes_turns = sharing == Sharing::Exclusive;
        let entry = Entry { client: Arc::clone(client), subject: subject.into(), id, takes_turns, peers };
        entry.call().await?;
        let task = client.spawn(entry.clone().attend(to_all, to_us));
        Ok(Self { entry, _presence: presence, _task: AbortOnDropHandle::new(task) })
    }

    pub(super) fn id(&self) -> &str {
        &self.entry.id
    }

    pub(super) fn peers(&self) -> Peers {
        self.entry.peers.clone()
    }

    /// Whether no other member pulls while this one does.
    pub(super) fn is_alone(&self) -> bool {
        self.entry.peers.0.lock().values().all(|(takes_turns, _)| *takes_turns && self.entry.takes_turns)
    }

    /// As [`is_alone`](Self::is_alone), once any member that we have not heard of has had time to answer.
    pub(super) async fn is_surely_alone(&self) -> Result<bool> {
        if self.is_alone() {
            self.entry.call().await?;
            self.entry.client.ping().await?;
            sleep(ANSWER_TIME + self.entry.client.round_trip).await;
        }
        Ok(self.is_alone())
    }

    pub(super) async fn leave(self) -> Result<()> {
        let Self { entry, _task: task, .. } = self;
        task.abort();
        let _ = task.await;
        entry.client.publish(entry.subject, None, format!("{LEAVES}{}", entry.id).into()).await
    }
}

impl Entry {
    fn notice(&self) -> Bytes {
        format!("{}{}", if self.takes_turns { TAKES_TURNS } else { SHARES }, self.id).into()
    }

    async fn call(&self) -> Result<()> {
        self.client.publish(self.subject.clone(), Some(address(&self.id).into()), self.notice()).await
    }

    async fn attend(self, to_all: Subscriber, to_us: Subscriber) -> Result<()> {
        let (mut notices, mut ticks) = (select(to_all, to_us), interval(ANNOUNCE_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(notice) = notices.next() => {
                    self.peers.note(&notice.payload, &self.id);
                    if let Some(reply) = notice.reply {
                        self.client.publish(reply, None, self.notice()).await?;
                    }
                }
                _ = ticks.tick() => {
                    self.peers.0.lock().retain(|_, (_, heard)| heard.elapsed() < SILENCE_LIMIT);
                    self.client.publish(self.subject.clone(), None, self.notice()).await?;
                }
            }
        }
    }
}

/// How many members answer.
pub(crate) async fn count(client: &Client, name: &ConsumerName) -> Result<u64> {
    let (subject, inbox) = (subject(name), client.new_inbox());
    // This waits for a slow first answer, and reports a missing permission.
    if !matches!(client.request(&subject, None, Bytes::new()).await?, Answer::Given(_)) {
        return Ok(0);
    }
    let mut answers = client.subscribe(inbox.clone()).await?;
    client.publish(subject.into(), Some(inbox.into()), Bytes::new()).await?;
    client.ping().await?;
    let mut members = HashSet::new();
    while let Ok(Some(answer)) = timeout(ANSWER_TIME + client.round_trip, answers.next()).await {
        members.extend((answer.status != Some(StatusCode::NO_RESPONDERS)).then_some(answer.payload));
    }
    Ok(members.len() as u64)
}

fn subject(name: &ConsumerName) -> String {
    format!("{OWN_PREFIX}members.{name}")
}

/// Where one member listens.
pub(super) fn address(id: &str) -> String {
    format!("{OWN_PREFIX}member.{id}")
}
