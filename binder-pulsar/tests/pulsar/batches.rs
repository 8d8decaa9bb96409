//! Producers' batches and compression.

use std::collections::BTreeMap;

use binder_core::Message;
use binder_core::spi::Settlement;
use prost::Message as _;
use pulsar::proto::{CompressionType, EncryptionKeys, MessageMetadata, SingleMessageMetadata};
use serde_json::json;
use testkit::{Logs, within};

use crate::raw::Raw;
use crate::support::{Topic, numbered, text, texts};

/// One entry with these numbers as its members.
fn batch(numbers: std::ops::Range<u32>) -> (MessageMetadata, Vec<u8>) {
    let metadata = MessageMetadata { num_messages_in_batch: Some(numbers.len() as i32), ..Default::default() };
    let member = |text: String| {
        let single = SingleMessageMetadata { payload_size: text.len() as i32, ..Default::default() }.encode_to_vec();
        [&(single.len() as u32).to_be_bytes()[..], &single, text.as_bytes()].concat()
    };
    (metadata, numbers.flat_map(|number| member(number.to_string())).collect())
}

#[tokio::test]
async fn a_crash_in_the_middle_of_a_batch_loses_no_member() {
    let topic = Topic::new();
    let mut consumer = topic.bind(json!({}), 10).await;
    Raw::produce(&topic, [batch(0..3), batch(3..5)]).await;
    let held = consumer.take(5).await;
    consumer.settle(&held[1..], Settlement::Ack).await;
    topic.until_backlog(1).await;
    drop(consumer);
    assert_eq!(texts(&topic.bind(json!({}), 10).await.drain(3).await), ["0", "1", "2"]);
}

#[tokio::test]
async fn only_the_unfinished_members_come_back_after_a_drain() {
    for kind in ["shared", "key-shared", "failover"] {
        let (topic, settings) = (Topic::new(), json!({ "pulsar": { "subscription-type": kind } }));
        let mut consumer = topic.bind(settings.clone(), 1).await;
        Raw::produce(&topic, [batch(0..70), batch(70..72)]).await;
        let held = consumer.take(70).await;
        consumer.binding.stop_intake().await.unwrap();
        consumer.settle(&held[1..69], Settlement::Ack).await;
        consumer.settle(&held[..1], Settlement::Return).await;
        consumer.close().await;

        let mut successor = topic.bind(settings, 1).await;
        assert_eq!(texts(&successor.drain(4).await), ["0", "69", "70", "71"], "{kind}");
        topic.until_backlog(0).await;
    }
}

#[tokio::test]
async fn a_ranked_consumer_warns_once_of_batches() {
    let (topic, logs) = (Topic::new(), Logs::capture());
    for round in [0, 4] {
        let mut consumer = topic.bind(json!({ "consumer-priority": 1 }), 1).await;
        Raw::produce(&topic, [batch(round..round + 2), batch(round + 2..round + 4)]).await;
        consumer.drain(4).await;
        consumer.close().await;
    }
    assert_eq!(logs.matching(&["WARN", &topic.name, "batching"]).len(), 1);
}

#[tokio::test]
async fn each_batch_has_one_key_and_says_which() {
    let topic = Topic::new();
    let mut reader = Raw::consumer(&topic, 100).await;
    let messages = (0..30).map(|n| Message::new(format!("<{}>", n % 3)).with_key((n % 3).to_string()));
    topic.send(json!({ "pulsar": { "batching": { "enabled": true, "max-messages": 5 } } }), messages).await;
    for _ in 0..6 {
        let entry = reader.read().await.payload.unwrap();
        assert_eq!(entry.metadata.num_messages_in_batch, Some(5));
        let own = format!("<{}>", entry.metadata.partition_key());
        assert_eq!(String::from_utf8_lossy(&entry.data).matches(&own).count(), 5);
    }
}

#[tokio::test]
async fn every_codec_carries_whole_messages_batched_or_not() {
    let (topic, codecs) = (Topic::new(), ["none", "lz4", "zlib", "zstd", "snappy"]);
    let mut consumer = topic.bind(json!({ "key-order": "group" }), 100).await;
    let dress =
        |it: Message| it.with_key(vec![255, 0]).with_header("raw", vec![200]).with_content_type("a/b").with_priority(3);
    let sent: Vec<_> = numbered(0..3).chain([Message::new(""), Message::new("x".repeat(9000))]).map(dress).collect();
    for (codec, enabled) in codecs.into_iter().flat_map(|codec| [(codec, false), (codec, true)]) {
        topic
            .send(json!({ "pulsar": { "compression": codec, "batching": { "enabled": enabled } } }), sent.clone())
            .await;
        let received: Vec<_> = consumer.drain(sent.len()).await.into_iter().map(|it| it.message).collect();
        assert_eq!(received, sent, "{codec}, batched: {enabled}");
    }
}

#[tokio::test]
async fn what_cannot_be_unpacked_is_dead_lettered_and_holds_nothing_up() {
    let topic = Topic::new();
    let (handled, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |message: Message| std::future::ready(handled.send(text(&message)));
    let service = topic.consumer_app(json!({})).consume("in", handler).start().await.unwrap();
    within("the consumer is up", service.ready()).await.unwrap();

    let encrypted = MessageMetadata { encryption_keys: vec![EncryptionKeys::default()], ..batch(0..9).0 };
    let bomb = MessageMetadata {
        compression: Some(CompressionType::Zstd.into()),
        uncompressed_size: Some(1 << 30),
        ..Default::default()
    };
    let chunk = MessageMetadata {
        uuid: Some("whole".to_owned()),
        chunk_id: Some(0),
        num_chunks_from_msg: Some(2),
        total_chunk_msg_size: Some(10),
        ..Default::default()
    };
    let broken = [(encrypted, "encrypted"), (bomb, "limit"), (chunk, "chunk")];
    Raw::produce(&topic, broken.map(|(metadata, why)| (metadata, why.into())).into_iter().chain([batch(0..1)])).await;
    assert_eq!(within("the sound message", seen.recv()).await.unwrap(), "0");

    let letters = topic.sibling("-workers-DLQ").bind(json!({}), 3).await.take(3).await;
    let letters = BTreeMap::from_iter(letters.into_iter().map(|it| (text(&it.message), it.message)));
    assert_eq!(Vec::from_iter(letters.keys()), ["chunk", "encrypted", "limit"]);
    for (why, message) in letters {
        assert!(message.headers().get_str("x-exception-message").unwrap().contains(&why));
        assert!(message.headers().get("multibinder-pulsar-metadata").is_some());
    }
    topic.until_backlog(0).await;
}
