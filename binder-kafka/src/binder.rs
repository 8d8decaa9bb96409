//! A connected cluster.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use binder_core::Result;
use binder_core::spi::{Binder, Binding, Connection, ConsumerSpec, DeadLetters, Producer, ProducerSpec, Purpose, Slot};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::consumer::KafkaBinding;
use crate::dead_letters::Reader;
use crate::groups::Groups;
use crate::monitor::{Monitor, Probing, TopicWatch};
use crate::options::{Keyless, Properties, TopicOptions};
use crate::producer::{KafkaProducer, RefusedBatches, Role};
use crate::topics::{self, Wanted};
use crate::{errors, factory, threads};

/// A dead letter must not be pushed out by later ones, nor replaced by one of the same key.
const DEAD_LETTER_TOPIC: [(&str, &str); 2] = [("retention.bytes", "-1"), ("cleanup.policy", "delete")];
/// Room for the headers that a message gains as a dead letter, so that one of the largest size still fits.
const DEAD_LETTER_HEADROOM: u64 = 64 * 1024;

pub(crate) struct KafkaBinder {
    session: Arc<Session>,
    probing: Mutex<Option<Probing>>,
}

/// What a binder's consumers and producers share. Its methods block.
pub(crate) struct Session {
    pub cluster: Cluster,
    pub groups: Groups,
    pub refused_batches: Arc<RefusedBatches>,
    /// Tells this process's members from those of other processes.
    pub server_id: String,
    monitor: Arc<Monitor>,
    warned_of_idle_workers: Mutex<HashSet<String>>,
}

impl Session {
    /// How many partitions a topic has, or `None` if it does not exist.
    pub(crate) fn partitions(&self, topic: &str) -> Result<Option<NonZeroU32>> {
        Ok(self.monitor.shape(topic)?.map(|shape| shape.partitions))
    }

    /// How many partitions a provisioned topic has, now and from now on.
    pub(crate) fn watch(&self, topic: &str) -> Result<(NonZeroU32, TopicWatch)> {
        let partitions = self.partitions(topic)?.ok_or_else(|| topics::missing(topic))?;
        let watch = self.monitor.watch(topic, partitions);
        let latest = watch.borrow().unwrap_or(partitions);
        Ok((latest, watch))
    }

    /// Warns, once for each binding, that it has more workers than partitions.
    pub(crate) fn warn_of_idle_workers(&self, binding: &str, topic: &str, partitions: NonZeroU32) {
        if self.warned_of_idle_workers.lock().insert(binding.to_owned()) {
            tracing::warn!(
                binding,
                topic,
                partitions = partitions.get(),
                "there are more workers than partitions, so some stay idle: add partitions, or let the workers share \
                 them with `distribution: shared` and `key-order: instance`"
            );
        }
    }

    fn provision_topic(&self, name: &str, partitions: Option<u32>, options: &TopicOptions) -> Result<NonZeroU32> {
        let partitions = partitions.max(self.cluster.options.min_partition_count.map(NonZeroU32::get));
        topics::provision(&self.cluster, &self.monitor, &Wanted { name, partitions, options, defaults: &[] })
    }

    fn provision_dead_letters(&self, spec: &ConsumerSpec, source_partitions: NonZeroU32) -> Result<()> {
        let options = factory::consumer_options(spec)?;
        let name = topics::dead_letter_name(spec);
        let is_new = self.partitions(&name)?.is_none();
        let source_limit = if is_new { topics::rules(&self.cluster, &spec.destination)?.max_bytes } else { None };
        let limit =
            source_limit.map(|limit| limit.saturating_add(DEAD_LETTER_HEADROOM).min(i32::MAX as u64).to_string());
        let limit = limit.as_deref().map(|limit| ("max.message.bytes", limit));
        let wanted = Wanted {
            name: &name,
            partitions: Some(options.dead_letter_partitions.unwrap_or(source_partitions).get()),
            options: &options.dead_letter_topic,
            defaults: &DEAD_LETTER_TOPIC.into_iter().chain(limit).collect::<Vec<_>>(),
        };
        topics::provision(&self.cluster, &self.monitor, &wanted).map(drop)
    }

    fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        let options = factory::consumer_options(spec)?;
        let partitions = self.provision_topic(&spec.destination, spec.partition_count, &options.topic)?;
        if spec.dead_letter {
            self.provision_dead_letters(spec, partitions)?;
        }
        self.groups.provision(&self.cluster, spec, partitions)
    }

    fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        let options = factory::producer_options(spec)?;
        let partitions = self.provision_topic(&spec.destination, spec.partition_count, &options.topic)?;
        let mut groups = spec.required_groups.iter();
        groups.try_for_each(|required| self.groups.provision(&self.cluster, &required.consumer, partitions))
    }

    fn producer(&self, topic: &str, properties: &Properties, role: Role) -> Result<Box<dyn Producer>> {
        Ok(Box::new(KafkaProducer::open(self, topic, properties, role)?))
    }
}

impl KafkaBinder {
    pub(crate) async fn connect(cluster: Cluster) -> Result<Self> {
        let (monitor, probing) = Monitor::connect(&cluster).await?;
        let session = Session {
            cluster,
            groups: Groups::default(),
            refused_batches: Arc::default(),
            server_id: random_id(),
            monitor,
            warned_of_idle_workers: Mutex::default(),
        };
        Ok(Self { session: Arc::new(session), probing: Mutex::new(Some(probing)) })
    }

    /// Runs blocking work for a binding.
    async fn run<S, T>(&self, spec: &S, work: impl FnOnce(&Arc<Session>, &S) -> Result<T> + Send + 'static) -> Result<T>
    where
        S: Clone + Send + Sync + 'static,
        T: Send + 'static,
    {
        // Each request would otherwise wait out its timeout, and then say less.
        if let Connection::Recovering(error) = self.connection() {
            return Err(error);
        }
        let (session, spec) = (Arc::clone(&self.session), spec.clone());
        threads::unblock(move || work(&session, &spec)).await
    }
}

/// A name that no other process has, even if the host program has seeded the thread's generator.
pub(crate) fn random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

#[async_trait]
impl Binder for KafkaBinder {
    fn connection(&self) -> Connection {
        self.session.monitor.connection()
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        self.run(spec, |session, spec| session.provision_consumer(spec)).await
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        self.run(spec, |session, spec| session.provision_producer(spec)).await
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        let binding = self.run(spec, move |session, spec| KafkaBinding::open(session, spec, slot)).await?;
        binding.joined().await?;
        Ok(Box::new(binding))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        self.run(spec, |session, spec| {
            let options = factory::producer_options(spec)?;
            session.producer(&spec.destination, &options.properties, Role::Messages(options.keyless))
        })
        .await
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.run(spec, |session, spec| {
            // The dead-letter topic may have been deleted while the binding lived on.
            let source = &spec.destination;
            let partitions = errors::patiently(|| session.partitions(source)?.ok_or_else(|| topics::missing(source)))?;
            session.provision_dead_letters(spec, partitions)?;
            let stamps_on_append = topics::rules(&session.cluster, source)?.stamps_on_append;
            let role = Role::DeadLetters { source: source.clone(), stamps_on_append };
            let options = factory::consumer_options(spec)?;
            session.producer(&topics::dead_letter_name(spec), &options.dead_letter_properties, role)
        })
        .await
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        self.run(spec, |session, spec| {
            let options = factory::consumer_options(spec)?;
            session.producer(&spec.destination, &options.dead_letter_properties, Role::Messages(Keyless::Rotate))
        })
        .await
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        let will_settle = purpose == Purpose::Replay;
        Ok(Box::new(self.run(spec, move |session, spec| Reader::open(session, spec, will_settle)).await?))
    }

    async fn close(&self) {
        self.probing.lock().take();
    }
}
