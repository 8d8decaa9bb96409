//! Priorities, windows and acknowledgements, as the broker sees them.

use binder_core::Message;
use serde_json::{Value, json};
use testkit::{eventually, eventually_some};

use crate::support::{Fixture, Worker, assert_mentions, numbered};

async fn consumers(fixture: &Fixture, count: usize) -> Vec<Value> {
    eventually_some("the consumers are listed", async || {
        let listed = fixture.listing("queues/%2F/NAME.g").await["consumer_details"].as_array()?.clone();
        (listed.len() == count).then_some(listed)
    })
    .await
}

#[tokio::test]
async fn a_backlog_comes_out_by_priority_and_the_broker_lists_both_settings() {
    let (fixture, keys) = (Fixture::new().await, "consumer-priority: 7, queue-max-priority: 10");
    let backlog = [3, 0, 10, 5, 9, 1].map(|priority| Message::new(priority.to_string()).with_priority(priority));
    fixture.send(fixture.pair(keys, "required-groups: g"), backlog).await;
    let mut worker = Worker::free(fixture.pair(keys, "")).await;
    assert_eq!(worker.texts(6).await, ["10", "9", "5", "3", "1", "0"]);

    assert_eq!(consumers(&fixture, 1).await[0]["arguments"], json!({ "x-priority": 7 }));
    assert_eq!(fixture.listing("queues/%2F/NAME.g").await["arguments"]["x-max-priority"], 10);
    assert_eq!(fixture.listing("queues/%2F/NAME.g.dlq").await["arguments"]["x-max-priority"], Value::Null);
}

#[tokio::test]
async fn spread_is_ranked_consumers_that_hold_one_job_each() {
    let fixture = Fixture::new().await;
    let _worker = Worker::free(fixture.pair("concurrency: 3, distribution: spread, consumer-priority: 1", "")).await;
    let rank = |it: &Value| (it["arguments"]["x-priority"].as_i64().unwrap(), it["prefetch_count"].as_i64().unwrap());
    let mut ranks: Vec<_> = consumers(&fixture, 3).await.iter().map(rank).collect();
    ranks.sort_unstable();
    assert_eq!(ranks, [(-1, 1), (0, 1), (1, 1)]);
}

#[tokio::test]
async fn consumers_come_and_go_with_the_workers() {
    for queue_type in ["classic", "quorum"] {
        let fixture = Fixture::new().await;
        let keys = format!("max-concurrency: 3, rabbit: {{ queue-type: {queue_type} }}");
        fixture.send(fixture.pair(&keys, "required-groups: g"), numbered(5)).await;
        let mut worker = Worker::held(fixture.pair(&keys, "")).await;
        assert_eq!(worker.texts(3).await, ["0", "1", "2"]);
        fixture.until_depth("NAME.g", 2).await;
        assert_eq!(fixture.state_of("NAME.g").await.consumer_count(), 3);

        worker.let_through(5);
        assert_eq!(worker.texts(2).await, ["3", "4"]);
        eventually("one consumer is left", async || fixture.state_of("NAME.g").await.consumer_count() == 1).await;
        assert!(worker.is_idle(), "a job ran twice");
    }
}

