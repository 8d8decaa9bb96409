//! The binder that needs no broker.

mod binder;
mod broker;
mod endpoints;
mod inbox;
mod options;
mod queue;
mod schedule;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::binder::MemoryBinder;
pub(crate) use self::broker::{Address, Broker, Owner};
pub(crate) use self::options::dead_letter_destination;
use self::options::{ConsumerOptions, Options, ProducerOptions, consumer_priority, queue_max_priority};
use crate::Result;
use crate::spi::{
    Binder, BinderFactory, BinderSpec, Capabilities, ConsumerSpec, Distribution, Plan, ProducerSpec, Schemas,
};

/// The `memory` binder. It honours consumer priority, message priority and `spread`.
///
/// Every `App` has one of its own. To let several share messages, as servers share a broker, give each a clone of the
/// same value. Each entry of `binders` is a separate broker.
///
/// ```
/// # use binder_core::spi::Registry;
/// # use binder_core::{App, Config, Memory};
/// # #[tokio::main] async fn main() -> binder_core::Result<()> {
/// let (broker, (seen, mut received)) = (Memory::new(), tokio::sync::mpsc::unbounded_channel());
/// let config = Config::from_yaml("{ default-binder: memory, bindings: { jobs: { group: workers } } }")?;
/// let server = || App::new(config.clone(), Registry::new()).binder(broker.clone());
///
/// let _worker = server().consume("jobs", move |job: String| std::future::ready(seen.send(job))).start().await?;
/// server().start().await?.sender("jobs")?.send("resize").await?;
/// assert_eq!(received.recv().await.unwrap(), "resize");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Memory {
    brokers: Arc<Mutex<HashMap<String, Arc<Broker>>>>,
    recording: Option<Recording>,
}

/// Under a test harness, what every producer sends is kept.
#[derive(Clone, Copy)]
pub(crate) struct Recording {
    /// Whether what keeps it does not count as a group, where the harness has not said otherwise.
    pub(crate) only_observes: bool,
}

impl Memory {
    pub(crate) const KIND: &str = options::KIND;

    /// A binder with no messages.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn recording(recording: Recording) -> Self {
        Self { recording: Some(recording), ..Self::default() }
    }

    pub(crate) fn broker(&self, name: &str) -> Arc<Broker> {
        Arc::clone(self.brokers.lock().entry(name.to_owned()).or_default())
    }

    pub(crate) fn brokers(&self) -> Vec<Arc<Broker>> {
        self.brokers.lock().values().cloned().collect()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

#[async_trait]
impl BinderFactory for Memory {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            consumer_priority: true,
            message_priority: true,
            reports_unroutable: true,
            ordered_sends: true,
            replays_to_group: true,
            delays: true,
            database: true,
            in_process: true,
            ..Capabilities::default()
        }
    }

    fn schemas(&self) -> Schemas {
        Schemas::of::<Options, ConsumerOptions, ProducerOptions>()
    }

    fn check_binder(&self, spec: &BinderSpec) -> Result<Vec<String>> {
        spec.options.parse::<Options>()?;
        let set = ["username", "password", "tls"].into_iter().filter(|key| spec.source.is_set(key));
        Ok(set.map(|key| format!("`{key}` has no effect: memory has no connection; remove it")).collect())
    }

    fn check_consumer_section(&self, spec: &ConsumerSpec) -> Result<()> {
        spec.section(Self::KIND).parse::<ConsumerOptions>().map(drop)
    }

    fn check_producer_section(&self, spec: &ProducerSpec) -> Result<()> {
        spec.section(Self::KIND).parse::<ProducerOptions>().map(drop)
    }

    fn plan_consumer(&self, spec: &ConsumerSpec) -> Result<Plan> {
        self.check_consumer_section(spec)?;
        let mut names = vec![("destination", spec.destination.clone())];
        names.extend(spec.group.clone().map(|group| ("group", group)));
        names.extend(spec.dead_letter.then(|| ("dead-letter destination", dead_letter_destination(spec))));
        let top = i64::from(spec.consumer_priority.unwrap_or(0));
        let ranks = || match spec.distribution {
            Distribution::Spread => format!("priority {top} down to {}", top + 1 - spec.max_concurrency as i64),
            Distribution::Shared => format!("priority {top}"),
        };
        let partitioning = [("partition-count", spec.partition_count), ("instance-index", spec.instance_index)];
        Ok(Plan {
            names,
            consumer_priority: consumer_priority(spec, ranks),
            queue_max_priority: queue_max_priority(spec),
            counts_deliveries: true,
            warnings: partitioning.into_iter().filter_map(|(key, value)| value.map(|_| unpartitioned(key))).collect(),
        })
    }

    fn plan_producer(&self, spec: &ProducerSpec) -> Result<Plan> {
        self.check_producer_section(spec)?;
        let warnings = spec.partition_count.iter().map(|_| unpartitioned("partition-count")).collect();
        Ok(Plan { names: vec![("destination", spec.destination.clone())], warnings, ..Plan::default() })
    }

    async fn connect(&self, spec: &BinderSpec) -> Result<Arc<dyn Binder>> {
        Ok(Arc::new(MemoryBinder::connect(self.broker(&spec.name), spec.options.parse()?, self.recording)))
    }
}

fn unpartitioned(key: &str) -> String {
    format!("`{key}` has no effect: memory has no partitions; `key-order` keeps a key's messages in order")
}
