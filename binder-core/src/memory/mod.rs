//! The binder that needs no broker.

mod broker;
mod endpoints;
mod queue;

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use broker::MemoryBinder;
pub(crate) use broker::{Address, Broker, Owner};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Result;
use crate::spi::{
    Binder, BinderFactory, BinderSpec, Capabilities, ConsumerSpec, Distribution, Effect, KeyOrder, Plan, ProducerSpec,
    Schemas,
};

/// The `memory` binder. It honours consumer priority, message priority and `spread` as RabbitMQ does.
///
/// Every `App` has one of its own. To let several share messages, as servers share a broker, give each a clone of the
/// same value. Each entry of `binders` is a separate broker.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<HashMap<String, Arc<Broker>>>>);

/// The keys of a `binders` entry.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
struct Options {
    /// How many messages may wait for one group, before sends wait.
    max_length: NonZeroUsize,
    /// The largest payload, in bytes.
    max_message_size: NonZeroUsize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_length: const { NonZeroUsize::new(100_000).unwrap() },
            max_message_size: const { NonZeroUsize::new(16 << 20).unwrap() },
        }
    }
}

/// The keys of `consumer.memory`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct ConsumerOptions {
    /// How many messages may wait for this group, before sends wait.
    max_length: Option<NonZeroUsize>,
}

/// The keys of `producer.memory`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProducerOptions {}

impl Memory {
    pub(crate) const KIND: &str = "memory";

    /// A binder with no messages.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn broker(&self, name: &str) -> Arc<Broker> {
        Arc::clone(self.0.lock().entry(name.to_owned()).or_default())
    }

    pub(crate) fn brokers(&self) -> Vec<Arc<Broker>> {
        self.0.lock().values().cloned().collect()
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
        let ladder = || match spec.distribution {
            Distribution::Spread => format!("priority {top} down to {}", top + 1 - spec.max_concurrency as i64),
            Distribution::Shared => format!("priority {top}"),
        };
        let partitioning = [("partition-count", spec.partition_count), ("instance-index", spec.instance_index)];
        Ok(Plan {
            names,
            consumer_priority: consumer_priority(spec, ladder),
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
        Ok(Arc::new(MemoryBinder { broker: self.broker(&spec.name), options: spec.options.parse()? }))
    }
}

pub(crate) fn dead_letter_destination(spec: &ConsumerSpec) -> String {
    let by_default = || format!("{}.{}.dlq", spec.destination, spec.group.as_deref().unwrap_or_default());
    spec.dead_letter_destination.clone().unwrap_or_else(by_default)
}

fn consumer_priority(spec: &ConsumerSpec, native: impl FnOnce() -> String) -> Effect {
    match (spec.consumer_priority, spec.distribution) {
        (None, Distribution::Shared) => Effect::Unset,
        _ if spec.key_order == KeyOrder::Group => Effect::Ignored(
            "`key-order: group` serves the member that joined first; use `key-order: instance` to rank members"
                .to_owned(),
        ),
        _ => Effect::Applied(native()),
    }
}

fn queue_max_priority(spec: &ConsumerSpec) -> Effect {
    spec.queue_max_priority.map_or(Effect::Unset, |most| Effect::Applied(format!("priorities 0 to {most}")))
}

fn unpartitioned(key: &str) -> String {
    format!("`{key}` has no effect: memory has no partitions; `key-order` keeps a key's messages in order")
}
