//! `provision`, and what every command does about a broker that is down or says no.

use futures_util::future::join_all;
use serde_json::json;
use testkit::{Broker, Proxy, env};

use crate::harness::{Site, on_each_broker};

const CONNECTING: [&str; 6] = ["provision", "send out", "receive in", "work in", "dlq list in", "dlq replay in"];

on_each_broker!(provision_makes_every_group, a_broker_that_is_down_is_given_up_on);
on_each_broker!([rabbit Rabbit, kafka Kafka, pulsar Pulsar, postgres Postgres]: a_wrong_secret_fails_at_once);

/// Runs each command that connects, and expects all to fail with these words.
async fn all_fail(site: &Site, flags: &str, parts: &[&str]) -> Vec<String> {
    let runs = CONNECTING.map(async |command| {
        let job = if command.starts_with("work") { "-- cat" } else { "" };
        site.run(&format!("{command} {flags} {job}")).await.failed(1, parts).stderr
    });
    join_all(runs).await
}

/// A site whose only way to the broker is this proxy.
fn behind(proxy: &Proxy, broker: Broker) -> Site {
    Site::unprovisioned(&broker.config_header().replace(&host_and_port(broker), &proxy.address()), "")
}

fn host_and_port(broker: Broker) -> String {
    broker.address().rsplit("//").next().unwrap().to_owned()
}

async fn provision_makes_every_group(broker: Broker) {
    let site = Site::on(broker, "");
    for _ in 0..2 {
        assert!(site.run("provision").await.succeeded().text().contains(&site.destination));
    }
    // `other-in` is not a required group of `out`, and has never run.
    site.send(["kept"]).await;
    assert_eq!(site.run("receive other-in --count 1").await.succeeded().text(), "kept\n");
    assert!(site.dead_letters().await.is_empty());
}

async fn a_broker_that_is_down_is_given_up_on(broker: Broker) {
    let proxy = Proxy::start(&host_and_port(broker));
    let site = behind(&proxy, broker);
    for fault in [Proxy::refuse, Proxy::stall] {
        proxy.resume();
        fault(&proxy);
        all_fail(&site, "--connect-timeout 2s", &["gave up after 2s", "--connect-timeout"]).await;
    }
}

#[tokio::test]
async fn a_broker_that_comes_up_in_time_is_used() {
    let proxy = Proxy::start(&host_and_port(Broker::Rabbit));
    let site = behind(&proxy, Broker::Rabbit);
    proxy.refuse();
    let mut receiver = site.start("receive in --count 1");
    receiver.wait_for_log("WARN").await;
    proxy.resume();
    site.send(["late"]).await;
    assert_eq!(receiver.wait().await.succeeded().text(), "late\n");
}

#[tokio::test]
async fn an_outage_is_not_taken_for_idleness() {
    let proxy = Proxy::start(&host_and_port(Broker::Rabbit));
    let site = behind(&proxy, Broker::Rabbit);
    let mut receiver = site.start("receive in --idle-exit 10s --connect-timeout 10s");
    receiver.wait_for_log("receiving from").await;
    proxy.refuse();
    proxy.cut();
    receiver.wait().await.failed(1, &["gave up after 10s"]);
}

async fn a_wrong_secret_fails_at_once(broker: Broker) {
    let binder = match broker {
        Broker::Rabbit => json!({ "url": broker.address(), "username": env("RABBIT_USERNAME"), "password": "hunter2" }),
        Broker::Kafka => {
            json!({ "brokers": env("KAFKA_SASL_BROKERS"), "username": env("KAFKA_USERNAME"), "password": "hunter2" })
        }
        Broker::Pulsar => json!({ "url": broker.address(), "token": "hunter2" }),
        Broker::Postgres => json!({ "url": broker.address(), "username": "nobody", "password": "hunter2" }),
        other => panic!("this is not written for {other}"),
    };
    let site = Site::unprovisioned(&format!("default-binder: {broker}\nbinders: {{ {broker}: {binder} }}\n"), "");
    let cause = if broker == Broker::Kafka { "Invalid username or password" } else { "refused" };
    // Retrying for an hour would outlast the test's patience.
    for stderr in all_fail(&site, "--connect-timeout 1h", &[cause]).await {
        assert!(!stderr.contains("hunter2"), "{stderr}");
    }
}

#[tokio::test]
async fn a_queue_with_other_arguments_is_named_with_the_way_out() {
    let site = Site::on(Broker::Rabbit, "");
    site.run("provision").await.succeeded();
    site.write("changed.yaml", "bindings.in.consumer.queue-max-priority: 5");
    let queue = format!("{}.{}", site.destination, site.group);
    for command in ["provision", "receive in"] {
        let outcome = site.run(&format!("{command} -c bindings.yaml -c changed.yaml")).await;
        outcome.failed(1, &[&queue, "x-max-priority", "elete"]);
    }
}
