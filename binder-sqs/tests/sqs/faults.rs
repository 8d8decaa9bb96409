//! Nothing is lost, and keys stay in order, whatever happens to the calls.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use binder_core::{Attempt, HandlerError, Message};
use parking_lot::Mutex;
use testkit::{Logs, eventually};
use tokio_util::sync::CancellationToken;

use crate::gateway::{DENIED, THROTTLED, Verdict};
use crate::scene::{IN, OUT, Scene, Seen, label, send_all, start};

const KEYS: usize = 8;
const SHORT_HOLD: &str = "in: { destination: NAME, group: g, consumer: { prefetch: 4, sqs.visibility-timeout: 2s } }";

/// Fails about a third of the calls that move messages, and notes the ways in which it has.
fn inject(scene: &Scene, seed: u64) -> Arc<Mutex<BTreeSet<u8>>> {
    let (mut random, used) = (fastrand::Rng::with_seed(seed), Arc::new(Mutex::new(BTreeSet::new())));
    let noted = Arc::clone(&used);
    scene.gateway.set_rule(move |call| {
        let (fault, entries) = (random.u8(..18), call.entries().len());
        let verdict = match fault {
            _ if entries == 0 && call.action != "ReceiveMessage" => return Verdict::Pass,
            0 => THROTTLED,
            1 => Verdict::Refuse(503, "ServiceUnavailable", "try again"),
            2 => Verdict::Cut,
            3 => Verdict::LoseAnswer,
            4..=6 if entries > 0 => Verdict::FailEntries((0..entries).filter(|at| *at == 0 || random.bool()).collect()),
            _ => return Verdict::Pass,
        };
        noted.lock().insert(fault.min(4));
        verdict
    });
    used
}

fn stream(count: usize) -> Vec<Message> {
    (0..count).map(|number| Message::new(format!("{number:03}")).with_key(format!("key-{}", number % KEYS))).collect()
}

/// Waits for all of them. A repeat may come at any time, but no first arrival overtakes another of its key.
async fn assert_all_in_order(seen: &Seen, sent: &[Message]) {
    eventually("all have arrived", async || seen.labels().iter().collect::<HashSet<_>>().len() == sent.len()).await;
    let (mut firsts, mut known) = (seen.until(sent.len()).await, HashSet::new());
    firsts.retain(|message| known.insert(label(message)));
    for key in sent.iter().take(KEYS).map(Message::key) {
        let of_key = |all: &[Message]| all.iter().filter(|it| it.key() == key).map(label).collect::<Vec<_>>();
        assert_eq!(of_key(&firsts), of_key(sent));
    }
}

#[tokio::test]
async fn failing_calls_lose_and_reorder_nothing() {
    let (scene, sent) = (Scene::new(), stream(120));
    let faults = inject(&scene, 1);
    let consumer = "{ concurrency: 4, max-deliveries: unlimited, sqs.visibility-timeout: 2s }";
    let (_consumer, seen) =
        scene.consumer(&format!("in: {{ destination: NAME, group: g, consumer: {consumer} }}")).await;
    let (_producer, sender) = scene.producer("out: { destination: NAME, producer.send-timeout: 2m }").await;
    send_all(&sender, sent.clone()).await;

    assert_all_in_order(&seen, &sent).await;
    scene.until_depth("NAME_g.fifo", 0).await;
    let every_fault_has_struck = async || {
        sender.send("more").await.unwrap();
        faults.lock().len() == 5
    };
    eventually("every kind of fault has struck", every_fault_has_struck).await;
}

#[tokio::test]
async fn a_send_whose_answers_are_lost_is_stored_once() {
    let scene = Scene::new();
    // More than the SDK's own attempts, so that the runtime sends it again too.
    let mut lost = 0..5;
    scene.gateway.set_rule(move |call| match call.is_send() && lost.next().is_some() {
        true => Verdict::LoseAnswer,
        false => Verdict::Pass,
    });
    let (_producer, sender) = scene.producer("out: { destination: NAME, producer.required-groups: [g] }").await;
    sender.send("job").await.unwrap();
    assert_eq!((scene.gateway.calls("PublishBatch").len(), scene.depth("NAME_g.fifo")), (6, 1));
}

