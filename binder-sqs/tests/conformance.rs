//! The behaviour that every binder shares, on the emulator and within AWS's limits.

mod gateway;

use std::process::ExitCode;

use binder_conformance::{Fault, Suite, Target};
use binder_core::spi::async_trait;
use binder_sqs::Sqs;
use serde_json::json;
use testkit::Proxy;

use crate::gateway::{Gateway, THROTTLED, Verdict, binder_yaml};

fn main() -> ExitCode {
    let (gateway, throttling) = (Gateway::start(), Gateway::start());
    let outcome = Suite::new(Sqs::new(), binder_yaml(&gateway.address(), ""))
        .size_limit(1 << 20)
        // Some cases make hundreds of calls one after another, to an emulator that all of them share.
        .patience(testkit::PATIENCE)
        .outage(Outage(Proxy::start(&gateway.address())))
        .full(Throttling(throttling.clone()))
        .deletion(Deletion)
        .run();
    assert_eq!([gateway.violations(), throttling.violations()].concat(), [""; 0], "requests that AWS would refuse");
    outcome
}

struct Outage(Proxy);

#[async_trait]
impl Fault for Outage {
    async fn binder(&self) -> Option<String> {
        Some(binder_yaml(&self.0.address(), ""))
    }

    async fn begin(&self, _: &Target) {
        self.0.refuse();
    }

    async fn end(&self, _: &Target) {
        self.0.resume();
    }
}

/// A queue is never full, so throttling is the only backpressure there is.
struct Throttling(Gateway);

#[async_trait]
impl Fault for Throttling {
    async fn binder(&self) -> Option<String> {
        Some(binder_yaml(&self.0.address(), ""))
    }

    async fn begin(&self, target: &Target) {
        let topic = format!("{}.fifo", target.destination);
        self.0.set_rule(move |call| if call.is_send() && call.subject() == topic { THROTTLED } else { Verdict::Pass });
    }

    async fn end(&self, _: &Target) {
        self.0.set_rule(|_| Verdict::Pass);
    }
}

struct Deletion;

#[async_trait]
impl Fault for Deletion {
    async fn begin(&self, Target { destination, group, .. }: &Target) {
        let answer = gateway::sqs("DeleteQueue", &format!("{destination}_{group}.fifo"), json!({}));
        assert!(answer["__type"].is_null(), "{answer}");
    }
}
