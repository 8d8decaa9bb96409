//! A broker that stalls, dies and comes back empty.

use std::time::Duration;

use binder_core::Service;
use testkit::{Broker, PrivateBroker, eventually, within};

use crate::harness::Scene;

async fn until_ready(services: [&Service; 2], is_ready: bool) {
    let agree = || services.iter().all(|service| service.health().is_ready() == is_ready);
    eventually(&format!("readiness is {is_ready}"), async || agree()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_bindings_tell_each_outage_and_recover_from_it() {
    let broker = PrivateBroker::builder(Broker::Kafka).behind_proxy().start().await;
    let scene = Scene::at(&broker.address(), 2);
    let server = scene.server("").await;
    let (service, sender) = scene.sender("send-timeout: 2m").await;
    let services = [&server.service, &service];

    for outage in ["stall", "kill", "wipe"] {
        match outage {
            "stall" => broker.proxy().stall(),
            "kill" => broker.kill().await,
            _ => broker.wipe().await,
        }
        until_ready(services, false).await;
        let reported = service.health().binding("out").unwrap().error.clone().unwrap();
        assert!(reported.contains(&broker.address()), "{reported}");
        let confirmation = sender.enqueue(outage).await.unwrap();
        match outage {
            "stall" => broker.proxy().resume(),
            _ => broker.restart().await,
        }
        confirmation.await.unwrap();
        server.until_seen(outage).await;
        until_ready(services, true).await;
    }

    // Nothing that is left may wait for the broker: the runtime ends with the test.
    broker.proxy().stall();
    let _unconfirmed = sender.enqueue("never").await.unwrap();
    for service in services {
        let _ = within("the shutdown", service.shutdown_within(Duration::from_secs(1))).await;
    }
}
