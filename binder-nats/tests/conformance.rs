//! The conformance suite, on the shared server.

use std::process::ExitCode;

use binder_conformance::{Fault, Suite, Target};
use binder_core::spi::async_trait;
use binder_nats::Nats;
use serde_json::{Value, json};
use testkit::{Broker, Proxy};

#[path = "nats/admin.rs"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod admin;

use admin::Admin;

struct Outage(Proxy);

#[async_trait]
impl Fault for Outage {
    async fn binder(&self) -> Option<String> {
        Some(format!("nats: {{ url: '{}' }}", self.0.address()))
    }

    async fn begin(&self, _: &Target) {
        self.0.refuse();
    }

    async fn end(&self, _: &Target) {
        self.0.resume();
    }
}

struct Full;

impl Full {
    async fn limit(stream: &str, messages: i64) {
        let admin = Admin::shared().await;
        let mut config = admin.stream(stream).await["config"].take();
        config["max_msgs"] = json!(messages);
        admin.call(&format!("STREAM.UPDATE.{stream}"), config).await;
    }
}

#[async_trait]
impl Fault for Full {
    async fn begin(&self, target: &Target) {
        Self::limit(&target.destination, 10).await;
    }

    async fn end(&self, target: &Target) {
        Self::limit(&target.destination, -1).await;
    }
}

struct Deletion;

#[async_trait]
impl Fault for Deletion {
    async fn begin(&self, Target { destination, group, .. }: &Target) {
        let admin = Admin::shared().await;
        for stream in [format!("{destination}+{group}+dlq"), destination.clone()] {
            admin.call(&format!("STREAM.DELETE.{stream}"), Value::Null).await;
        }
    }
}

fn main() -> ExitCode {
    let suite = Suite::new(Nats::new(), Broker::Nats.binder_yaml()).size_limit(1 << 20);
    suite.outage(Outage(Proxy::start(&Broker::Nats.address()))).full(Full).deletion(Deletion).run()
}
