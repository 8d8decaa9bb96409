//! The task behind a member.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use binder_core::spi::Settlement;
use binder_core::{Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::lock::Lock;
use super::pulls::{Arrival, Pulls};
use super::roll::{Peers, Roll};
use super::{Sharing, Terms, acks, returns};
use crate::client::Client;
use crate::client::api::ConsumerInfo;
use crate::names::ConsumerName;
use crate::provision;

/// How long a small part of the window may go unused, in the hope of a larger pull.
const LEEWAY: Duration = Duration::from_millis(10);
const REVIEW_EVERY: Duration = Duration::from_millis(250);

pub(super) enum Command {
    Settle(Vec<(u64, Settlement)>),
    SetWindow(usize),
    /// Closes the window. It is answered once all that will arrive has been passed on.
    StopPulling(oneshot::Sender<()>),
    /// Returns messages if that can be done without counting, and says whether it could.
    GiveBack(Vec<u64>, oneshot::Sender<bool>),
    /// Has a message delivered again after a while. It takes no place in the window meanwhile.
    Postpone(u64, Duration),
    Close(oneshot::Sender<Result<()>>),
}

/// A delivery that is not settled.
#[derive(Clone)]
pub(super) struct Held {
    pub(super) sequence: u64,
    pub(super) timestamp: u64,
    /// As the server counts.
    pub(super) count: u32,
    ack_subject: Subject,
    /// Whether it was held at the last round of keeping alive too.
    is_old: bool,
}

impl Held {
    fn of(Arrival { sequence, timestamp, count, ack_subject, .. }: &Arrival) -> Self {
        Self {
            sequence: *sequence,
            timestamp: *timestamp,
            count: *count,
            ack_subject: ack_subject.clone(),
            is_old: false,
        }
    }
}

pub(super) struct Driver {
    client: Arc<Client>,
    name: ConsumerName,
    terms: Terms,
    outbox: mpsc::UnboundedSender<Result<Vec<Arrival>>>,
    pulls: Pulls,
    held: BTreeMap<u64, Held>,
    roll: Option<Roll>,
    lock: Option<Lock>,
    /// False while it stands by.
    is_active: bool,
    /// Whether it has been in charge ever since it last asked for what was lost.
    is_caught_up: bool,
    /// The number of the consumer's last delivery that is accounted for.
    last_number: u64,
    /// What that was at the last review.
    reviewed_number: u64,
    ack_wait: Duration,
}

impl Driver {
    pub(super) async fn new(
        client: &Arc<Client>,
        name: ConsumerName,
        info: &ConsumerInfo,
        mut terms: Terms,
        outbox: mpsc::UnboundedSender<Result<Vec<Arrival>>>,
    ) -> Result<Self> {
        // Another's consumer may have clients that are not on the roll, whose messages we must leave alone.
        terms.keeps_order &= provision::is_ours(info) || terms.sharing == Sharing::Exclusive;
        let (mut roll, mut lock) = (None, None);
        if terms.sharing != Sharing::Private {
            let roll = roll.insert(Roll::join(client, &name, terms.sharing).await?);
            if terms.sharing == Sharing::Exclusive {
                lock = Some(Lock::contend(client, &name, roll.id()).await?);
            }
        }
        // With a `backoff`, the server goes by its steps.
        let steps = info.config["backoff"].as_array().into_iter().flatten().filter_map(|step| step.as_u64());
        let ack_wait = Duration::from_nanos(steps.chain(info.limit("ack_wait")).min().unwrap_or(u64::MAX));
        Ok(Self {
            client: Arc::clone(client),
            pulls: Pulls::new(client, &name, info, terms.priority).await?,
            name,
            outbox,
            held: BTreeMap::new(),
            roll,
            is_active: lock.is_none(),
            is_caught_up: false,
            lock,
            last_number: info.delivered.consumer_seq,
            reviewed_number: 0,
            ack_wait: ack_wait.clamp(Duration::from_millis(40), Duration::from_mins(2)),
            terms,
        })
    }

    pub(super) fn peers(&self) -> Option<Peers> {
        self.roll.as_ref().filter(|_| self.terms.sharing == Sharing::Shared).map(Roll::peers)
    }

    /// Makes the first pull, so that a member that has joined has its place among the priorities.
    pub(super) async fn start(&mut self) -> Result<()> {
        if self.is_active {
            if self.is_in_charge() {
                self.requeue().await?;
            }
            self.pulls.ask(self.terms.window).await?;
        }
        self.client.ping().await
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let client = Arc::clone(&self.client);
        let closer = match client.while_connected(self.serve(&mut commands)).await {
            Ok(closer) => closer,
            Err(error) => {
                // The error brings a successor, which must not take this member for a peer.
                let _ = client.while_connected(self.leave_roll()).await;
                let _ = self.outbox.send(Err(error));
                None
            }
        };
        drop(commands);
        let left = client.while_connected(self.leave(closer.is_some())).await;
        if let Some(closer) = closer {
            let _ = closer.send(left);
        }
    }

    /// Serves until the member is closed, which gives whom to answer, or dropped.
    async fn serve(
        &mut self,
        commands: &mut mpsc::UnboundedReceiver<Command>,
    ) -> Result<Option<oneshot::Sender<Result<()>>>> {
        let (mut reviews, mut renewals) = (interval(REVIEW_EVERY), interval(self.ack_wait / 4));
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut leeway, mut is_leeway_set) = (pin!(sleep(LEEWAY)), false);
        let (mut denials, pull_subject) = (self.client.denials(), self.pulls.subject());
        let ack_part = format!(".{}.", self.name);
        let is_ours = |it: &str| it == pull_subject.as_str() || (it.starts_with("$JS.ACK.") && it.contains(&ack_part));
        loop {
            // Few large pulls cost the server less than many small ones.
            if self.room() >= (self.terms.window / 8).max(1) {
                self.pulls.ask(self.room()).await?;
                is_leeway_set = false;
            }
            if !is_leeway_set && self.room() > self.pulls.asked {
                leeway.as_mut().reset(Instant::now() + LEEWAY);
                is_leeway_set = true;
            }
            tokio::select! {
                first = self.pulls.next() => {
                    let mut arrivals = Vec::from_iter(first?);
                    while let Some(next) = self.pulls.next().now_or_never() {
                        arrivals.extend(next?);
                    }
                    self.accept(arrivals).await?;
                }
                command = commands.recv() => match command {
                    Some(Command::Settle(settlements)) => self.settle(settlements).await?,
                    Some(Command::SetWindow(window)) => self.terms.window = window,
                    Some(Command::StopPulling(done)) => {
                        self.terms.window = 0;
                        self.cancel_pulls().await?;
                        let _ = done.send(());
                    }
                    Some(Command::GiveBack(sequences, done)) => drop(done.send(self.give_back(&sequences).await?)),
                    Some(Command::Postpone(sequence, pause)) => self.postpone(sequence, pause).await?,
                    Some(Command::Close(done)) => return Ok(Some(done)),
                    None => return Ok(None),
                },
                () = &mut leeway, if is_leeway_set => {
                    is_leeway_set = false;
                    self.pulls.ask(self.room()).await?;
                }
                _ = reviews.tick() => self.review().await?,
                _ = renewals.tick() => self.keep_alive().await?,
                Some(changed) = OptionFuture::from(self.lock.as_mut().map(Lock::changed)) => {
                    changed?;
                    self.is_active = true;
                    self.recover().await?;
                }
                denial = denials.of(is_ours) => return Err(denial),
            }
        }
    }

    fn room(&self) -> usize {
        if self.is_active { self.terms.window.saturating_sub(self.held.len() + self.pulls.asked) } else { 0 }
    }

    async fn review(&mut self) -> Result<()> {
        let is_flowing = std::mem::replace(&mut self.reviewed_number, self.last_number) != self.last_number;
        let is_overdrawn = self.pulls.asked > self.terms.window.saturating_sub(self.held.len());
        self.is_caught_up &= self.is_in_charge();
        // When the last of its peers has gone, what that one held is nobody's.
        if self.pulls.are_in_doubt() || (!self.is_caught_up && self.is_surely_in_charge().await?) {
            self.cancel_pulls().await?;
            self.recover().await?;
        } else if is_overdrawn && !is_flowing {
            // The window has shrunk. Pulls that are being served end soon enough, and cancelling those is costly.
            self.cancel_pulls().await?;
        }
        Ok(())
    }

    /// Whether it has an order to keep, and every unacknowledged message that it does not hold is nobody's.
    fn is_in_charge(&self) -> bool {
        self.terms.keeps_order && self.is_active && self.roll.as_ref().is_none_or(Roll::is_alone)
    }

    /// As [`is_in_charge`](Self::is_in_charge), once members that we have not heard of have had time to answer.
    async fn is_surely_in_charge(&self) -> Result<bool> {
        Ok(self.is_in_charge()
            && OptionFuture::from(self.roll.as_ref().map(Roll::is_surely_alone)).await.unwrap_or(Ok(true))?)
    }

    async fn cancel_pulls(&mut self) -> Result<()> {
        let arrivals = self.pulls.cancel().await?;
        self.accept(arrivals).await
    }

    /// Passes deliveries on, unless one before them was lost on the way.
    async fn accept(&mut self, mut arrivals: Vec<Arrival>) -> Result<()> {
        let mut expected = self.last_number;
        let gap = arrivals.iter().position(|arrival| {
            expected = expected.wrapping_add(1);
            arrival.number != expected
        });
        let mut overtakers = Vec::new();
        if let Some(gap) = gap
            && self.is_surely_in_charge().await?
        {
            overtakers = arrivals.split_off(gap);
        }
        self.pass_on(arrivals).await?;
        if overtakers.is_empty() {
            return Ok(());
        }
        tracing::debug!(consumer = %self.name, after = self.last_number, "deliveries were lost on the way");
        overtakers.extend(self.pulls.cancel().await?);
        self.note_returns(&overtakers.iter().map(Held::of).collect::<Vec<_>>()).await;
        self.recover().await
    }

    async fn pass_on(&mut self, mut arrivals: Vec<Arrival>) -> Result<()> {
        let Some(last) = arrivals.last() else { return Ok(()) };
        self.last_number = last.number;
        // One that is in hand comes again if the server missed our news of it.
        arrivals.retain(|arrival| self.held.insert(arrival.sequence, Held::of(arrival)).is_none());
        let limit = self.terms.max_deliveries.map_or(u32::MAX, |most| most.max(2));
        for arrival in arrivals.iter_mut().filter(|arrival| arrival.count >= limit) {
            let returned = returns::count(&self.client, &self.name, arrival.sequence, arrival.timestamp).await?;
            arrival.count = arrival.count.saturating_sub(returned).max(1);
        }
        if !arrivals.is_empty() {
            let _ = self.outbox.send(Ok(arrivals));
        }
        Ok(())
    }

    /// Takes stock after a fault, or on becoming active. No pull is open.
    async fn recover(&mut self) -> Result<()> {
        OptionFuture::from(self.lock.as_ref().map(Lock::verify)).await.transpose()?;
        self.requeue().await
    }

    /// Makes sure that the consumer exists, and if we are in charge has all that we do not hold delivered again in order.
    async fn requeue(&mut self) -> Result<()> {
        let ConsumerName { stream, consumer } = &self.name;
        let gone =
            || Error::new(ErrorKind::Connection, format!("the consumer {consumer:?} of the stream {stream:?} is gone"));
        let info = self.client.consumer_info(&self.name).await?.ok_or_else(gone)?;
        self.last_number = info.delivered.consumer_seq;
        self.is_caught_up = self.is_in_charge();
        if self.is_caught_up && info.num_ack_pending > 0 {
            acks::requeue(&self.client, &self.name, &info, |sequence| self.held.contains_key(&sequence)).await?;
        }
        Ok(())
    }

    async fn settle(&mut self, settlements: Vec<(u64, Settlement)>) -> Result<()> {
        let mut returned = Vec::new();
        for (sequence, settlement) in settlements {
            match self.held.remove(&sequence) {
                Some(held) if settlement == Settlement::Ack => {
                    self.client.publish(held.ack_subject, None, acks::DONE).await?
                }
                held => returned.extend(held),
            }
        }
        self.note_returns(&returned).await;
        self.release(returned).await
    }

    async fn give_back(&mut self, sequences: &[u64]) -> Result<bool> {
        let returned: Vec<_> = sequences.iter().filter_map(|sequence| self.held.get(sequence).cloned()).collect();
        if !self.note_returns(&returned).await {
            return Ok(false);
        }
        for sequence in sequences {
            self.held.remove(sequence);
        }
        self.release(returned).await.map(|()| true)
    }

    async fn postpone(&mut self, sequence: u64, pause: Duration) -> Result<()> {
        let Some(held) = self.held.remove(&sequence) else { return Ok(()) };
        self.client.publish(held.ack_subject, None, acks::again_after(pause)).await
    }

    /// Says whether these deliveries will not count.
    async fn note_returns(&self, returned: &[Held]) -> bool {
        if returned.is_empty() || self.terms.max_deliveries.is_none() {
            return true;
        }
        let noted = returns::note(&self.client, &self.name, returned).await;
        match &noted {
            Err(error) if !error.is_retryable() => self.terms.warnings.raise(
                "returns",
                format!(
                    "jobs that were read ahead stay here, and those returned count towards `max-deliveries`: {error}"
                ),
            ),
            _ => self.terms.warnings.clear("returns"),
        }
        noted.is_ok()
    }

    /// Has deliveries that are no longer held delivered again. No pull is open.
    async fn release(&mut self, mut returned: Vec<Held>) -> Result<()> {
        // Later ones may be waiting to be delivered again already.
        if !returned.is_empty() && self.is_in_charge() {
            return self.requeue().await;
        }
        returned.sort_unstable_by_key(|held| held.sequence);
        for held in returned {
            self.client.publish(held.ack_subject, None, acks::AGAIN).await?;
        }
        Ok(())
    }

    async fn keep_alive(&mut self) -> Result<()> {
        for held in self.held.values_mut() {
            if std::mem::replace(&mut held.is_old, true) {
                self.client.publish(held.ack_subject.clone(), None, acks::IN_PROGRESS).await?;
            }
        }
        Ok(())
    }

    /// Gives back what is left. Unless the member was closed in good order, those deliveries count.
    async fn leave(mut self, is_closed: bool) -> Result<()> {
        if self.terms.sharing == Sharing::Private {
            return self.client.delete_consumer(&self.name).await;
        }
        let returned = async {
            let late = self.pulls.cancel().await?;
            let left: Vec<_> = std::mem::take(&mut self.held).into_values().chain(late.iter().map(Held::of)).collect();
            if is_closed {
                self.note_returns(&left).await;
            } else {
                // It may have lost its turn. Whoever is in charge next puts them in order.
                self.terms.keeps_order = false;
            }
            self.release(left).await?;
            acks::flush(&self.client, &self.name).await
        };
        let returned = returned.await;
        self.leave_roll().await?;
        returned
    }

    async fn leave_roll(&mut self) -> Result<()> {
        OptionFuture::from(self.roll.take().map(Roll::leave)).await.unwrap_or(Ok(()))
    }
}
