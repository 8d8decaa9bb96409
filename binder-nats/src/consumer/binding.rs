//! A [`Member`], as the runtime drives it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use binder_core::Result;
use binder_core::spi::{Binding, Delivery, Effect, Settlement, async_trait};

use super::driver::Command;
use super::{Arrival, Member};
use crate::format;
use crate::mover::Mover;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

pub(crate) struct NatsBinding {
    member: Member,
    /// What has been taken from the member, and not yet yielded.
    arrived: Vec<Arrival>,
    /// The latest message's, which most share.
    subject: Arc<str>,
    priority: Effect,
    /// When giving back last failed.
    refused: Option<Instant>,
    _mover: Option<Arc<Mover>>,
}

impl NatsBinding {
    pub(crate) fn new(member: Member, priority: Effect, mover: Option<Arc<Mover>>) -> Self {
        Self { member, arrived: Vec::new(), subject: "".into(), priority, refused: None, _mover: mover }
    }
}

#[async_trait]
impl Binding for NatsBinding {
    async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        if self.arrived.is_empty() {
            self.arrived = self.member.next().await?;
        }
        self.member.take_arrived(&mut self.arrived)?;
        into.reserve(self.arrived.len());
        for Arrival { message, sequence, count, timestamp, .. } in self.arrived.drain(..) {
            if *self.subject != *message.subject {
                self.subject = message.subject.as_str().into();
            }
            let place = (sequence, Arc::clone(&self.subject));
            let mut delivery = format::decode(message.headers.as_ref(), message.payload, sequence, place);
            delivery.count = Some(count);
            delivery.position.timestamp = (timestamp / 1_000_000).try_into().ok();
            into.push(delivery);
        }
        Ok(())
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        self.member.settle(settlements.to_vec());
        Ok(())
    }

    async fn set_window(&mut self, window: usize) -> Result<()> {
        self.member.tell(Command::SetWindow(window));
        Ok(())
    }

    fn round_trip(&self) -> Option<Duration> {
        Some(self.member.round_trip)
    }

    async fn give_back(&mut self, unstarted: &mut Vec<Delivery>) -> Result<()> {
        let has_takers = self.member.peers.as_ref().is_some_and(|peers| !peers.is_empty());
        if unstarted.is_empty() || !has_takers || self.refused.is_some_and(|at| at.elapsed() < PAUSE_AFTER_REFUSAL) {
            return Ok(());
        }
        // Those on their way must go too, or they would overtake the rest.
        self.member.ask(Command::StopPulling).await?;
        self.member.take_arrived(&mut self.arrived)?;
        let sequences = unstarted.iter().map(|it| it.tag).chain(self.arrived.iter().map(|it| it.sequence)).collect();
        if self.member.ask(|answer| Command::GiveBack(sequences, answer)).await? {
            unstarted.clear();
            self.arrived.clear();
        } else {
            self.refused = Some(Instant::now());
        }
        Ok(())
    }

    async fn stop_intake(&mut self) -> Result<()> {
        self.member.ask(Command::StopPulling).await
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.member.ask(Command::Close).await?
    }

    fn consumer_priority(&self) -> Effect {
        self.priority.clone()
    }
}
