//! Pulsar's Java client and multibinder, on the same topics and subscriptions.

use std::collections::BTreeSet;

use multibinder::{App, Message};
use serde_json::json;
use testkit::{Broker, fresh};

use crate::peer::Peer;
use crate::{KEYS, Received, compete, replay_one};

async fn subscribe(java: &mut Peer, topic: &str, name: &str) {
    java.tell(json!({"subscribe": topic, "as": name, "flaky": name == "flaky"})).await;
    java.event("Java subscribes", |event| event["subscribed"] == name).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn topics_and_subscriptions_are_shared_with_the_java_client() {
    let [to_java, to_rust, work, shards, flaky] = ["to-java", "to-rust", "work", "shards", "flaky"].map(fresh);
    let yaml = format!(
        "{}\ndefaults.consumer: {{ prefetch: 100, pulsar.priority-level: 0 }}\nbindings:
          to-java: {{ destination: {to_java}, content-type: text/csv }}
          from-java: {{ destination: {to_rust}, group: rust }}
          work: {{ destination: {work} }}
          rust-first: {{ destination: {work}, group: rustFirst }}
          java-first: {{ destination: {work}, group: springFirst }}
          shards: {{ destination: {shards}, partition-count: 7 }}
          flaky-out: {{ destination: {flaky} }}
          flaky-in: {{ destination: {flaky}, group: flaky, consumer.auto-startup: false }}",
        Broker::Pulsar.config_header()
    );
    let (app, received) = (|| App::from_yaml(&yaml).unwrap(), Received::default());
    let mut java = Peer::start("peer.PulsarPeer", &[("PULSAR_URL", Broker::Pulsar.address())]).await;
    subscribe(&mut java, &work, "springFirst").await;
    app().provision().await.unwrap();
    let bindings = [("from-java", "rust"), ("rust-first", "rustFirst"), ("java-first", "springFirst")];
    let rust =
        bindings.iter().fold(app(), |app, (binding, at)| received.consume(app, binding, at)).start().await.unwrap();
    for (topic, name) in [(&work, "rustFirst"), (&to_java, "java"), (&shards, "shards"), (&flaky, "flaky")] {
        subscribe(&mut java, topic, name).await;
    }
    let sender = |binding| rust.sender(binding).unwrap();

    sender("to-java").send(Message::new("a,b").with_key("é😀").with_header("text", "naïve ☃")).await.unwrap();
    let seen = java.headers("java", "a,b").await;
    assert_eq!([&seen["key"], &seen["text"], &seen["contentType"]], ["é😀", "naïve ☃", "text/csv"]);
    java.tell(json!({"to": to_rust, "payload": "c,d", "key": "é😀", "headers": {"text": "naïve ☃", "contentType": "text/csv"}})).await;
    let expected = Message::new("c,d").with_key("é😀").with_header("text", "naïve ☃").with_content_type("text/csv");
    assert_eq!(received.message("rust", "c,d").await, expected);

    for compression in ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"] {
        let batch = [1, 2, 3].map(|number| format!("{} {number}", compression.repeat(50)));
        java.tell(json!({"to": to_rust, "batch": batch, "compression": compression})).await;
        received.message("rust", &batch[2]).await;
        assert!(received.payloads("rust").ends_with(&batch), "{compression}");
    }

    compete(&sender("work"), &java, &received).await;

    let mut partitions = BTreeSet::new();
    for key in KEYS {
        java.tell(json!({"to": shards, "payload": format!("java {key}"), "key": key})).await;
        sender("shards").send(Message::new(format!("rust {key}")).with_key(key)).await.unwrap();
        let expected = java.headers("shards", &format!("java {key}")).await["topic"].take();
        assert_eq!(java.headers("shards", &format!("rust {key}")).await["topic"], expected, "{key}");
        partitions.insert(expected.to_string());
    }
    assert!(partitions.len() >= 3, "the keys hardly spread: {partitions:?}");

    sender("flaky-out").send(Message::new("once more").with_header("tenant", "acme")).await.unwrap();
    assert_eq!(replay_one(&app(), "flaky-in").await.message.payload(), "once more");
    assert_eq!(java.headers("flaky", "once more").await["tenant"], "acme");
}
