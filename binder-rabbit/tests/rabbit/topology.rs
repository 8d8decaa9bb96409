//! What is declared, as the broker lists it and as another client finds it.

use binder_core::{ErrorKind, Message};
use lapin::ExchangeKind;
use serde_json::{Value, json};
use testkit::{Broker, Logs, eventually, eventually_some};

use crate::support::{Scene, Worker, assert_mentions, numbered, start, text};

/// Each as `EXCHANGE KEY`, but for the default exchange's.
async fn bindings(scene: &Scene, queue: &str) -> Vec<String> {
    let listed = scene.listing(&format!("queues/%2F/{queue}/bindings")).await;
    let explicit = listed.as_array().unwrap().iter().filter(|binding| binding["source"] != "");
    let describe = |it: &Value| format!("{} {}", it["source"].as_str().unwrap(), it["routing_key"].as_str().unwrap());
    let mut bindings: Vec<_> = explicit.map(|binding| describe(binding).replace(&scene.name, "NAME")).collect();
    bindings.sort();
    bindings
}

/// The broker adds `x-queue-type: classic` by itself.
async fn arguments(scene: &Scene, queue: &str) -> Value {
    let mut arguments = scene.listing(&format!("queues/%2F/{queue}")).await["arguments"].take();
    arguments.as_object_mut().unwrap().retain(|_, value| value != "classic");
    serde_json::from_str(&arguments.to_string().replace(&scene.name, "NAME")).unwrap()
}

#[tokio::test]
async fn the_defaults_are_springs() {
    let scene = Scene::new().await;
    scene.pair("", "").provision().await.unwrap();

    let exchange = scene.listing("exchanges/%2F/NAME").await;
    assert_eq!(
        [&exchange["type"], &exchange["durable"], &exchange["auto_delete"]],
        [&json!("topic"), &json!(true), &json!(false)]
    );
    assert_eq!(scene.listing("exchanges/%2F/DLX").await["type"], "direct");
    for (queue, binding) in [("NAME.g", "NAME #"), ("NAME.g.dlq", "DLX NAME.g")] {
        assert_eq!(scene.listing(&format!("queues/%2F/{queue}")).await["durable"], true);
        assert_eq!(arguments(&scene, queue).await, json!({}));
        assert_eq!(bindings(&scene, queue).await, [binding]);
    }
    scene.send(scene.pair("", ""), numbered(1)).await;
    assert_eq!(scene.take("NAME.g").await.routing_key.as_str(), scene.name);
}

#[tokio::test]
async fn each_key_becomes_springs_argument_and_either_side_can_declare_first() {
    let keys = "queue-max-priority: 7, rabbit: { prefix: NAME-, queue-name-group-only: true, exchange-type: direct, \
        routing-keys: 'a,b', max-length: 5, max-length-bytes: 600, overflow: reject-publish, ttl: 1m, expires: 1h, \
        single-active-consumer: true, dead-letter-arguments: true, arguments: { x-queue-mode: lazy }, \
        dlq: { ttl: 5s, dead-letter-exchange: '', arguments: { x-max-length: 9 } } }";
    let queue = json!({
        "x-max-priority": 7, "x-max-length": 5, "x-max-length-bytes": 600, "x-overflow": "reject-publish",
        "x-message-ttl": 60_000, "x-expires": 3_600_000, "x-single-active-consumer": true, "x-queue-mode": "lazy",
        "x-dead-letter-exchange": "NAME-DLX", "x-dead-letter-routing-key": "NAME-g",
    });
    let dlq = json!({ "x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-max-length": 9 });
    for we_are_first in [true, false] {
        let scene = Scene::new().await;
        let ours = scene.app(&format!("in: {{ destination: jobs, group: g, consumer: {{ {keys} }} }}"));
        if we_are_first {
            ours.provision().await.unwrap();
        }
        scene.declare_exchange("NAME-jobs", ExchangeKind::Direct).await;
        scene.declare_queue("NAME-g", queue.clone()).await;
        scene.declare_queue("NAME-g.dlq", dlq.clone()).await;
        ours.provision().await.unwrap();
        assert_eq!(
            (arguments(&scene, "NAME-g").await, arguments(&scene, "NAME-g.dlq").await),
            (queue.clone(), dlq.clone())
        );
        assert_eq!(bindings(&scene, "NAME-g").await, ["NAME-jobs a", "NAME-jobs b"]);
    }
}

