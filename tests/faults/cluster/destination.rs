//! A test's own destination and group, and their names on the broker.

use testkit::{Broker, Cluster, fresh};

pub(super) const PARTITIONS: usize = 4;

pub(super) struct Destination {
    broker: Broker,
    pub(super) name: String,
    pub(super) group: String,
    /// Layers of YAML. They bind `jobs-out` and `jobs-in`.
    pub(super) layers: Vec<String>,
}

impl Destination {
    /// With no setting but the names.
    pub(super) fn on_defaults(cluster: &Cluster) -> Self {
        let (name, group) = (fresh("jobs"), fresh("workers"));
        let bindings = format!(
            "
bindings:
  jobs-out: {{ destination: {name}, producer: {{ required-groups: [{group}] }} }}
  jobs-in: {{ destination: {name}, group: {group} }}
"
        );
        Self { broker: cluster.broker(), name, group, layers: vec![cluster.config_header(), bindings] }
    }

    /// A quorum queue, or a topic of [`PARTITIONS`], with three replicas on Kafka.
    pub(super) fn replicated(cluster: &Cluster) -> Self {
        let partitions =
            format!("bindings: {{ jobs-in.partition-count: {PARTITIONS}, jobs-out.partition-count: {PARTITIONS} }}");
        let destination = Self::on_defaults(cluster);
        match cluster.broker() {
            Broker::Rabbit => destination.with("bindings.jobs-in.consumer.rabbit.queue-type: quorum"),
            Broker::Kafka => destination.with(partitions).with("binders.kafka.replication-factor: 3"),
            Broker::Pulsar => destination.with(partitions),
            other => panic!("this is not written for a cluster of {other}"),
        }
    }

    pub(super) fn with(mut self, layer: impl Into<String>) -> Self {
        self.layers.push(layer.into());
        self
    }

    /// The queue or topic that holds the group's messages.
    pub(super) fn source(&self) -> String {
        match self.broker {
            Broker::Rabbit => format!("{}.{}", self.name, self.group),
            Broker::Kafka | Broker::Pulsar => self.name.clone(),
            other => panic!("this is not written for a cluster of {other}"),
        }
    }

    pub(super) fn dead_letters(&self) -> String {
        let Self { name, group, .. } = self;
        match self.broker {
            Broker::Rabbit => format!("{name}.{group}.dlq"),
            Broker::Kafka => format!("error.{name}.{group}"),
            Broker::Pulsar => format!("{name}-{group}-DLQ"),
            other => panic!("this is not written for a cluster of {other}"),
        }
    }
}
