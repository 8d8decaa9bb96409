//! Long jobs and long waits.

use std::time::{Duration, SystemTime};

use binder_core::{Attempt, HandlerError, Message};
use serde_json::json;
use testkit::eventually;
use tokio_util::sync::CancellationToken;

use crate::gateway::text;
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
