//! Long jobs and long waits.

use std::time::{Duration, SystemTime};

use binder_core::{Attempt, HandlerError, Message};
use serde_json::json;
use testkit::eventually;
use tokio_util::sync::CancellationToken;

use crate::gateway::{Verdict, text};
use crate::scene::{IN, OUT, Scene, Seen, send_all, start};

#[tokio::test]
async fn a_running_job_and_those_behind_it_stay_hidden() {
    let (scene, seen, finish) = (Scene::new(), Seen::default(), CancellationToken::new());
    let input = "in: { destination: NAME, group: g, consumer.prefetch: 3 }";
    scene.app(&[input]).provision().await.unwrap();
    let (_producer, sender) = scene.producer(OUT).await;
    send_all(&sender, ["1", "2", "3"].map(Message::new)).await;
    let (recorder, gate) = (seen.clone(), finish.clone());
    let _service = start(scene.app(&[input]).consume("in", move |message: Message| {
        recorder.push(message);
        gate.clone().cancelled_owned()
    }))
    .await;
    seen.until(1).await;

    // The first visibility timeout is 10 s.
    let began = std::time::Instant::now();
    eventually("the first timeout has passed", async || began.elapsed() > Duration::from_secs(11)).await;
    assert_eq!(scene.attribute("NAME_g.fifo", "ApproximateNumberOfMessagesNotVisible"), "3");
    assert_eq!(scene.gateway.calls("ChangeMessageVisibilityBatch")[0].entries().len(), 3);
    finish.cancel();
    scene.until_depth("NAME_g.fifo", 0).await;
    assert_eq!(seen.labels().len(), 3);
}

#[tokio::test]
async fn a_long_delay_goes_round_in_hops_and_is_never_early() {
    let scene = Scene::new();
    let (_consumer, seen) = scene.consumer("in: { destination: NAME, group: g, max-delay: 30d }").await;
    let (_producer, sender) = scene.producer("out: { destination: NAME, max-delay: 30d }").await;
    sender.send(Message::new("month").deliver_after(Duration::from_hours(29 * 24))).await.unwrap();

    // Each is as SQS gives a message at the end of a hop.
    let soon = SystemTime::now() + Duration::from_secs(2);
    for (body, due) in [("hour", soon + Duration::from_hours(1)), ("soon", soon)] {
        let due = due.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() + 1;
        let attributes = json!({ "multibinder-due": { "DataType": "Number", "StringValue": due.to_string() } });
        scene.put("NAME__wait", json!({ "MessageBody": body, "MessageAttributes": attributes }));
    }
    assert_eq!(seen.until(1).await, [Message::new("soon")]);
    assert!(SystemTime::now() >= soon);

    let delay = |body: &str| {
        let calls = scene.gateway.calls("SendMessageBatch");
        let entry = calls.iter().flat_map(|call| call.entries()).find(|entry| text(&entry["MessageBody"]) == body);
        entry.and_then(|entry| entry["DelaySeconds"].as_i64())
    };
    eventually("both wait for as long as SQS allows", async || ["month", "hour"].map(delay) == [Some(900); 2]).await;
    scene.until_depth("NAME__wait", 2).await;
    assert_eq!(seen.labels(), ["soon"]);
}

#[tokio::test]
async fn removing_max_delay_strands_nothing() {
    let scene = Scene::new();
    let (producer, sender) =
        scene.producer("out: { destination: NAME, max-delay: 1m, producer.required-groups: [g] }").await;
    sender.send(Message::new("later").deliver_after(Duration::from_secs(1))).await.unwrap();
    producer.shutdown().await.unwrap();

    let (_consumer, seen) = scene.consumer(IN).await;
    assert_eq!(seen.until(1).await, [Message::new("later")]);
}

/// The gateway drops a repeated deduplication id as AWS does, which is for longer than the emulator would.
#[tokio::test]
async fn deduplication_drops_no_repeat_retry_dead_letter_or_replay() {
    let (scene, seen) = (Scene::new(), Seen::default());
    let consumer = "{ max-attempts: 1, retry-later: [10ms, 10ms], sqs.dead-letter-queue: NAME-dead.fifo }";
    let input = format!("in: {{ destination: NAME, group: g, consumer: {consumer} }}");
    let recorder = seen.clone();
    let service = start(scene.app(&[&input, OUT]).consume("in", move |message: Message, Attempt(attempt): Attempt| {
        recorder.push(message);
        let error = HandlerError::new("no");
        async move { Err::<(), _>(if attempt == 1 { error.retry_after(Duration::ZERO) } else { error }) }
    }))
    .await;
    let same = Message::new("same").with_key("k").with_id("same");
    send_all(&service.sender("out").unwrap(), [same.clone(), same]).await;

    seen.until(6).await;
    scene.until_depth("NAME-dead.fifo", 2).await;
    assert_eq!(scene.app(&[&input]).dead_letters("in").unwrap().replay(None, |_, _| {}).await.unwrap(), 2);
    seen.until(12).await;
    scene.until_depth("NAME-dead.fifo", 2).await;
}

#[tokio::test]
async fn the_first_timeout_is_short_and_an_extension_that_hangs_is_made_again() {
    let (scene, mut is_first) = (Scene::new(), true);
    scene.gateway.set_rule(move |call| {
        let hangs = call.action == "ChangeMessageVisibilityBatch" && std::mem::take(&mut is_first);
        if hangs { Verdict::Hang } else { Verdict::Pass }
    });
    let app = scene.app(&["in: { destination: NAME, group: g, consumer.sqs.visibility-timeout: 12h }", OUT]);
    let service = start(app.consume("in", |_: Message| std::future::pending::<()>())).await;
    service.sender("out").unwrap().send("job").await.unwrap();

    let extensions = || scene.gateway.calls("ChangeMessageVisibilityBatch");
    eventually("it is made again", async || extensions().len() > 1).await;
    let [first, second] = [0, 1].map(|at| extensions()[at].entries()[0].clone());
    assert_eq!(first["ReceiptHandle"], second["ReceiptHandle"]);
    assert!((43_000..43_190).contains(&second["VisibilityTimeout"].as_i64().unwrap()));
    assert_eq!(scene.gateway.calls("ReceiveMessage")[0].fields["VisibilityTimeout"], 10);
}

#[tokio::test]
async fn a_second_move_is_the_same_to_fifo() {
    let (scene, mut failures) = (Scene::new(), 0..1);
    scene.gateway.set_rule(move |call| {
        let fails = call.action == "PublishBatch" && failures.next().is_some();
        if fails { Verdict::FailEntries(vec![0]) } else { Verdict::Pass }
    });
    let (_consumer, seen) = scene.consumer("in: { destination: NAME, group: g, max-delay: 1h }").await;
    scene.put("NAME__wait", json!({ "MessageBody": "keyless" }));
    seen.until(1).await;
    let moves = scene.gateway.calls("PublishBatch");
    assert_eq!(moves[0].entries(), moves[1].entries());
}

#[tokio::test]
async fn a_temporary_queue_keeps_messages_for_an_hour() {
    let scene = Scene::new();
    let (service, _seen) = scene.consumer("in: { destination: NAME }").await;
    let created = scene.gateway.calls("CreateQueue");
    let private = created.iter().find(|call| call.subject().starts_with("multibinder-private-")).unwrap();
    assert_eq!(scene.attribute(private.subject(), "MessageRetentionPeriod"), "3600");
    service.shutdown().await.unwrap();
}
