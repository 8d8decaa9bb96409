//! Looking at dead letters, and putting them back or dropping them.

mod id;
mod removal;
mod selection;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use self::id::Digest;
use self::removal::Removal;
use self::selection::{Search, Selection};
use super::resolver::{Resolved, Resolver};
use crate::config::relay_name;
use crate::runtime::connector::Connector;
use crate::spi::{ConsumerSpec, DeadLetters, Delivery, Position, Purpose, wire};
use crate::{Error, Message, Result};

/// A message that a group gave up on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its name among the binding's dead letters, for [`DeadLetterQueue::with_ids`]. It is the same in every listing,
    /// and it is the [message's id](Message::id) where that has one.
    pub id: String,
    /// The message, with the headers that say how it failed.
    pub message: Message,
    /// Why it failed.
    pub error: Option<String>,
    /// How many times its handler ran, not counting attempts that a redelivery made it forget.
    pub attempts: Option<u32>,
}

impl DeadLetter {
    fn new(id: String, message: Message) -> Self {
        let headers = message.headers();
        let attempts = headers.get(wire::ATTEMPTS).and_then(|value| value.as_i64()?.try_into().ok());
        Self { id, error: headers.get(wire::ERROR).map(ToString::to_string), attempts, message }
    }
}

impl From<Message> for DeadLetter {
    /// Its id is made from the message alone, so it names none in a queue.
    fn from(message: Message) -> Self {
        let digest = || Digest::of("").and_contents(&message, &Position::default()).id(0);
        Self::new(message.valid_id().map_or_else(digest, str::to_owned), message)
    }
}

/// One destination of a binding, with its dead letters.
#[derive(Clone)]
struct Source {
    spec: Arc<ConsumerSpec>,
    connector: Arc<Connector>,
}

impl Source {
    async fn open(&self, purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        let spec = &self.spec;
        let open = self.connector.with_binder(|binder| async move { binder.dead_letters(spec, purpose).await });
        open.await.map_err(|error| self.in_context(error))
    }

    /// Several groups may share a dead-letter destination. One that does not say whose it is counts as ours.
    fn owns(&self, message: &Message) -> bool {
        let agrees = |name, ours: Option<&str>| message.headers().get_str(name).is_none_or(|it| Some(it) == ours);
        agrees(wire::GROUP, self.spec.group.as_deref()) && agrees(wire::ORIGIN, Some(&self.spec.destination))
    }

    /// Of the letter that the reader has just given.
    fn digest(&self, reader: &dyn DeadLetters, letter: &Delivery) -> Digest {
        let digest = Digest::of(&self.spec.destination);
        match reader.identity() {
            Some(identity) => digest.and(identity),
            None => digest.and_contents(&letter.message, &letter.position),
        }
    }

    fn in_context(&self, error: Error) -> Error {
        error.during("read dead letters", &self.spec.name)
    }
}

/// The dead letters of one consumer binding.
///
/// ```
/// # use binder_core::spi::Registry;
/// # use binder_core::{App, Config, HandlerError};
/// # #[tokio::main] async fn main() -> binder_core::Result<()> {
/// # let app = App::new(Config::from_yaml("{ default-binder: memory, bindings: { jobs: { group: workers } } }")?, Registry::new());
/// let queue = app.dead_letters("jobs")?;
/// let service = app.consume("jobs", |_job: String| async { Err::<(), _>(HandlerError::permanent("no")) }).start().await?;
/// service.sender("jobs")?.send("resize").await?;
/// # while queue.list().await?.total() != Some(1) { tokio::task::yield_now().await }
///
/// let letter = queue.list().await?.next().await?.unwrap();
/// assert_eq!(letter.error.as_deref(), Some("no"));
/// assert_eq!(queue.matching("timed out").discard(None, |_done, _total| {}).await?, 0);
/// assert_eq!(queue.with_ids([letter.id]).replay(None, |_done, _total| {}).await?, 1);
/// # Ok(()) }
/// ```
pub struct DeadLetterQueue {
    sources: Vec<Source>,
    selection: Selection,
}

impl DeadLetterQueue {
    pub(crate) fn new(resolver: &Resolver, binding: &str) -> Result<Self> {
        let mut sources: Vec<Source> = Vec::new();
        // Those of a producer are what its relay could not send.
        let has_group = resolver.config.consumers(binding).is_ok_and(|specs| specs.iter().any(|it| it.group.is_some()));
        let has_relay = !has_group && resolver.relayed_outbox(binding)?.is_some();
        let consumer = if has_relay { &relay_name(binding) } else { binding };
        for Resolved { spec, connector, .. } in resolver.consumers(consumer)? {
            if !spec.dead_letter {
                let why = if spec.group.is_some() { "`dead-letter.enabled` is false" } else { "it has no `group`" };
                return Err(Error::config(format!("binding `{binding}` has no dead letters, because {why}")));
            }
            // The partition queues of a destination share their dead letters.
            if sources.iter().all(|source| source.spec.destination != spec.destination) {
                sources.push(Source { spec: Arc::new(spec), connector });
            }
        }
        Ok(Self { sources, selection: Selection::default() })
    }

