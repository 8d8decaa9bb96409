//! Routing, the broker's limits, and its ways of pushing back.

use binder_core::{ErrorKind, Message};
use serde_json::json;
use testkit::{Broker, eventually, eventually_some};

use crate::raw::Raw;
use crate::support::{Topic, numbered, texts};

#[tokio::test]
async fn keys_reach_the_partitions_that_java_picks() {
    let topic = Topic::partitioned(7);
    let mut consumer = topic.bind(json!({}), 7).await;
    // The hashes are those that the Java client gave.
    let cases: [(&[u8], _, u32); 4] = [
        (b"customer-123456", "java-string-hash", 305462066),
        (b"customer-123456", "murmur3", 2076045775),
        ("é😀".as_bytes(), "java-string-hash", 1996812),
        (&[255, 0], "murmur3", 569780688),
    ];
    for (key, scheme, hash) in cases {
        topic.send(json!({ "pulsar": { "hashing-scheme": scheme } }), [Message::new("").with_key(key)]).await;
        assert_eq!(consumer.drain(1).await[0].position.partition, Some(hash % 7), "{key:?} by {scheme}");
    }
}

#[tokio::test]
async fn another_client_sees_the_key_and_the_properties() {
    let topic = Topic::new();
    let mut reader = Raw::consumer(&topic, 1).await;
    let message =
        Message::new("body").with_key(vec![255, 0]).with_header("tenant", "acme").with_content_type("text/plain");
    topic.send(json!({ "pulsar": { "producer-name": "billing" } }), [message]).await;
    let pulsar::Payload { metadata, data } = reader.read().await.payload.unwrap();
    assert_eq!((&data[..], &metadata.producer_name[..]), (&b"body"[..], "billing"));
    assert_eq!((metadata.partition_key(), metadata.partition_key_b64_encoded()), ("/wA=", true));
    let properties: Vec<_> = metadata.properties.iter().map(|it| (&it.key[..], &it.value[..])).collect();
    assert_eq!(properties, [("tenant", "acme"), ("contentType", "text/plain")]);
}

#[tokio::test]
async fn a_named_producer_that_comes_back_is_not_taken_for_a_duplicate() {
    let (topic, admin) = (Topic::new(), Broker::Pulsar.admin());
    let mut consumer = topic.bind(json!({}), 10).await;
    admin.post(&topic.path("/deduplicationEnabled"), json!(true)).await;
    let is_on = async || admin.get(&topic.path("/stats")).await["deduplicationStatus"] == "Enabled";
    eventually("deduplication is on", is_on).await;
    for start in [0, 2] {
        topic.send(json!({ "pulsar": { "producer-name": "same" } }), numbered(start..start + 2)).await;
    }
    assert_eq!(texts(&consumer.take(4).await), ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn a_topics_own_size_limit_fails_only_the_message_that_exceeds_it() {
    let topic = Topic::new();
    topic.consumer_app(json!({})).provision().await.unwrap();
    Broker::Pulsar.admin().post(&topic.path("/maxMessageSize"), json!(1000)).await;
    let output = topic.output(json!({})).await;
    eventually("the limit holds", async || output.sender.send(Message::new(vec![0; 2000])).await.is_err()).await;

    for enabled in [false, true] {
        let output = topic.output(json!({ "pulsar": { "batching": { "enabled": enabled } } })).await;
        let results = output.sender.send_all([600, 2000, 600].map(|size| Message::new(vec![0; size]))).await;
        let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(|error| error.kind())).collect();
        assert_eq!(kinds, [None, Some(ErrorKind::InvalidMessage), None], "batched: {enabled}");
    }
}

#[tokio::test]
async fn a_producer_that_is_refused_for_the_backlog_quota_waits_for_room() {
    for policy in ["producer_request_hold", "producer_exception"] {
        let (topic, admin) = (Topic::new(), Broker::Pulsar.admin());
        let output = topic.output(json!({ "required-groups": ["workers"], "send-timeout": "2s" })).await;
        let filler = || Message::new(vec![0; 2000]);
        eventually("the first send", async || output.sender.send(filler()).await.is_ok()).await;
        admin.post(&topic.path("/backlogQuota"), json!({ "limitSize": 1000, "policy": policy })).await;
        // The broker looks at quotas once a minute, and when a producer attaches.
        admin.put(&topic.path("/unload"), json!(null)).await;
        let refusal = async || output.sender.send(filler()).await.err().filter(|it| it.to_string().contains("Quota"));
        assert_eq!(eventually_some("a refusal", refusal).await.kind(), ErrorKind::Backpressure);

        admin.delete(&topic.path("/backlogQuota")).await;
        eventually("sends succeed again", async || output.sender.send(filler()).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_slowed_producer_feels_backpressure_while_its_service_goes_on_consuming() {
    let (slowed, other) = (Topic::new(), Topic::new());
    let yaml = format!(
        "{}bindings:\n  out: {{ destination: {}, producer: {{ send-timeout: 2s }} }}\n  in: {{ destination: {}, group: workers }}",
        Broker::Pulsar.config_header(),
        slowed.name,
        other.name
    );
    let registry = binder_core::spi::Registry::new().with(binder_pulsar::Pulsar::new());
    let app = binder_core::App::new(binder_core::Config::from_yaml(&yaml).unwrap(), registry);
    let sender = app.sender("out").unwrap();
    let service = app.consume("in", async |_: Message| {}).start().await.unwrap();
    testkit::within("the service is up", service.ready()).await.unwrap();

    let rate = json!({ "publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": 10 });
    Broker::Pulsar.admin().post(&slowed.path("/publishRate"), rate).await;
    let error =
        eventually_some("a send times out", async || sender.send(Message::new(vec![0; 10_000])).await.err()).await;
    assert_eq!(error.kind(), ErrorKind::Backpressure, "{error}");

    other.send(json!({}), numbered(0..10)).await;
    other.until_backlog(0).await;
}