#[tokio::test]
async fn failing_calls_lose_no_retry_or_dead_letter() {
    let (scene, seen, sent) = (Scene::new(), Seen::default(), stream(10));
    inject(&scene, 2);
    let consumer = "{ key-order: none, max-attempts: 1, retry-later: [10ms], sqs.visibility-timeout: 2s }";
    let input = format!("in: {{ destination: NAME, group: g, consumer: {consumer} }}");
    let recorder = seen.clone();
    let app = scene.app(&[&input, "out: { destination: NAME, producer.send-timeout: 2m }"]);
    let service = start(app.consume("in", move |message: Message, Attempt(attempt): Attempt| {
        if attempt == 2 {
            recorder.push(message);
        }
        async { Err::<(), _>(HandlerError::new("no")) }
    }))
    .await;
    send_all(&service.sender("out").unwrap(), sent.clone()).await;

    let expected: BTreeSet<_> = sent.iter().map(label).collect();
    eventually("each was retried", async || BTreeSet::from_iter(seen.labels()) == expected).await;
    let calm = scene.elsewhere();
    let dead_letters = calm.app(&[&input]).dead_letters("in").unwrap();
    eventually("each is a dead letter", async || {
        let (mut list, mut found) = (dead_letters.list().await.unwrap(), BTreeSet::new());
        while let Some(letter) = list.next().await.unwrap() {
            found.insert(label(&letter.message));
        }
        found == expected
    })
    .await;
}

#[tokio::test]
async fn a_consumer_that_vanishes_loses_nothing_and_starts_no_more() {
    let (scene, sent) = (Scene::new(), stream(4));
    scene.app(&[IN]).provision().await.unwrap();
    let (_producer, sender) = scene.producer(OUT).await;
    send_all(&sender, sent.clone()).await;
    let (cut_off, started, finish) = (scene.elsewhere(), Seen::default(), CancellationToken::new());
    let (recorder, gate) = (started.clone(), finish.clone());
    let vanished = start(cut_off.app(&[SHORT_HOLD]).consume("in", move |message: Message| {
        recorder.push(message);
        gate.clone().cancelled_owned()
    }))
    .await;
    started.until(1).await;
    let logs = Logs::capture();
    cut_off.gateway.set_rule(|_| Verdict::Cut);
    logs.wait_for(&[&scene.name, "could not be kept hidden"]).await;

    let (_successor, seen) = scene.consumer(IN).await;
    assert_all_in_order(&seen, &sent).await;
    scene.until_depth("NAME_g.fifo", 0).await;

    // It comes back to find that what it held has been handled elsewhere.
    eventually("it knows that it is cut off", async || !vanished.health().is_ready()).await;
    cut_off.gateway.set_rule(|_| Verdict::Pass);
    eventually("it is back", async || vanished.health().is_ready()).await;
    finish.cancel();
    eventually("its job has ended", async || !cut_off.gateway.calls("DeleteMessageBatch").is_empty()).await;
    vanished.shutdown().await.unwrap();
    assert_eq!(started.labels().len(), 1);
}

#[tokio::test]
async fn health_names_a_missing_permission_to_delete() {
    let scene = Scene::new();
    scene.gateway.set_rule(|call| if call.action == "DeleteMessageBatch" { DENIED } else { Verdict::Pass });
    let (service, _seen) = scene.consumer(SHORT_HOLD).await;
    let (_producer, sender) = scene.producer(OUT).await;
    sender.send("job").await.unwrap();

    let error = || service.health().binding("in").unwrap().error.clone().unwrap_or_default();
    eventually("health names it", async || error().contains("sqs:DeleteMessage")).await;
    scene.gateway.set_rule(|_| Verdict::Pass);
    scene.until_depth("NAME_g.fifo", 0).await;
}