    /// Only the dead letters with these [ids](DeadLetter::id), in place of any given before.
    ///
    /// A listing, replay or discard deals with those that it finds, and then fails if any is missing.
    #[must_use]
    pub fn with_ids(&self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        let ids = Some(ids.into_iter().map(Into::into).collect());
        Self { sources: self.sources.clone(), selection: Selection { ids, ..self.selection.clone() } }
    }

    /// Only the dead letters whose [error](DeadLetter::error) contains this text, in place of any given before.
    #[must_use]
    pub fn matching(&self, text: impl Into<String>) -> Self {
        let text = Some(text.into());
        Self { sources: self.sources.clone(), selection: Selection { text, ..self.selection.clone() } }
    }

    /// Reads the dead letters that exist now, and consumes none.
    pub async fn list(&self) -> Result<DeadLetterList> {
        let mut readers = VecDeque::new();
        for source in &self.sources {
            readers.push_back((source.clone(), source.open(Purpose::List).await?));
        }
        let total = readers.iter().map(|(_, reader)| reader.total()).sum();
        Ok(DeadLetterList { total, readers, search: Search::new(&self.selection) })
    }

    /// Puts the dead letters that exist now back for the binding's group, up to a limit, and says how many.
    ///
    /// Each is removed only after its copy is confirmed, so an interrupted replay loses none, though it may repeat some.
    /// What fails again waits for the next replay. `progress` hears how many are done, and of how many at most.
    pub async fn replay(&self, limit: Option<u64>, progress: impl FnMut(u64, Option<u64>)) -> Result<u64> {
        self.remove(Purpose::Replay, limit.unwrap_or(u64::MAX), progress).await
    }

    /// Drops the dead letters that exist now for good, up to a limit, and says how many. `progress` is as for a replay.
    pub async fn discard(&self, limit: Option<u64>, progress: impl FnMut(u64, Option<u64>)) -> Result<u64> {
        self.remove(Purpose::Discard, limit.unwrap_or(u64::MAX), progress).await
    }

    async fn remove(&self, purpose: Purpose, limit: u64, mut progress: impl FnMut(u64, Option<u64>)) -> Result<u64> {
        let (mut search, mut done) = (Search::new(&self.selection), 0);
        for source in &self.sources {
            let opened = Removal::open(source, purpose, self.selection.is_all()).await;
            let mut removal = opened.map_err(|cause| interrupted(purpose, done, cause))?;
            let total = removal.total().map(|total| (done + total).min(limit));
            let removed = async {
                progress(done, total);
                while removal.window(&mut search, limit - done, &mut done).await? {
                    progress(done, total);
                }
                Ok(())
            };
            let removed: Result<()> = removed.await;
            removed.and(removal.close().await).map_err(|cause| interrupted(purpose, done, source.in_context(cause)))?;
        }
        match search.finish() {
            Err(missing) if done < limit => {
                let problem = format!("{missing}; {done} of those chosen were {}", outcome_of(purpose));
                Err(Error::new(missing.kind(), problem).with_retryable(false))
            }
            _ => Ok(done),
        }
    }
}

fn outcome_of(purpose: Purpose) -> &'static str {
    if purpose == Purpose::Replay { "put back" } else { "dropped" }
}

fn interrupted(purpose: Purpose, done: u64, cause: Error) -> Error {
    if done == 0 {
        return cause;
    }
    let (what, outcome) = (if purpose == Purpose::Replay { "replay" } else { "removal" }, outcome_of(purpose));
    let progress = format!("the {what} stopped after {done} were {outcome}; run it again for the rest");
    Error::new(cause.kind(), progress).with_retryable(cause.is_retryable()).with_source(cause)
}

/// A reading of dead letters, from [`DeadLetterQueue::list`].
pub struct DeadLetterList {
    total: Option<u64>,
    readers: VecDeque<(Source, Box<dyn DeadLetters>)>,
    search: Search,
}

impl DeadLetterList {
    /// How many there are at most, if the broker can tell.
    pub fn total(&self) -> Option<u64> {
        self.total
    }

    /// The next one, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<DeadLetter>> {
        while let Some((source, reader)) = self.readers.front_mut() {
            let next = if self.search.is_over() { Ok(None) } else { reader.next().await };
            match next.map_err(|error| source.in_context(error))? {
                Some(letter) if source.owns(&letter.message) => {
                    if let Some(id) = self.search.identify(&letter.message, source.digest(&**reader, &letter)) {
                        return Ok(Some(DeadLetter::new(id, letter.message)));
                    }
                }
                Some(_) => {}
                None => self.close_first().await?,
            }
        }
        self.search.finish().map(|()| None)
    }

    /// Ends the reading early, and waits until the broker has the dead letters back.
    pub async fn close(mut self) -> Result<()> {
        while !self.readers.is_empty() {
            self.close_first().await?;
        }
        Ok(())
    }

    async fn close_first(&mut self) -> Result<()> {
        let Some((source, reader)) = self.readers.pop_front() else { return Ok(()) };
        reader.close().await.map_err(|error| source.in_context(error))
    }
}

impl fmt::Debug for DeadLetterQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeadLetterQueue").field(&self.sources.first().map(|source| &source.spec.name)).finish()
    }
}

impl fmt::Debug for DeadLetterList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetterList").field("total", &self.total).finish_non_exhaustive()
    }
}
