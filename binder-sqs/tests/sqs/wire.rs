//! What other clients see, and what they may write.

use binder_core::{ErrorKind, HandlerError, HeaderValue, Message};
use serde_json::{Value, json};
use testkit::{eventually, within};

use crate::gateway::{sqs, text};
use crate::scene::{IN, OUT, Scene, Seen, label, send_all, start};

const QUEUE: &str = "NAME_g.fifo";

fn string(value: &str) -> Value {
    json!({ "DataType": "String", "StringValue": value })
}

#[tokio::test]
async fn text_stays_plain_and_the_rest_is_encoded_as_documented() {
    let scene = Scene::new();
    let (_service, sender) = scene.producer("out: { destination: NAME, producer.required-groups: [g] }").await;

    sender
        .send(Message::new("héllo <&>").with_key("k-1").with_content_type("text/plain").with_header("n", 7))
        .await
        .unwrap();
    let plain = scene.take(QUEUE).await;
    assert_eq!((text(&plain["Body"]), text(&plain["Attributes"]["MessageGroupId"])), ("héllo <&>", "k-1"));
    let number = json!({ "DataType": "Number", "StringValue": "7" });
    let expected = json!({ "multibinder-key": string("k-1"), "contentType": string("text/plain"), "n": number });
    assert_eq!(plain["MessageAttributes"], expected);

    sender.send(Message::new(vec![0, 255]).with_header("a b", true)).await.unwrap();
    let encoded = scene.take(QUEUE).await;
    assert_eq!(encoded["Body"], "AP8=");
    assert_eq!(encoded["MessageAttributes"]["multibinder-encoding"], string("base64"));
    let overflow = text(&encoded["MessageAttributes"]["multibinder-attributes"]["StringValue"]);
    assert_eq!(overflow.parse::<Value>().unwrap(), json!({ "a b": { "type": "Boolean", "value": "true" } }));
}

#[tokio::test]
async fn odd_payloads_keys_and_headers_survive_within_the_limits() {
    let names = ["", "AWS.x", "amazon.y", ".a", "a.", "a..b", "a b", "\u{ffff}\0", "contentType", "multibinder-due"];
    let ours = ["multibinder-encoding", "multibinder-attributes", "multibinder-key", "multibinder-header-x"];
    let with =
        |message, names: &[&str]| names.iter().fold(message, |it: Message, name| it.with_header(*name, "\u{fffe}"));
    let numbered = |count| (0..count).fold(Message::new("many"), |it, at| it.with_header(format!("h{at}"), at));
    let sent = [
        with(Message::new("\u{ffff}"), &names),
        with(Message::new("nul\0").with_key("with space"), &ours),
        Message::new("-").with_key("multibinder-none-1").with_content_type("").with_header("inf", f64::INFINITY),
        Message::new(" ").with_key("k".repeat(129)).with_header("json", HeaderValue::Json(json!("text"))),
        numbered(10),
        numbered(11),
        numbered(200).with_id("mine"),
    ];
    let scene = Scene::new();
    let (_consumer, seen) = scene.consumer(IN).await;
    let (_producer, sender) = scene.producer(OUT).await;
    send_all(&sender, sent.clone()).await;

    eventually("each arrives as it was sent", async || {
        let received = seen.until(sent.len()).await;
        sent.iter().all(|message| received.contains(message))
    })
    .await;
}

#[tokio::test]
async fn a_message_over_its_topics_limit_fails_alone() {
    let scene = Scene::new();
    let (_service, sender) =
        scene.producer("out: { destination: NAME, producer: { required-groups: [g], sqs.topic: NAME } }").await;
    let sizes = [100 << 10, 100 << 10, 100 << 10, 300 << 10, 1];
    let outcomes = sender.send_all(sizes.map(|size| Message::new("x".repeat(size)))).await;
    let kinds: Vec<_> = outcomes.into_iter().map(|it| it.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, None, None, Some(ErrorKind::InvalidMessage), None]);
    assert_eq!(scene.depth("NAME_g"), 4);
}

#[tokio::test]
async fn another_clients_message_keeps_its_group_and_types_through_a_dead_letter() {
    let (scene, seen) = (Scene::new(), Seen::default());
    let recorder = seen.clone();
    let service = start(scene.app(&[IN]).consume("in", move |message: Message| {
        recorder.push(message);
        async { Err::<(), _>(HandlerError::permanent("no")) }
    }))
    .await;
    let attributes = json!({
        "count": { "DataType": "Number.java.lang.Integer", "StringValue": "3" },
        "price": { "DataType": "Number", "StringValue": "1.50" },
        "raw": { "DataType": "Binary", "BinaryValue": "AP8=" },
    });
    let message = json!({ "MessageBody": "theirs", "MessageGroupId": "order-1", "MessageDeduplicationId": "1", "MessageAttributes": attributes });
    scene.put(QUEUE, message);

    let expected = Message::new("theirs").with_key("order-1").with_header("count", 3).with_header("price", 1.5);
    assert_eq!(seen.until(1).await[0], expected.with_header("raw", vec![0, 255]));
    scene.until_depth("NAME_g_dlq", 1).await;
    service.shutdown().await.unwrap();

    let standard = "in: { destination: NAME, group: g, consumer: { key-order: none, sqs.queue: NAME-other } }";
    assert_eq!(scene.app(&[standard]).dead_letters("in").unwrap().replay(None, |_, _| {}).await.unwrap(), 1);
    let mut replayed = scene.take("NAME-other").await;
    assert_eq!(
        replayed["MessageAttributes"].as_object_mut().unwrap().remove("multibinder-key"),
        Some(string("order-1"))
    );
    assert_eq!((&replayed["Body"], &replayed["MessageAttributes"]), (&json!("theirs"), &attributes));
}

#[tokio::test]
async fn rubbish_is_dead_lettered_and_holds_nothing_up() {
    let scene = Scene::new();
    let input = "in: { destination: NAME, group: g, consumer.key-order: none }";
    let (_service, seen) = scene.consumer(input).await;
    for (name, value) in [("multibinder-encoding", "base64"), ("multibinder-attributes", "[")] {
        scene.put("NAME_g", json!({ "MessageBody": "not base64!", "MessageAttributes": { name: string(value) } }));
    }
    scene.put("NAME_g", json!({ "MessageBody": "fine" }));
    assert_eq!(label(&seen.until(1).await[0]), "fine");
    scene.until_depth("NAME_g", 0).await;

    let mut list = scene.app(&[input]).dead_letters("in").unwrap().list().await.unwrap();
    for _ in 0..2 {
        assert_eq!(label(&list.next().await.unwrap().unwrap().message), "not base64!");
    }
}

#[tokio::test]
async fn temporary_queues_end_with_their_readers() {
    let scene = Scene::new();
    let service = start(scene.app(&["in: { destination: NAME }", OUT]).reply("in", async |it: String| it + "!")).await;
    let reply: String = within("the reply", service.sender("out").unwrap().request("hello")).await.unwrap();
    assert_eq!(reply, "hello!");
    service.shutdown().await.unwrap();

    let created = scene.gateway.calls("CreateQueue");
    assert_eq!(created.len(), 2);
    let is_gone = |name: &str| sqs("GetQueueUrl", name, json!({}))["QueueUrl"].is_null();
    eventually("both have gone", async || created.iter().all(|call| is_gone(call.subject()))).await;
    assert_eq!(scene.gateway.calls("Unsubscribe").len(), 1);
}
