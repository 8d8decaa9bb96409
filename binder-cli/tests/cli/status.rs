//! `status`.

use serde_json::{Value, json};
use testkit::{Broker, Proxy, eventually, fresh};

use crate::harness::{Site, on_each_broker};

on_each_broker!(it_follows_a_group_from_before_it_exists, retries_count_once_they_are_due);

async fn figures(site: &Site, flags: &str) -> Value {
    let records = site.run(&format!("status --json {flags}")).await.succeeded().records();
    let status = records.iter().find(|status| status["binding"] == "in").unwrap();
    json!([status["backlog"], status["consumers"], status["dead_letters"]])
}

async fn until_figures(site: &Site, expected: Value) {
    eventually(&format!("the figures {expected}"), async || figures(site, "").await == expected).await;
}

fn lone_group(broker: Broker, consumer: &str) -> Site {
    let site = Site::with_config("");
    let (destination, group) = (&site.destination, &site.group);
    let partitions = if broker == Broker::Rabbit { "" } else { "partition-count: 2," };
    let bindings = format!(
        "bindings:
  in: {{ destination: {destination}, {partitions} group: {group}, consumer: {{ {consumer} }} }}
  out: {{ destination: {destination}, {partitions} producer: {{ required-groups: [{group}] }} }}"
    );
    site.write("bindings.yaml", broker.config_header() + &bindings);
    site
}

async fn it_follows_a_group_from_before_it_exists(broker: Broker) {
    let site = lone_group(broker, "concurrency: 2");
    let nothing = json!({ "binding": "in", "backlog": 0, "consumers": 0, "dead_letters": 0 });
    assert_eq!(site.run("status --json").await.succeeded().records(), [nothing]);
    let listing = match broker {
        Broker::Rabbit => Some("queues?columns=name"),
        Broker::Pulsar => Some("persistent/public/default"),
        _ => None,
    };
    if let Some(listing) = listing {
        assert!(!broker.admin().get(listing).await.to_string().contains(&site.destination));
    }

    site.send(["good", "bad", "good"]).await;
    until_figures(&site, json!([3, 0, 0])).await;
    let table = site.run("status").await.succeeded().lines();
    assert_eq!(table, ["BINDING  BACKLOG  CONSUMERS  DEAD-LETTERS", "in             3          0             0"]);
    site.write("late.yaml", format!("bindings.in.group: {}", fresh("late")));
    let history = if matches!(broker, Broker::Kafka | Broker::Pulsar) { 3 } else { 0 };
    assert_eq!(figures(&site, "-c bindings.yaml -c late.yaml").await, json!([history, 0, 0]));

    let worker = site.work("", "grep -q good || exit 65").await;
    until_figures(&site, json!([0, 1, 1])).await;
    worker.stop().await;
    assert_eq!(site.run("dlq drop in --all").await.succeeded().text(), "1\n");
    until_figures(&site, json!([0, 0, 0])).await;
}

async fn retries_count_once_they_are_due(broker: Broker) {
    let site = lone_group(broker, "max-attempts: 1, retry-later: [1s, 1h], concurrency: 2, timeout: off");
    site.send(["job"]).await;
    let job = "echo >> runs; if [ $MESSAGE_ATTEMPT = 2 ]; then until [ -e release-job ] || [ ! -e runs ]; do sleep 0.2; done; fi; exit 1";
    let worker = site.work("", job).await;
    site.wait_for_lines("runs", 2).await;
    // RabbitMQ does not count what a consumer holds.
    until_figures(&site, json!([u64::from(broker != Broker::Rabbit), 1, 0])).await;
    site.release(["job"]);
    until_figures(&site, json!([0, 1, 0])).await;
    worker.stop().await;
}

#[tokio::test]
async fn what_cannot_be_told_is_null() {
    let (rabbit, pulsar, name) = (Broker::Rabbit.binder_yaml(), Broker::Pulsar.address(), fresh("cli"));
    let site = Site::with_config(&format!(
        "default-binder: rabbit
binders: {{ {rabbit}, pulsar: {{ url: '{pulsar}' }} }}
defaults.destination: {name}
bindings:
  a-private: {{ consumer.concurrency: 1 }}
  b-in-memory: {{ binder: memory, group: g }}
  c-no-admin: {{ binder: pulsar, group: g }}
  d-discards: {{ group: g, consumer.dead-letter.enabled: false }}"
    ));
    let outcome = site.run("status --json").await.succeeded();
    let unknown = |binding| json!({ "binding": binding, "backlog": null, "consumers": null, "dead_letters": null });
    let discards = json!({ "binding": "d-discards", "backlog": 0, "consumers": 0, "dead_letters": null });
    assert_eq!(outcome.records(), [unknown("a-private"), unknown("b-in-memory"), unknown("c-no-admin"), discards]);
    assert!(outcome.stderr.contains("`admin-url`"), "{}", outcome.stderr);
}

#[tokio::test]
async fn a_broker_that_is_down_hides_no_other() {
    let (address, rabbit) = (Broker::Rabbit.address(), Broker::Rabbit.binder_yaml());
    let proxy = Proxy::start(address.rsplit("//").next().unwrap());
    proxy.refuse();
    let site = Site::with_config(&format!(
        "binders: {{ {rabbit}, away: {{ type: rabbit, url: 'amqp://{}' }} }}
bindings: {{ down: {{ binder: away, group: g }}, up: {{ binder: rabbit, destination: {}, group: g }} }}",
        proxy.address(),
        fresh("cli")
    ));
    // On a loaded machine the other may miss the time limit too.
    eventually("the figures of the broker that is up", async || {
        let outcome = site.run("status --json --connect-timeout 3s").await;
        assert_eq!((outcome.status.code(), &outcome.records()[0]["backlog"]), (Some(1), &Value::Null));
        assert!(outcome.stderr.contains("binding `down`: cannot read the status"), "{}", outcome.stderr);
        outcome.records()[1]["backlog"] == 0
    })
    .await;
}