#[tokio::test]
async fn several_consumers_of_one_binding_keep_the_brokers_order() {
    let (fixture, keys) = (Fixture::new().await, "concurrency: 8, max-concurrency: 9, prefetch: workers");
    fixture.pair(keys, "").provision().await.unwrap();
    for number in 0..500 {
        let key = fixture.table(json!({ "multibinder-key": "one" }));
        fixture
            .publish("NAME.g", number.to_string().as_bytes(), lapin::BasicProperties::default().with_headers(key))
            .await;
    }
    let mut worker = Worker::free(fixture.pair(keys, "")).await;
    assert!(fixture.state_of("NAME.g").await.consumer_count() >= 8);
    assert_eq!(worker.texts(500).await, (0..500).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_window_that_grows_under_load_is_one_consumers_and_keeps_the_order() {
    for queue_type in ["classic", "quorum"] {
        let (fixture, keys) = (Fixture::new().await, format!("rabbit: {{ queue-type: {queue_type} }}"));
        fixture.send(fixture.pair(&keys, "required-groups: g"), numbered(5000)).await;
        let mut worker = Worker::free(fixture.pair(&keys, "")).await;
        assert_eq!(worker.texts(5000).await, (0..5000).map(|number| number.to_string()).collect::<Vec<_>>());
        eventually("one consumer has taken the first one's place", async || {
            !consumers(&fixture, 1).await[0]["consumer_tag"].as_str().unwrap().ends_with("#0")
        })
        .await;
    }
}

#[tokio::test]
async fn a_single_active_consumer_hands_over_only_when_its_jobs_are_done() {
    for queue_type in ["classic", "quorum"] {
        let fixture = Fixture::new().await;
        let keys = format!("key-order: group, prefetch: 3, rabbit: {{ queue-type: {queue_type} }}");
        let mut first = Worker::held(fixture.pair(&keys, "")).await;
        let mut second = Worker::free(fixture.pair(&keys, "")).await;
        fixture.send(fixture.pair(&keys, ""), numbered(6).map(|message| message.with_key("one"))).await;
        assert_eq!(first.texts(1).await, ["0"]);

        let finish_while_draining = async {
            // Each round trip gives the broker a chance to serve the second server too early.
            for _ in 0..50 {
                fixture.depth("NAME.g").await;
            }
            assert!(second.is_idle());
            first.let_through(1);
        };
        let (stopped, ()) = tokio::join!(first.service.stop("in"), finish_while_draining);
        stopped.unwrap();
        assert_eq!(second.texts(5).await, ["1", "2", "3", "4", "5"]);
    }
}

#[tokio::test]
async fn a_single_active_consumer_can_grow_its_workers() {
    let (fixture, keys) = (Fixture::new().await, "key-order: group, max-concurrency: 3");
    fixture.send(fixture.pair(keys, "required-groups: g"), numbered(4)).await;
    let mut worker = Worker::held(fixture.pair(keys, "")).await;
    assert_eq!(worker.texts(3).await, ["0", "1", "2"]);
    assert_eq!(fixture.state_of("NAME.g").await.consumer_count(), 1);
}

#[tokio::test]
async fn a_busy_binding_that_closes_leaves_nothing_acknowledged_behind() {
    for queue_type in ["classic", "quorum"] {
        let fixture = Fixture::new().await;
        let keys = format!("concurrency: 50, prefetch: 1000, rabbit: {{ queue-type: {queue_type} }}");
        fixture.send(fixture.pair(&keys, "required-groups: g"), numbered(2000)).await;
        let mut worker = Worker::free(fixture.pair(&keys, "")).await;
        worker.texts(2000).await;
        worker.service.shutdown().await.unwrap();
        fixture.publish("NAME.g", b"last", Default::default()).await;
        assert_eq!(fixture.take("NAME.g").await.data, b"last", "on a {queue_type} queue");
    }
}

#[tokio::test]
async fn a_quorum_queue_gets_every_acknowledgement_of_a_drain() {
    let fixture = Fixture::new().await;
    let keys = "concurrency: 100, max-concurrency: 101, drain-timeout: 5m, rabbit: { queue-type: quorum }";
    fixture.send(fixture.pair(keys, "required-groups: g"), numbered(100)).await;
    let mut worker = Worker::held(fixture.pair(keys, "")).await;
    worker.texts(100).await;
    let finish_together = async {
        // A round trip, for the drain to begin: the broker still counts cancelled consumers that hold a message.
        fixture.depth("NAME.g").await;
        worker.let_through(100);
    };
    tokio::join!(worker.service.stop("in"), finish_together).0.unwrap();
    fixture.publish("NAME.g", b"last", Default::default()).await;
    assert_eq!(fixture.take("NAME.g").await.data, b"last");
}

#[tokio::test]
async fn a_drain_on_a_quorum_queue_returns_each_job_once_and_acknowledges_while_others_run() {
    let fixture = Fixture::new().await;
    let keys = "concurrency: 2, prefetch: 256, drain-timeout: 5m, rabbit: { queue-type: quorum }";
    fixture.send(fixture.pair(keys, "required-groups: g"), numbered(300)).await;
    let mut worker = Worker::held(fixture.pair(keys, "")).await;
    worker.texts(2).await;
    fixture.until_depth("NAME.g", 300 - 256).await;
    let finish_one_by_one = async {
        fixture.until_depth("NAME.g", 298).await;
        worker.let_through(1);
        eventually("the first acknowledgement", async || fixture.listing("queues/%2F/NAME.g").await["messages"] == 299)
            .await;
        assert_eq!(fixture.depth("NAME.g").await, 298, "the acknowledgement brought another job");
        worker.let_through(1);
    };
    tokio::join!(worker.service.stop("in"), finish_one_by_one).0.unwrap();
    for _ in 0..298 {
        let job = fixture.take("NAME.g").await;
        let returns = job.properties.headers().as_ref().and_then(|it| it.inner().get("x-delivery-count").cloned());
        assert!(returns.is_none_or(|count| count.as_long_long_int().is_some_and(|count| count <= 1)));
    }
    assert_eq!(fixture.depth("NAME.g").await, 0);
}

#[tokio::test]
async fn a_queue_in_exclusive_use_is_waited_for() {
    let fixture = Fixture::new().await;
    fixture.pair("", "").provision().await.unwrap();
    let exclusive = lapin::options::BasicConsumeOptions { exclusive: true, ..Default::default() };
    let queue = fixture.named("NAME.g").into();
    let theirs = fixture.other.basic_consume(queue, "".into(), exclusive, Default::default()).await.unwrap();
    let service = fixture.pair("", "").consume("in", |_: Message| async {}).start().await.unwrap();
    assert_mentions(service.health().bindings()[0].error.as_ref().unwrap(), &["in exclusive use"]);
    drop(theirs);
    testkit::within("it attaches", service.ready()).await.unwrap();
}
