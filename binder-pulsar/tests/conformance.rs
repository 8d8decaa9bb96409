//! The behaviour that every binder shares, on a real Pulsar.

use std::process::ExitCode;

use binder_conformance::{Fault, Suite, Target};
use binder_core::spi::async_trait;
use binder_pulsar::Pulsar;
use serde_json::json;
use testkit::{Broker, Proxy, env};

fn main() -> ExitCode {
    Suite::new(Pulsar::new(), Broker::Pulsar.binder_yaml())
        .size_limit(5 << 20)
        .outage(Outage(Proxy::start(&Broker::Pulsar.address())))
        .full(BacklogQuota)
        .deletion(Deletion)
        .run()
}

/// A standalone broker has its clients stay at the address that they came in by, so they all stay behind the proxy.
struct Outage(Proxy);

#[async_trait]
impl Fault for Outage {
    async fn binder(&self) -> Option<String> {
        Some(format!("pulsar: {}", json!({ "url": self.0.address(), "admin-url": env("PULSAR_ADMIN") })))
    }

    async fn begin(&self, _: &Target) {
        self.0.refuse();
    }

    async fn end(&self, _: &Target) {
        self.0.resume();
    }
}

fn path(target: &Target, resource: &str) -> String {
    format!("persistent/public/default/{}{resource}", target.destination)
}

struct BacklogQuota;

#[async_trait]
impl Fault for BacklogQuota {
    async fn begin(&self, target: &Target) {
        let admin = Broker::Pulsar.admin();
        admin.post(&path(target, "/backlogQuota"), json!({ "limitSize": 0, "policy": "producer_request_hold" })).await;
        // The broker looks at quotas once a minute, and when a producer attaches.
        admin.put(&path(target, "/unload"), json!(null)).await;
    }

    async fn end(&self, target: &Target) {
        Broker::Pulsar.admin().delete(&path(target, "/backlogQuota")).await;
    }
}

struct Deletion;

#[async_trait]
impl Fault for Deletion {
    async fn begin(&self, target: &Target) {
        Broker::Pulsar.admin().delete(&path(target, "?force=true")).await;
    }
}
