//! `bridge`, by the steps of `docs/changing-broker.md`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use testkit::{Broker, eventually};

use crate::harness::{Process, Site};

const PAGE: &str = include_str!("../../../docs/changing-broker.md");
const KEYS: usize = 3;
/// How many messages are sent during each step.
const ROUND: usize = 30;

macro_rules! moves {
    ($($name:ident: $old:ident => $new:ident,)+) => {$(
        #[tokio::test]
        async fn $name() {
            live_traffic_moves(Broker::$old, Broker::$new).await
        }
    )+};
}

moves! {
    from_rabbit_to_nats: Rabbit => Nats,
    from_nats_to_kafka: Nats => Kafka,
    from_kafka_to_postgres: Kafka => Postgres,
    from_postgres_to_pulsar: Postgres => Pulsar,
    from_pulsar_to_sqs: Pulsar => Sqs,
    from_sqs_to_rabbit: Sqs => Rabbit,
}

/// The page's bindings, on these brokers and a fresh destination.
fn site(old: Broker, new: Broker) -> Site {
    let entry =
        |broker: Broker| broker.binder_yaml().replace(&format!("{broker}: {{"), &format!("{{ type: {broker}, "));
    let (_, bindings) = PAGE.split("```").nth(1).unwrap().split_once("\nbindings:").unwrap();
    let site = Site::with_config("");
    let quick = "kafka.properties: { session.timeout.ms: 10000, heartbeat.interval.ms: 500 }";
    let defaults = format!("defaults: {{ destination: {}, consumer: {{ {quick} }} }}", site.destination);
    let bindings = bindings.replace("solvers", &site.group);
    site.write(
        "bindings.yaml",
        format!("binders: {{ old: {}, new: {} }}\n{defaults}\nbindings:{bindings}", entry(old), entry(new)),
    );
    site
}

fn start(site: &Site, binder: &str, arguments: &str) -> Process {
    site.spawn(site.command(arguments).env("JOBS_BINDER", binder).stdin(Stdio::piped()), None)
}

fn job(number: usize) -> Value {
    let headers = json!({ "number": number, "shop": "Zürich" });
    json!({ "id": format!("job-{number}"), "payload": "resize", "key": (number % KEYS).to_string(), "headers": headers })
}

fn send_round(producer: &mut Process, round: usize) {
    let lines: String = (round * ROUND..(round + 1) * ROUND).map(|number| format!("{}\n", job(number))).collect();
    producer.child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
}

async fn finish(mut producer: Process) {
    drop(producer.child.stdin.take());
    producer.wait().await.succeeded();
}

async fn until_received(consumer: &Process, numbers: std::ops::Range<usize>) {
    let has = |number| consumer.stdout().contains(&format!("\"job-{number}\""));
    eventually(&format!("the jobs {numbers:?}"), async || numbers.clone().all(has)).await;
}

async fn live_traffic_moves(old: Broker, new: Broker) {
    let site = site(old, new);
    site.run("provision").await.succeeded();
    let (mut producer, consumer) =
        (start(&site, "old", "send jobs-out --json"), start(&site, "old", "receive jobs-in --json"));
    send_round(&mut producer, 0);
    until_received(&consumer, 0..ROUND).await;

    start(&site, "new", "provision").wait().await.succeeded();
    send_round(&mut producer, 1);
    let mut received = consumer.stop().await.records();
    let consumer = start(&site, "new", "receive jobs-in --json");
    send_round(&mut producer, 2);

    let bridge = site.start("bridge bridge-in bridge-out");
    until_received(&consumer, 2 * ROUND..2 * ROUND + 1).await;
    send_round(&mut producer, 3);
    bridge.kill().await;
    let mut bridge = site.start("bridge bridge-in bridge-out");
    send_round(&mut producer, 4);
    finish(producer).await;
    let backlog = async || site.run("status --json").await.succeeded().records().pop().unwrap()["backlog"].clone();
    loop {
        bridge.wait_for_log("moving messages").await;
        eventually("the bridge to catch up", async || backlog().await == 0).await;
        bridge.stop().await;
        if backlog().await == 0 {
            break;
        }
        bridge = site.start("bridge bridge-in bridge-out");
    }

    let mut producer = start(&site, "new", "send jobs-out --json");
    send_round(&mut producer, 5);
    finish(producer).await;
    until_received(&consumer, 5 * ROUND..6 * ROUND).await;
    received.extend(consumer.stop().await.records());

    let mut seen = std::collections::HashSet::new();
    received.retain(|record| seen.insert(record["id"].to_string()));
    received.sort_by_key(|record| record["key"].to_string());
    let expected = (0..KEYS).flat_map(|key| (key..6 * ROUND).step_by(KEYS)).map(job);
    assert_eq!(received, expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn it_ends_when_idle_and_dead_letters_what_the_new_broker_cannot_take() {
    let site = site(Broker::Postgres, Broker::Nats);
    site.run("provision").await.succeeded();
    start(&site, "new", "provision").wait().await.succeeded();
    site.feed("send jobs-out", format!("first\n{}\nlast\n", "x".repeat(2 << 20))).await.succeeded();
    assert_eq!(site.run("bridge bridge-in bridge-out --idle-exit 10s").await.succeeded().text(), "2\n");
    assert_eq!(site.run("dlq list bridge-in").await.succeeded().lines().len(), 1);
    site.run("bridge bridge-in jobs-out").await.failed(2, &["go round for ever"]);
}
