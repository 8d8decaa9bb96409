//! Looks at topics, and creates them. Everything here blocks.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use binder_core::spi::ConsumerSpec;
use binder_core::{Error, ErrorKind, Result};
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use crate::client::Log;
use crate::cluster::Cluster;
use crate::errors::{self, REQUEST_TIMEOUT};
use crate::monitor::Monitor;
use crate::options::TopicOptions;
use crate::threads::Detached;

/// It divides evenly among 1, 2, 3, 4, 6 and 12 members.
const DEFAULT_PARTITIONS: u32 = 12;

/// What the cluster says of a topic that exists.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub partitions: NonZeroU32,
    /// A partition that no broker serves.
    pub leaderless: Option<i32>,
}

pub(crate) fn shape<C: ClientContext>(client: &Client<C>, topic: &str, timeout: Duration) -> Result<Option<Shape>> {
    let metadata = client.fetch_metadata(Some(topic), timeout);
    shape_in(&metadata.map_err(|error| errors::from_client(format!("cannot look up topic `{topic}`"), error))?, topic)
}

pub(crate) fn shape_in(metadata: &Metadata, topic: &str) -> Result<Option<Shape>> {
    let failed = |code| errors::from_code(format!("cannot look up topic `{topic}`"), code);
    let found = metadata.topics().first().ok_or_else(|| failed(Code::BadMessage))?;
    match found.error().map(Code::from) {
        Some(Code::UnknownTopicOrPartition) => Ok(None),
        Some(code) => Err(failed(code)),
        None => {
            let count = u32::try_from(found.partitions().len()).ok().and_then(NonZeroU32::new);
            let leaderless = found.partitions().iter().find(|it| it.leader() < 0).map(|partition| partition.id());
            Ok(Some(Shape { partitions: count.ok_or_else(|| failed(Code::LeaderNotAvailable))?, leaderless }))
        }
    }
}

/// The error for a topic that was provisioned and is gone. Provisioning it again is the cure.
pub(crate) fn missing(topic: &str) -> Error {
    Error::new(ErrorKind::Topology, format!("topic `{topic}` does not exist")).with_retryable(true)
}

/// The dead-letter topic: as configured, or as Spring names it.
pub(crate) fn dead_letter_name(spec: &ConsumerSpec) -> String {
    let group = spec.group.as_deref().unwrap_or("anonymous");
    spec.dead_letter_destination.clone().unwrap_or_else(|| format!("error.{}.{group}", spec.destination))
}

/// `replica-assignments` in the order of the partitions. It is `None` if one is missing.
pub(crate) fn replicas(options: &TopicOptions) -> Option<Vec<&[i32]>> {
    let of = |partition: usize| options.replica_assignments.get(&partition.to_string()).filter(|it| !it.0.is_empty());
    (0..options.replica_assignments.len()).map(|partition| Some(of(partition)?.0.as_slice())).collect()
}

/// A topic that a binding needs.
pub(crate) struct Wanted<'a> {
    pub name: &'a str,
    pub partitions: Option<u32>,
    pub options: &'a TopicOptions,
    /// The broker's topic settings, under those of `options`.
    pub defaults: &'a [(&'a str, &'a str)],
}

/// Creates the topic if it is missing, and returns how many partitions it has.
pub(crate) fn provision(cluster: &Cluster, monitor: &Monitor, wanted: &Wanted<'_>) -> Result<NonZeroU32> {
    let name = wanted.name;
    let at_least = match (monitor.shape(name)?, wanted.partitions) {
        (Some(shape), Some(count)) if cluster.options.auto_add_partitions && shape.partitions.get() < count => {
            add_partitions(cluster, name, count)?;
            count
        }
        (Some(shape), _) => return Ok(shape.partitions),
        (None, _) => {
            monitor.report_deleted(name);
            create(cluster, wanted)?;
            1
        }
    };
    errors::patiently(|| {
        let shape = monitor.shape(name)?.filter(|it| it.partitions.get() >= at_least && it.leaderless.is_none());
        shape.map(|shape| shape.partitions).ok_or_else(|| missing(name))
    })
}

fn create(cluster: &Cluster, wanted: &Wanted<'_>) -> Result<()> {
    let Wanted { name, options, .. } = wanted;
    if !cluster.options.auto_create_topics {
        let problem = format!("topic `{name}` does not exist: create it, or set the binder's `auto-create-topics`");
        return Err(Error::new(ErrorKind::Topology, problem));
    }
    let replicas = replicas(options).unwrap_or_default();
    let (partitions, replication) = if replicas.is_empty() {
        let factor = options.replication_factor.or(cluster.options.replication_factor);
        let factor = factor.map_or(-1, |factor| factor.get().into());
        (wanted.partitions.unwrap_or(DEFAULT_PARTITIONS).try_into(), TopicReplication::Fixed(factor))
    } else {
        (replicas.len().try_into(), TopicReplication::Variable(&replicas))
    };
    let own = options.properties.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let settings: BTreeMap<_, _> = wanted.defaults.iter().copied().chain(own).collect();
    let mut topic = NewTopic::new(name, partitions.unwrap_or(i32::MAX), replication);
    topic.config = settings.into_iter().collect();

    let what = format!("cannot create topic `{name}`");
    match wait(&what, admin(cluster)?.create_topics([&topic], &admin_options()))?.pop() {
        Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(errors::from_code(what, code)),
        _ => Ok(()),
    }
}

fn add_partitions(cluster: &Cluster, name: &str, count: u32) -> Result<()> {
    let what = format!("cannot add partitions to topic `{name}`");
    let partitions = NewPartitions::new(name, count as usize);
    match wait(&what, admin(cluster)?.create_partitions([&partitions], &admin_options()))?.pop() {
        // `InvalidPartitions` says that somebody else has added them.
        Some(Err((_, code))) if code != Code::InvalidPartitions => Err(errors::from_code(what, code)),
        _ => Ok(()),
    }
}

/// The settings of a topic that bear on writing to it.
#[derive(Default)]
pub(crate) struct Rules {
    pub max_bytes: Option<u64>,
    pub needs_keys: bool,
    pub stamps_on_append: bool,
}

/// Reads a topic's rules. They are empty if the broker does not let us see them.
pub(crate) fn rules(cluster: &Cluster, name: &str) -> Result<Rules> {
    let (admin, topic) = (admin(cluster)?, ResourceSpecifier::Topic(name));
    let what = format!("cannot read the settings of topic `{name}`");
    let Some(Ok(found)) = wait(&what, admin.describe_configs([&topic], &admin_options()))?.pop() else {
        return Ok(Rules::default());
    };
    let setting = |name| found.get(name).and_then(|entry| entry.value.as_deref()).unwrap_or_default();
    Ok(Rules {
        max_bytes: setting("max.message.bytes").parse().ok(),
        needs_keys: setting("cleanup.policy").contains("compact"),
        stamps_on_append: setting("message.timestamp.type") == "LogAppendTime",
    })
}

/// A client for one request. One that lived on would pile up its log, which rdkafka never reads.
fn admin(cluster: &Cluster) -> Result<Detached<AdminClient<Log>>> {
    Detached::new(cluster.admin().create(|log| log)?)
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT))
}

fn wait<T>(what: &str, request: impl Future<Output = KafkaResult<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.map_err(|source| Error::new(ErrorKind::Other, what).with_source(source))?;
    runtime.block_on(request).map_err(|error: KafkaError| errors::from_client(what, error))
}