#[tokio::test]
async fn a_queue_with_other_arguments_is_an_error_that_names_the_way_out() {
    let scene = Scene::new().await;
    scene.declare_queue("NAME.g", json!({})).await;
    let error =
        scene.pair("queue-max-priority: 10", "").consume("in", |_: Message| async {}).start().await.err().unwrap();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Topology, false));
    assert_mentions(error, &[&scene.named("NAME.g"), "x-max-priority", "declare: false", "delete it"]);

    let error = scene.pair("rabbit: { exchange-type: direct }", "").provision().await.unwrap_err();
    assert_mentions(error, &["exchange", &scene.name, "'type'"]);
}

#[tokio::test]
async fn a_quorum_queue_never_drops_at_the_brokers_delivery_limit() {
    let scene = Scene::new().await;
    scene.pair("rabbit: { queue-type: quorum }", "").provision().await.unwrap();
    scene.send(scene.pair("rabbit: { queue-type: quorum }", ""), numbered(2)).await;
    for _ in 0..25 {
        let get = async || scene.other.basic_get(scene.named("NAME.g").into(), Default::default()).await.unwrap();
        let first = eventually_some("a message", get).await;
        assert_eq!(text(&first.data), "0", "a returned message keeps its place");
        first.reject(lapin::options::BasicRejectOptions { requeue: true }).await.unwrap();
        scene.until_depth("NAME.g", 2).await;
    }
}

#[tokio::test]
async fn a_quorum_queue_that_spring_declared_is_used_with_a_warning() {
    let (scene, logs) = (Scene::new().await, Logs::capture());
    scene.declare_queue("NAME.g", json!({ "x-queue-type": "quorum" })).await;
    scene.pair("rabbit: { queue-type: quorum }", "").provision().await.unwrap();
    assert_eq!(bindings(&scene, "NAME.g").await, ["NAME #"]);
    logs.wait_for(&["WARN", &scene.name, "delivery limit"]).await;

    let scene = Scene::new().await;
    scene.pair("rabbit: { queue-type: quorum, delivery-limit: broker }", "").provision().await.unwrap();
    assert_eq!(arguments(&scene, "NAME.g").await, json!({ "x-queue-type": "quorum" }));
}

#[tokio::test]
async fn declaring_nothing_waits_for_what_another_client_declares() {
    let scene = Scene::new().await;
    let (consumer, producer) = ("rabbit: { declare: false, queue: NAME-work }", "rabbit: { declare: false }");
    let error = scene.pair(consumer, producer).provision().await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Topology, true));
    assert_mentions(error, &[&scene.name, "does not exist"]);
    assert_eq!(scene.listing("exchanges/%2F/NAME").await, Value::Null);

    scene.declare_exchange("NAME", ExchangeKind::Fanout).await;
    scene.declare_queue("NAME-work", json!({ "x-max-length": 3 })).await;
    scene.bind("NAME-work", "NAME", "theirs").await;
    let mut worker = Worker::free(scene.pair(consumer, producer)).await;
    scene.send(scene.pair(consumer, producer), numbered(1)).await;
    assert_eq!(worker.texts(1).await, ["0"]);
    assert_eq!(bindings(&scene, "NAME-work").await, ["NAME theirs"]);
    assert_eq!(scene.listing("queues/%2F/NAME-work.dlq").await, Value::Null);
}

