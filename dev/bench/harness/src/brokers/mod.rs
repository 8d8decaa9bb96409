//! A broker as the harness sees it. Each destination has one group, [`GROUP`](contender::GROUP).

mod admin;
mod kafka;
mod pulsar;
mod rabbit;

use std::time::Duration;

use admin::Admin;
pub use admin::eventually;
use anyhow::{Context, Result, bail};
use contender::Broker;
use testkit::PrivateBroker;

use crate::relay::Relay;

pub struct BrokerInstance {
    pub broker: Broker,
    /// Without the relay.
    pub address: String,
    pub admin: Box<dyn Admin>,
    relay: Option<Relay>,
    _own: Option<PrivateBroker>,
}

impl BrokerInstance {
    pub async fn start(broker: Broker) -> Result<Self> {
        let (kind, variable, settings): (_, _, &[&str]) = match broker {
            Broker::Rabbit => (testkit::Broker::Rabbit, "RABBIT_URL", rabbit::SETTINGS),
            Broker::Kafka => (testkit::Broker::Kafka, "KAFKA_BROKERS", kafka::SETTINGS),
            Broker::Pulsar => (testkit::Broker::Pulsar, "PULSAR_URL", pulsar::SETTINGS),
            Broker::Memory => bail!("the memory binder has no broker"),
        };
        let (own, relay) = match std::env::var_os(variable) {
            Some(_) => (None, None),
            None => {
                let listener = Relay::listen()?;
                let builder = PrivateBroker::builder(kind).relayed_from(listener.local_addr()?.port());
                let own = settings.iter().fold(builder, |builder, line| builder.config(line)).start().await;
                let relay = Relay::start(listener, own.relay_target())?;
                (Some(own), Some(relay))
            }
        };
        let address = own.as_ref().map_or_else(|| kind.address(), PrivateBroker::address);
        let admin: Box<dyn Admin> = match kind {
            testkit::Broker::Rabbit => Box::new(rabbit::Rabbit::connect(&address).await?),
            testkit::Broker::Kafka => Box::new(kafka::Kafka::connect(&address)?),
            testkit::Broker::Pulsar => {
                Box::new(pulsar::Pulsar(own.as_ref().map_or_else(|| kind.admin(), PrivateBroker::admin)))
            }
            other => panic!("this is not written for {other}"),
        };
        Ok(Self { broker, address, admin, relay, _own: own })
    }

    /// The address with this round trip, which from now on is that of every relayed connection.
    pub fn address_at(&self, round_trip_ms: u32) -> Result<String> {
        if round_trip_ms == 0 {
            return Ok(self.address.clone());
        }
        let relay = self.relay.as_ref().context("a broker that is already running takes `--round-trips 0`")?;
        relay.set_round_trip(Duration::from_millis(round_trip_ms.into()));
        let (host, _) = self.address.rsplit_once(':').context("the broker's address has no port")?;
        Ok(format!("{host}:{}", relay.port))
    }

    pub fn relayed_bytes(&self) -> u64 {
        self.relay.as_ref().map_or(0, Relay::bytes)
    }

    pub async fn fresh_destination(&self, prefix: &str, size: usize) -> Result<String> {
        let name = testkit::fresh(prefix);
        self.admin.create(&name, size).await?;
        Ok(name)
    }
}
