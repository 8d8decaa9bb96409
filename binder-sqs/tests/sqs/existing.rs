//! Queues and topics that someone else made, and roles with few permissions.

use binder_core::{App, Error, ErrorKind, Message};
use serde_json::{Value, json};
use testkit::within;

use crate::gateway::{DENIED, Verdict, queue_url, sns, sqs};
use crate::scene::{IN, OUT, Scene, Seen, start};

/// Refuses every call but these.
fn allow(scene: &Scene, allowed: &'static [&'static str]) {
    scene.gateway.set_rule(|call| if allowed.contains(&&*call.action) { Verdict::Pass } else { DENIED });
}

async fn refusal(app: App) -> Error {
    let outcome = async { Seen::default().consume(app).start().await?.ready().await };
    within("start-up fails", outcome).await.unwrap_err()
}

fn warnings(service: &binder_core::Service) -> Vec<String> {
    service.health().binding("in").unwrap().warnings.clone()
}

#[tokio::test]
async fn what_was_provisioned_is_used_without_the_right_to_create() {
    let scene = Scene::new();
    scene.app(&[IN]).provision().await.unwrap();
    allow(&scene, &["GetCallerIdentity", "GetQueueUrl", "PublishBatch", "ReceiveMessage", "DeleteMessageBatch"]);

    for (declare, doubts) in [("declare: false", 0), ("", 1)] {
        scene.gateway.take_calls();
        let (seen, own) = (Seen::default(), scene.app_with(declare, &[IN, OUT]));
        let service = start(seen.consume(own)).await;
        service.sender("out").unwrap().send("job").await.unwrap();
        seen.until(1).await;
        assert_eq!(warnings(&service).iter().filter(|it| it.contains("declare: false")).count(), doubts);
        assert_eq!(scene.gateway.calls("CreateTopic").is_empty(), doubts == 0);
        // So that a poll that outlives it can give a message back.
        scene.gateway.set_rule(|call| match &*call.action {
            "CreateTopic" | "CreateQueue" | "Subscribe" | "GetTopicAttributes" => DENIED,
            _ => Verdict::Pass,
        });
        service.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_plain_queue_needs_no_topic() {
    let scene = Scene::new();
    sqs("CreateQueue", &scene.name, json!({}));
    allow(&scene, &["SendMessageBatch", "ReceiveMessage", "DeleteMessageBatch"]);
    let url = queue_url(&scene.name);
    let consumer = format!("{{ key-order: none, dead-letter.enabled: false, sqs.queue: '{url}' }}");
    let (service, seen) = scene.consumer(&format!("in: {{ destination: d, group: g, consumer: {consumer} }}")).await;
    let (_producer, sender) = scene.producer(&format!("out: {{ destination: d, producer.sqs.queue: '{url}' }}")).await;

    sender.send(Message::new("ours")).await.unwrap();
    seen.until(1).await;
    scene.put("NAME", json!({ "MessageBody": "theirs" }));
    assert_eq!(seen.until(2).await, [Message::new("ours"), Message::new("theirs")]);
    scene.until_depth("NAME", 0).await;
    assert_eq!(warnings(&service), [""; 0]);
}

#[tokio::test]
async fn a_standard_topic_is_used_with_a_warning_unless_order_is_demanded() {
    let scene = Scene::new();
    sns(&[("Action", "CreateTopic"), ("Name", &scene.name)]);
    let (service, seen) = scene.consumer(IN).await;
    let topic = scene.named("arn:aws:sns:us-east-1:123456789012:NAME");
    sns(&[("Action", "Publish"), ("TopicArn", &topic), ("Message", "theirs")]);
    assert_eq!(seen.until(1).await, [Message::new("theirs")]);
    assert!(matches!(&warnings(&service)[..], [warning] if warning.contains("key-order: none")));

    let error = refusal(scene.app(&["in: { destination: NAME, group: g, consumer.key-order: group }"])).await;
    assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("reorders"), "{error}");
}

#[tokio::test]
async fn a_queues_policy_admits_its_topic_and_keeps_what_it_had() {
    let scene = Scene::new();
    let theirs = json!({ "Effect": "Allow", "Principal": { "AWS": "111122223333" }, "Action": "sqs:SendMessage" });
    let attributes = json!({ "FifoQueue": "true", "Policy": json!({ "Statement": [theirs] }).to_string() });
    sqs("CreateQueue", &scene.named("NAME_old.fifo"), json!({ "Attributes": attributes }));
    for _ in 0..2 {
        scene.app(&[IN, "old: { destination: NAME, group: old }"]).provision().await.unwrap();
    }

    for (queue, before) in [("NAME_g.fifo", &[][..]), ("NAME_old.fifo", &[theirs])] {
        let policy: Value = scene.attribute(queue, "Policy").parse().unwrap();
        let (ours, rest) = policy["Statement"].as_array().unwrap().split_last().unwrap();
        assert_eq!(rest, before);
        assert_eq!(ours["Resource"], scene.attribute(queue, "QueueArn"));
        let topic = scene.named("arn:aws:sns:us-east-1:123456789012:NAME.fifo");
        assert_eq!(ours["Condition"], json!({ "ArnEquals": { "aws:SourceArn": topic } }));
    }
    assert_eq!(scene.gateway.calls("SetQueueAttributes").len(), 1);
}

#[tokio::test]
async fn start_up_names_what_is_missing_or_refused() {
    let scene = Scene::new();
    let error = refusal(scene.app_with("declare: false", &[IN])).await;
    assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("_g.fifo does not exist"), "{error}");

    scene.gateway.set_rule(|call| if call.action == "CreateQueue" { DENIED } else { Verdict::Pass });
    let error = refusal(scene.app(&[IN])).await;
    assert!(error.kind() == ErrorKind::Authentication && error.to_string().contains("sqs:CreateQueue"), "{error}");

    let message = "The signature does not match.\nx-amz-security-token:hunter2";
    scene.gateway.set_rule(move |_| Verdict::Refuse(403, "SignatureDoesNotMatch", message));
    let error = refusal(scene.app_with("session-token: hunter2", &[IN])).await;
    assert!(error.kind() == ErrorKind::Authentication && !error.to_string().contains("hunter2"), "{error}");
}

/// The environment is the process's, so the test runs itself again in one that leaves the SDK only its variables.
#[tokio::test]
async fn the_sdk_finds_credentials_and_a_region_in_the_environment() {
    if let Ok(name) = std::env::var("SQS_TEST_DESTINATION") {
        let app = crate::scene::app("sqs: {}", &format!("in: {{ destination: {name}, group: g }}"));
        return drop(app.provision().await.unwrap());
    }
    let (scene, test) = (Scene::new(), "existing::the_sdk_finds_credentials_and_a_region_in_the_environment");
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", test]).env_clear().envs([
        ("SQS_TEST_DESTINATION", scene.name.as_str()),
        ("AWS_ENDPOINT_URL", &scene.gateway.address()),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let output = within("the child ends", child.kill_on_drop(true).output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(scene.depth("NAME_g.fifo"), 0);
}
