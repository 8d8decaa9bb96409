use std::sync::Arc;

use binder_core::spi::{
    Binder, Binding, Connection, ConsumerSpec, DeadLetters, Figure, Producer, ProducerSpec, Purpose, ReplyInbox, Slot,
    async_trait,
};
use binder_core::{Error, ErrorKind, Result};

use crate::client::Client;
use crate::client::api::ConsumerInfo;
use crate::consumer::{Member, NatsBinding, Sharing, Terms};
use crate::mover::{Mover, Movers};
use crate::names::{ConsumerName, Destination, Group, MOVERS};
use crate::options::ConsumerOptions;
use crate::producer::{NatsProducer, Route};
use crate::{dead_letters, priority, provision, replies, status};

pub(crate) struct NatsBinder {
    client: Arc<Client>,
    movers: Movers,
}

impl NatsBinder {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { client, movers: Movers::default() }
    }

    /// A consumer helps to move delayed messages even without `max-delay`, so that removing the key strands none.
    async fn mover_for(&self, spec: &ConsumerSpec) -> Result<Option<Arc<Mover>>> {
        let Ok(destination) = Destination::parse_literal(&spec.destination) else { return Ok(None) };
        let is_needed = spec.max_delay.is_some() || self.may_use(&destination.delays().name).await?;
        Ok(is_needed.then(|| self.movers.of(&self.client, destination, &spec.warnings)))
    }

    /// Whether a stream that the file does not ask for exists, and is open to us.
    async fn may_use(&self, stream: &str) -> Result<bool> {
        match self.client.stream_info(stream).await {
            Err(error) if error.kind() == ErrorKind::Authentication => Ok(false),
            info => Ok(info?.is_some()),
        }
    }

    async fn provision_retries(&self, spec: &ConsumerSpec, group: &Group) -> Result<(ConsumerName, ConsumerInfo)> {
        provision::wait_stream(&self.client, &group.retries(), &group.name, ConsumerOptions::of(spec)?.ack_wait).await
    }

    fn open(&self, route: Route, mover: Option<Arc<Mover>>) -> Box<dyn Producer> {
        Box::new(NatsProducer::start(&self.client, route, mover))
    }
}

#[async_trait]
impl Binder for NatsBinder {
    fn connection(&self) -> Connection {
        self.client.state.get()
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        let (client, destination) = (&self.client, Destination::parse(&spec.destination)?);
        if spec.dead_letter {
            provision::dead_letters(client, spec).await?;
        }
        if spec.max_delay.is_some() {
            provision::wait_stream(client, &destination.delays(), MOVERS, None).await?;
        }
        let Some(group) = Group::of(spec)? else {
            return provision::destination(client, &destination, &spec.warnings).await.map(drop);
        };
        if !spec.retry_later.is_empty() {
            self.provision_retries(spec, &group).await?;
        }
        provision::member(client, spec, &group).await.map(drop)
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        let (client, destination) = (&self.client, Destination::parse_literal(&spec.destination)?);
        provision::destination(client, &destination, &spec.warnings).await?;
        if spec.max_delay.is_some() {
            provision::wait_stream(client, &destination.delays(), MOVERS, None).await?;
        }
        for required in &spec.required_groups {
            if let Some(group) = Group::of(&required.consumer)? {
                provision::group(client, &required.consumer, &group).await?;
            }
        }
        Ok(())
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        let mover = self.mover_for(spec).await?;
        let (name, info) = match Group::of(spec)? {
            Some(group) => provision::group(&self.client, spec, &group).await?,
            None => provision::private(&self.client, spec).await?,
        };
        let member = Member::join(&self.client, name, &info, Terms::of(spec, slot)).await?;
        Ok(Box::new(NatsBinding::new(member, priority::effect(spec, slot.rank), mover)))
    }

    async fn bind_retries(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Option<Box<dyn Binding>>> {
        let Some(group) = Group::of(spec)? else { return Ok(None) };
        if spec.retry_later.is_empty() && !self.may_use(&group.retries().name).await? {
            return Ok(None);
        }
        let (name, info) = self.provision_retries(spec, &group).await?;
        // A retry has given up its place in its key's order.
        let terms = Terms { sharing: Sharing::Shared, keeps_order: false, ..Terms::of(spec, slot) };
        let member = Member::join(&self.client, name, &info, terms).await?;
        Ok(Some(Box::new(NatsBinding::new(member, priority::effect(spec, slot.rank), None))))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        // A replay's destination is a consumer's, and may have a wildcard.
        let destination = Destination::parse(&spec.destination)?;
        let stream = provision::destination(&self.client, &destination, &spec.warnings).await?;
        let mover = spec.max_delay.map(|_| self.movers.of(&self.client, destination.clone(), &spec.warnings));
        let waiting = spec.max_delay.map(|_| destination.delays());
        let mut route = Route::to(destination, stream);
        route.waiting = waiting;
        Ok(self.open(route, mover))
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let (destination, stream) = provision::dead_letters(&self.client, spec).await?;
        let mut route = Route::to(destination, stream);
        route.is_for_dead_letters = true;
        Ok(self.open(route, None))
    }

    async fn retry_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let group = Group::of(spec)?.ok_or_else(|| Error::new(ErrorKind::Config, "`retry-later` needs a `group`"))?;
        self.provision_retries(spec, &group).await?;
        Ok(self.open(Route::to_retries(group.retries()), None))
    }

    async fn waiting_retries(&self, spec: &ConsumerSpec) -> Result<Option<u64>> {
        let Some(group) = Group::of(spec)? else { return Ok(None) };
        status::waiting(&self.client, &group.retries()).await.map(Some)
    }

    async fn waiting_delayed(&self, spec: &ProducerSpec) -> Result<Option<u64>> {
        status::waiting(&self.client, &Destination::parse(&spec.destination)?.delays()).await.map(Some)
    }

    async fn bind_replies(&self, _: &ProducerSpec, _: &ConsumerSpec, slot: Slot) -> Result<ReplyInbox> {
        replies::inbox(&self.client, slot).await
    }

    async fn reply_producer(&self, _: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        Ok(Box::new(replies::producer(&self.client)))
    }

    async fn backlog(&self, spec: &ConsumerSpec) -> Result<Option<u64>> {
        status::count(&self.client, Figure::Backlog, std::slice::from_ref(spec)).await
    }

    async fn count(&self, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
        status::count(&self.client, figure, specs).await
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, _: Purpose) -> Result<Box<dyn DeadLetters>> {
        Ok(Box::new(dead_letters::Reader::open(&self.client, spec).await?))
    }

    async fn close(&self) {
        // Whatever is still in the client's buffer would be lost with it.
        let _ = self.client.ping().await;
        self.client.close();
    }
}
