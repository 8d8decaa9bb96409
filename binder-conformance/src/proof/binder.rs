//! The memory binder, with at most one flaw.

use std::sync::Arc;

use async_trait::async_trait;
use binder_core::spi::{
    Binder, BinderFactory, BinderSpec, Binding, Capabilities, Connection, ConsumerSpec, DeadLetters, Delivery,
    KeyOrder, Plan, Producer, ProducerSpec, Purpose, Settlement, Slot,
};
use binder_core::{Memory, Result};

use super::Flaw;
use super::binding::FlawedBinding;
use super::producer::{FlawedProducer, Role};
use super::trouble::{Simulated, Trouble};
use crate::fault::FaultKind;

pub(super) const SIZE_LIMIT: usize = 1 << 20;

/// Wraps one of the memory binder's parts.
pub(super) struct Flawed<T> {
    pub(super) sound: T,
    pub(super) flaw: Option<Flaw>,
    pub(super) trouble: Trouble,
}

impl<T> Flawed<T> {
    pub(super) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn wrap<U>(&self, sound: U) -> Flawed<U> {
        Flawed { sound, flaw: self.flaw, trouble: self.trouble.clone() }
    }

    /// The consumer as the broker is told of it.
    fn distort(&self, spec: &ConsumerSpec) -> ConsumerSpec {
        let mut spec = spec.clone();
        match self.flaw {
            Some(Flaw::MergesGroups) => spec.group = Some("everybody".into()),
            Some(Flaw::SharesPrivateSubscriptions) => spec.group = spec.group.or(Some("private".into())),
            Some(Flaw::IgnoresGroupOrder) => spec.key_order = KeyOrder::Instance,
            Some(Flaw::IgnoresConsumerPriority) => spec.consumer_priority = None,
            Some(Flaw::InvertsConsumerPriority) => spec.consumer_priority = spec.consumer_priority.map(|it| 255 - it),
            Some(Flaw::IgnoresMessagePriority) => spec.queue_max_priority = None,
            _ => {}
        }
        spec
    }
}

impl Flawed<Memory> {
    pub(super) fn new(flaw: Option<Flaw>) -> Self {
        Self { sound: Memory::new(), flaw, trouble: Trouble::default() }
    }

    pub(super) fn fault(&self, kind: FaultKind) -> Simulated {
        let is_hidden = matches!(self.flaw, Some(Flaw::NeverReportsAnOutage | Flaw::NeverNoticesDeletion));
        Simulated { kind, trouble: self.trouble.clone(), is_noticed: kind != FaultKind::Full && !is_hidden }
    }
}

#[async_trait]
impl BinderFactory for Flawed<Memory> {
    fn kind(&self) -> &'static str {
        self.sound.kind()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.sound.capabilities();
        capabilities.consumer_priority &= !self.has(Flaw::DeniesACapabilitySilently);
        // A full destination refuses one message and may take the next.
        capabilities.ordered_sends = false;
        capabilities
    }

    fn check_binder(&self, spec: &BinderSpec) -> Result<Vec<String>> {
        if self.has(Flaw::AcceptsUnknownKeys) { Ok(Vec::new()) } else { self.sound.check_binder(spec) }
    }

    fn check_consumer_section(&self, spec: &ConsumerSpec) -> Result<()> {
        self.sound.check_consumer_section(spec)
    }

    fn check_producer_section(&self, spec: &ProducerSpec) -> Result<()> {
        self.sound.check_producer_section(spec)
    }

    fn plan_consumer(&self, spec: &ConsumerSpec) -> Result<Plan> {
        self.sound.plan_consumer(spec)
    }

    fn plan_producer(&self, spec: &ProducerSpec) -> Result<Plan> {
        self.sound.plan_producer(spec)
    }

    async fn connect(&self, spec: &BinderSpec) -> Result<Arc<dyn Binder>> {
        self.trouble.reach_broker()?;
        Ok(Arc::new(self.wrap(self.sound.connect(spec).await?)))
    }
}

#[async_trait]
impl Binder for Flawed<Arc<dyn Binder>> {
    fn connection(&self) -> Connection {
        match self.trouble.reach_broker() {
            Err(error) if !self.has(Flaw::NeverReportsAnOutage) => Connection::Lost(error),
            _ => self.sound.connection(),
        }
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        self.trouble.reach_broker()?;
        self.trouble.0.send_modify(|state| state.has_group = true);
        self.sound.provision_consumer(&self.distort(spec)).await
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        self.trouble.reach_broker()?;
        let mut spec = spec.clone();
        if self.has(Flaw::IgnoresRequiredGroups) {
            spec.required_groups.clear();
        }
        self.sound.provision_producer(&spec).await
    }

    async fn bind(&self, spec: &ConsumerSpec, mut slot: Slot) -> Result<Box<dyn Binding>> {
        match self.flaw {
            Some(Flaw::BuffersPastItsWindow | Flaw::YieldsPastItsWindow) => slot.window += 1,
            Some(Flaw::IgnoresRank) => slot.rank = None,
            _ => {}
        }
        Ok(Box::new(FlawedBinding::new(self.wrap(self.sound.bind(&self.distort(spec), slot).await?))))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        let role = Role::Output(spec.destination.clone());
        Ok(Box::new(FlawedProducer::new(self.wrap(self.sound.producer(spec).await?), role)))
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let producer = self.sound.dead_letter_producer(&self.distort(spec)).await?;
        Ok(Box::new(FlawedProducer::new(self.wrap(producer), Role::DeadLetters)))
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let mut spec = spec.clone();
        if self.has(Flaw::ReplaysToTheWrongGroup) {
            spec.group = spec.group.map(|group| group.replace("workers", "others"));
        }
        self.sound.replay_producer(&spec).await
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        Ok(Box::new(self.wrap(self.sound.dead_letters(&self.distort(spec), purpose).await?)))
    }

    async fn close(&self) {
        self.sound.close().await;
    }
}

#[async_trait]
impl DeadLetters for Flawed<Box<dyn DeadLetters>> {
    fn total(&self) -> Option<u64> {
        self.sound.total()
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        let next = self.sound.next().await?;
        if let Some(delivery) = next.as_ref().filter(|_| self.has(Flaw::ConsumesWhenListing)) {
            self.sound.settle(&[(delivery.tag, Settlement::Ack)]).await?;
        }
        Ok(next)
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        let distort = |&(tag, settlement)| match self.flaw {
            Some(Flaw::KeepsWhatItReplayed) => (tag, Settlement::Return),
            Some(Flaw::RemovesOtherGroupsDeadLetters) => (tag, Settlement::Ack),
            _ => (tag, settlement),
        };
        let settlements: Vec<_> = settlements.iter().map(distort).collect();
        self.sound.settle(&settlements).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.sound.close().await
    }
}
