//! A broker as the harness sees it. Each destination has one group, [`GROUP`](contender::GROUP).

mod kafka;
mod pulsar;
mod rabbit;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use contender::Broker;
use testkit::PrivateBroker;

#[async_trait(?Send)]
pub trait Admin {
    async fn create(&self, destination: &str) -> Result<()>;

    /// How many messages the group has not acknowledged, by the broker's own count.
    async fn backlog(&self, destination: &str) -> Result<u64>;

    /// Discards the backlog.
    async fn clear(&self, destination: &str) -> Result<()>;

    /// Keeps acknowledged messages, where the broker can, for [`rewind`](Self::rewind).
    async fn retain(&self, _destination: &str) -> Result<()> {
        Ok(())
    }

    /// Puts the retained messages back in the backlog.
    async fn rewind(&self, _destination: &str) -> Result<()> {
        Ok(())
    }

    /// Whether the group has this many members and has shared out its work, where that takes time.
    async fn is_settled(&self, _members: usize, _group: &str) -> Result<bool> {
        Ok(true)
    }

    async fn delete(&self, destination: &str) -> Result<()>;
}

pub struct Rig {
    pub broker: Broker,
    pub address: String,
    pub admin: Box<dyn Admin>,
    _own: Option<PrivateBroker>,
}

impl Rig {
    pub async fn start(broker: Broker) -> Result<Self> {
        let (kind, variable, settings): (_, _, &[&str]) = match broker {
            Broker::Rabbit => (testkit::Broker::Rabbit, "RABBIT_URL", rabbit::SETTINGS),
            Broker::Kafka => (testkit::Broker::Kafka, "KAFKA_BROKERS", kafka::SETTINGS),
            Broker::Pulsar => (testkit::Broker::Pulsar, "PULSAR_URL", pulsar::SETTINGS),
            Broker::Memory => bail!("the memory binder has no broker"),
        };
        let own = match std::env::var_os(variable) {
            Some(_) => None,
            None => {
                Some(settings.iter().fold(PrivateBroker::builder(kind), |own, line| own.config(line)).start().await)
            }
        };
        let address = own.as_ref().map_or_else(|| kind.address(), PrivateBroker::address);
        let admin: Box<dyn Admin> = match kind {
            testkit::Broker::Rabbit => Box::new(rabbit::Rabbit::connect(&address).await?),
            testkit::Broker::Kafka => Box::new(kafka::Kafka::connect(&address)?),
            testkit::Broker::Pulsar => {
                Box::new(pulsar::Pulsar(own.as_ref().map_or_else(|| kind.admin(), PrivateBroker::admin)))
            }
        };
        Ok(Self { broker, address, admin, _own: own })
    }

    pub async fn fresh_destination(&self, prefix: &str) -> Result<String> {
        let name = testkit::fresh(prefix);
        self.admin.create(&name).await?;
        Ok(name)
    }
}

/// Repeats `check` until it succeeds, since a broker's counts trail its clients a little.
pub async fn eventually<T>(patience: Duration, check: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(20)).await,
            outcome => return outcome,
        }
    }
}