#[tokio::test]
async fn a_required_group_that_exists_is_left_as_it_is() {
    let scene = Scene::new().await;
    scene.declare_exchange("NAME", ExchangeKind::Topic).await;
    scene.declare_queue("NAME.old", json!({ "x-max-priority": 3 })).await;
    scene.bind("NAME.old", "NAME", "only.this").await;
    let producer = "required-groups: [old, new], rabbit: { required-groups: { ttl: 1h } }";
    scene.send(scene.app(&format!("out: {{ destination: NAME, producer: {{ {producer} }} }}")), numbered(1)).await;

    assert_eq!(bindings(&scene, "NAME.old").await, ["NAME only.this"]);
    assert_eq!(arguments(&scene, "NAME.new").await, json!({ "x-message-ttl": 3_600_000 }));
    assert_eq!([scene.depth("NAME.old").await, scene.depth("NAME.new").await], [0, 1]);
}

#[tokio::test]
async fn keys_reach_the_partitions_that_spring_picks() {
    let scene = Scene::new().await;
    let out = "out: { destination: NAME, partition-count: 4, producer: { required-groups: g, rabbit: { partitioned: true } } }";
    let keys = [("polygenelubricants", 0), ("order-42", 1), ("foo", 2), ("customer-123456", 2), ("é😀", 0)];
    scene.send(scene.app(out), keys.map(|(key, _)| Message::new(key).with_key(key))).await;
    for (key, partition) in keys {
        let delivery = scene.take(&format!("NAME.g-{partition}")).await;
        assert_eq!(
            (text(&delivery.data), delivery.routing_key.to_string()),
            (key.into(), format!("{}-{partition}", scene.name))
        );
    }

    scene.pair("instance-index: 3, instance-count: 4", "").provision().await.unwrap();
    assert_eq!(bindings(&scene, "NAME.g-3").await, ["NAME NAME-3"]);
    assert_eq!(bindings(&scene, "NAME.g.dlq").await, ["DLX NAME.g", "DLX NAME.g-3"]);
}

#[tokio::test]
async fn instances_share_out_more_partitions_than_themselves() {
    let scene = Scene::new().await;
    let input =
        "in: { destination: NAME, group: g, partition-count: 5, consumer: { instance-index: 1, instance-count: 2 } }";
    scene.app(input).provision().await.unwrap();
    assert_eq!(bindings(&scene, "NAME.g-1").await, ["NAME NAME-1", "NAME NAME-3"]);
}

#[tokio::test]
async fn a_partition_count_written_for_kafka_makes_one_queue_that_gets_everything() {
    for rabbit in ["", "rabbit: { exchange-type: direct }"] {
        let scene = Scene::new().await;
        let bindings = format!(
            "in: {{ destination: NAME, group: g, partition-count: 12, consumer: {{ {rabbit} }} }}, \
             out: {{ destination: NAME, partition-count: 12, producer: {{ required-groups: g, {rabbit} }} }}"
        );
        scene.send(scene.app(&bindings), numbered(24)).await;
        assert_eq!(scene.depth("NAME.g").await, 24);
        assert_eq!(scene.listing("queues/%2F/NAME.g-0").await, Value::Null);
    }
}

#[tokio::test]
async fn a_private_queue_is_named_as_springs_and_goes_with_its_binding() {
    let scene = Scene::new().await;
    let service = start(scene.app("in: { destination: NAME }").consume("in", |_: Message| async {})).await;
    let queue =
        scene.listing("exchanges/%2F/NAME/bindings/source").await[0]["destination"].as_str().unwrap().to_owned();
    assert_eq!(queue.strip_prefix(&scene.named("NAME.anonymous.")).unwrap().len(), 22);
    let path = format!("queues/%2F/{queue}");
    let listed = scene.listing(&path).await;
    assert_eq!([&listed["durable"], &listed["exclusive"], &listed["auto_delete"]], [false, true, true]);
    service.stop("in").await.unwrap();
    eventually("the queue is gone", async || scene.listing(&path).await.is_null()).await;
}

#[tokio::test]
async fn a_deleted_exchange_is_bound_again_to_a_required_groups_queue() {
    let scene = Scene::new().await;
    let app = scene.app("out: { destination: NAME, producer: { required-groups: g } }");
    let (sender, _service) = (app.sender("out").unwrap(), start(app).await);
    Broker::Rabbit.admin().delete(&scene.named("exchanges/%2F/NAME")).await;
    sender.send("after").await.unwrap();
    assert_eq!(text(&scene.take("NAME.g").await.data), "after");
}
