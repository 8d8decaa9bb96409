//! A connected Pulsar cluster.

use std::sync::Arc;

use binder_core::Result;
use binder_core::spi::{
    Binder, Binding, Connection, ConsumerSpec, DeadLetters, Producer, ProducerSpec, Purpose, Slot, async_trait,
};

use crate::client::Client;
use crate::consumer::{DeadLetterReader, PulsarBinding};
use crate::options::ProducerOptions;
use crate::producer::{PulsarProducer, Role};
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{KIND, provision};

pub(crate) struct PulsarBinder {
    client: Arc<Client>,
}

impl PulsarBinder {
    pub(crate) fn new(client: Client) -> Self {
        Self { client: Arc::new(client) }
    }

    fn topic(&self, destination: &str) -> Result<Topic> {
        Ok(Topic::parse(destination)?.within(&self.client.settings().namespace))
    }

    fn dead_letter_topic(&self, spec: &ConsumerSpec) -> Result<Topic> {
        Ok(Subscription::of(spec)?.dead_letter_topic(spec)?.within(&self.client.settings().namespace))
    }

    async fn provision_dead_letters(&self, spec: &ConsumerSpec) -> Result<Topic> {
        let topic = self.dead_letter_topic(spec)?;
        provision::subscription(&self.client, &topic, &Subscription::of(spec)?.for_dead_letters(spec)?).await?;
        Ok(topic)
    }

    async fn open(&self, topic: &Topic, options: ProducerOptions, role: Role) -> Result<Box<dyn Producer>> {
        Ok(Box::new(PulsarProducer::open(&self.client, topic, options, role).await?))
    }
}

#[async_trait]
impl Binder for PulsarBinder {
    fn connection(&self) -> Connection {
        self.client.unreachable().map_or(Connection::Up, Connection::Lost)
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        let topic = self.topic(&spec.destination)?;
        provision::partitions(&self.client, &spec.name, &topic, spec.partition_count).await?;
        provision::subscription(&self.client, &topic, &Subscription::of(spec)?).await?;
        if spec.dead_letter {
            self.provision_dead_letters(spec).await?;
        }
        Ok(())
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        let topic = self.topic(&spec.destination)?;
        let groups = || spec.required_groups.iter().map(|group| &group.consumer);
        let partition_count = spec.partition_count.or_else(|| groups().find_map(|group| group.partition_count));
        provision::partitions(&self.client, &spec.name, &topic, partition_count).await?;
        if spec.required_groups.is_empty() {
            return provision::topic(&self.client, &topic).await;
        }
        for group in groups() {
            provision::subscription(&self.client, &topic, &Subscription::of(group)?).await?;
        }
        Ok(())
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        Ok(Box::new(PulsarBinding::open(&self.client, self.topic(&spec.destination)?, spec, slot).await?))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        self.open(&self.topic(&spec.destination)?, spec.section(KIND).parse()?, Role::Output).await
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        // The topic may have been deleted since the consumer attached, and without its subscription it keeps nothing.
        let topic = self.provision_dead_letters(spec).await?;
        let role = Role::DeadLetters { subscription: Subscription::of(spec)?.name };
        self.open(&topic, ProducerOptions::default(), role).await
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        // Without the group's subscription the broker would confirm a replay and keep it for nobody.
        self.provision_consumer(spec).await?;
        self.open(&self.topic(&spec.destination)?, ProducerOptions::default(), Role::Replay).await
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        let topic = self.provision_dead_letters(spec).await?;
        Ok(Box::new(DeadLetterReader::open(&self.client, &topic, self.topic(&spec.destination)?, spec, purpose).await?))
    }

    async fn close(&self) {
        self.client.close();
    }
}
