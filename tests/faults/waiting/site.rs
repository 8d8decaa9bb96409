//! Where the messages wait: on a single broker, or on a cluster.

use std::fmt;
use std::time::Duration;

use testkit::{Broker, Cluster, Node, PrivateBroker, fresh, within};

use super::roles::PARKED;
use crate::single_node::short_heartbeats;
use crate::worker::app;

pub(crate) enum Site<'a> {
    Single(Broker, &'a PrivateBroker),
    Cluster(&'a Cluster),
}

pub(super) struct Bindings {
    destination: String,
    layers: Vec<String>,
}

impl Bindings {
    /// The bystander has `retry-later` too, so that it has its own place for retries, which must stay empty.
    pub(super) fn layers(&self, step: Duration) -> Vec<String> {
        let retry_later = |name| format!("bindings.{name}.consumer.retry-later: [{}s]", step.as_secs());
        self.layers.iter().cloned().chain(["failing-in", "bystander-in"].map(retry_later)).collect()
    }
}

impl Site<'_> {
    pub(super) fn bindings(&self) -> Bindings {
        let (header, bystanders_queue) = match self {
            Site::Single(_, broker) => (broker.config_header(), "classic"),
            Site::Cluster(cluster) => (cluster.config_header(), "quorum"),
        };
        let destination = fresh("reminders");
        let shared = format!("destination: {destination}, partition-count: 2, max-delay: {}s", PARKED.as_secs());
        let consumer = |group, queue| {
            format!(
                "{shared}, group: {destination}-{group}, consumer: {{ max-attempts: 1, rabbit.queue-type: {queue} }}"
            )
        };
        let (failing, bystander) = (consumer("failing", "quorum"), consumer("bystander", bystanders_queue));
        let bindings = format!(
            "
bindings:
  jobs-out: {{ {shared} }}
  failing-in: {{ {failing} }}
  bystander-in: {{ {bystander} }}
"
        );
        Bindings { destination, layers: vec![header, short_heartbeats(self.broker()).to_owned(), bindings] }
    }

    /// The node to kill. It is made to lead a queue or partition in which delayed messages wait, and one for retries.
    pub(super) async fn prepare_victim(&self, bindings: &Bindings, step: Duration) -> Node {
        let Site::Cluster(cluster) = self else { return 1 };
        within("provisioning", app(&bindings.layers(step)).provision()).await.unwrap();
        let (name, group) = (&bindings.destination, format!("{}-failing", bindings.destination));
        // On RabbitMQ and Kafka, these are the ladders' levels of 8 seconds.
        let (delayed, retries, partition) = match cluster.broker() {
            Broker::Rabbit => {
                (format!("{name}.multibinder-delay.8s"), format!("{name}.{group}.multibinder-retry.8s"), 0)
            }
            Broker::Kafka => (format!("{name}.multibinder-delay"), format!("{name}.multibinder-wait.{group}"), 4),
            Broker::Pulsar => (name.clone(), format!("multibinder.{name}.{group}.retry"), 0),
            other => panic!("this is not written for a cluster of {other}"),
        };
        let node = cluster.leaders(&delayed).await[partition];
        cluster.move_leader(&retries, partition, node).await;
        node
    }

    pub(super) async fn kill(&self, node: Node) {
        match self {
            Site::Single(_, broker) => broker.kill().await,
            Site::Cluster(cluster) => cluster.kill(node).await,
        }
    }

    /// A cluster must deliver everything without the node.
    pub(super) async fn resume_service(&self) {
        if let Site::Single(_, broker) = self {
            broker.restart().await;
        }
    }

    pub(super) async fn make_whole(&self, node: Node) {
        if let Site::Cluster(cluster) = self {
            cluster.restart(node).await;
            cluster.until_healthy().await;
        }
    }

    fn broker(&self) -> Broker {
        match self {
            Site::Single(kind, _) => *kind,
            Site::Cluster(cluster) => cluster.broker(),
        }
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.broker(), if matches!(self, Site::Cluster(_)) { " cluster" } else { "" })
    }
}
