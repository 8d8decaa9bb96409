//! What AWS would confirm and then drop, or refuse for ever, is reported.

use std::time::Duration;

use binder_core::{ErrorKind, Message};
use serde_json::json;
use testkit::eventually;

use crate::gateway::{DENIED, Verdict, sqs};
use crate::scene::{IN, OUT, Scene};

const INVALID: Verdict = Verdict::Refuse(400, "InvalidParameter", "no");

#[tokio::test]
async fn a_delayed_message_must_fit_its_target_and_one_that_does_not_holds_up_no_other() {
    let scene = Scene::new();
    sqs("CreateQueue", &scene.name, json!({ "Attributes": { "MaximumMessageSize": "2048" } }));
    let (_producer, sender) = scene.producer("out: { destination: d, max-delay: 1h, producer.sqs.queue: NAME }").await;
    let later = |size| Message::new("x".repeat(size)).deliver_after(Duration::from_secs(1));
    assert_eq!(sender.send(later(3000)).await.unwrap_err().kind(), ErrorKind::InvalidMessage);

    let target = scene.name.clone();
    scene.gateway.set_rule(move |call| {
        let is_refused = call.subject() == target && call.entries().iter().any(|it| it["MessageBody"] == "x");
        if is_refused { INVALID } else { Verdict::Pass }
    });
    sender.send(later(1)).await.unwrap();
    let hidings = || scene.gateway.calls("ChangeMessageVisibilityBatch");
    eventually("it is put off", async || hidings().iter().any(|it| it.entries()[0]["VisibilityTimeout"] == 300)).await;
    sender.send(later(1500)).await.unwrap();
    scene.until_depth("NAME", 1).await;
}

#[tokio::test]
async fn a_queue_that_was_never_subscribed_fails_every_attempt() {
    let scene = Scene::new();
    for (denied, expected) in [
        (&["Subscribe"][..], "sns:Subscribe"),
        (&["Subscribe"], "is not subscribed"),
        (&["Subscribe", "ListSubscriptionsByTopic"], "declare: false"),
    ] {
        scene.gateway.set_rule(move |call| if denied.contains(&&*call.action) { DENIED } else { Verdict::Pass });
        let error = scene.app(&[IN]).provision().await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_queue_that_sns_cannot_write_to_is_mended_or_warned_of() {
    let scene = Scene::new();
    let topic = scene.named("arn:aws:sns:us-east-1:123456789012:NAME.fifo");
    let deny =
        json!({ "Effect": "Deny", "Action": "sqs:*", "Condition": { "ArnNotEquals": { "aws:SourceArn": topic } } });
    let attributes = json!({
        "FifoQueue": "true",
        "MaximumMessageSize": "2048",
        "KmsMasterKeyId": "alias/aws/sqs",
        "Policy": json!({ "Statement": [deny] }).to_string(),
    });
    sqs("CreateQueue", &scene.named("NAME_g.fifo"), json!({ "Attributes": attributes }));
    let (service, _seen) = scene.consumer(IN).await;
    let warnings = service.health().binding("in").unwrap().warnings.join(" ");
    assert!(warnings.contains("alias/aws/sqs") && warnings.contains("MaximumMessageSize"), "{warnings}");
    assert!(scene.attribute("NAME_g.fifo", "Policy").contains("Allow"));
}

#[tokio::test]
async fn a_fault_of_configuration_is_not_the_messages() {
    let scene = Scene::new();
    let abroad = "out: { destination: d, producer.sqs.topic: 'arn:aws:sns:eu-west-1:123456789012:NAME' }";
    assert_eq!(scene.app(&[abroad]).provision().await.unwrap_err().kind(), ErrorKind::Config);

    scene.gateway.set_rule(|call| if call.action == "ListSubscriptionsByTopic" { INVALID } else { Verdict::Pass });
    let (_producer, sender) = scene.producer(OUT).await;
    assert_eq!(sender.send("job").await.unwrap_err().kind(), ErrorKind::Topology);
}

#[tokio::test]
async fn what_fails_as_unroutable_is_not_sent() {
    let scene = Scene::new();
    let (_producer, sender) = scene.producer("out: { destination: NAME, max-delay: 1h }").await;
    for message in [Message::new("now"), Message::new("later").deliver_after(Duration::from_mins(1))] {
        assert_eq!(sender.send(message).await.unwrap_err().kind(), ErrorKind::Unroutable);
    }
    assert!(!scene.gateway.take_calls().iter().any(|call| call.is_send()));
}
