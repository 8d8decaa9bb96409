//! How many calls the defaults make, which is what AWS charges for. The count depends on timing, so it is no test.
//!
//! The calls of starting up are counted too.

use std::collections::BTreeMap;
use std::time::Duration;

use binder_core::Message;
use testkit::eventually;

use crate::scene::{IN, OUT, Scene, Seen, send_all, start};

const MESSAGES: usize = 1000;

fn report(what: &str, scene: &Scene) {
    let mut counts = BTreeMap::<_, usize>::new();
    for call in scene.gateway.take_calls() {
        *counts.entry(call.action).or_default() += 1;
    }
    println!("{what}: {} {counts:?}", counts.values().sum::<usize>());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it prints figures"]
async fn per_thousand_messages() {
    for (keys, workers) in [(0, 1), (0, 8), (100, 1), (1, 1)] {
        println!("{keys} keys, {workers} workers");
        let (sending, seen) = (Scene::new(), Seen::default());
        let (receiving, processing) = (sending.elsewhere(), sending.elsewhere());
        let input = |group| format!("in: {{ destination: NAME, group: {group}, consumer.concurrency: {workers} }}");
        let results = "out: { destination: NAME-results, producer.required-groups: [g] }";
        let (_producer, sender) =
            sending.producer("out: { destination: NAME, producer.required-groups: [g, p] }").await;
        let message = |number: usize| match number.checked_rem(keys) {
            Some(key) => Message::new("job").with_key(key.to_string()),
            None => Message::new("job"),
        };
        send_all(&sender, (0..MESSAGES).map(message)).await;
        report("  send", &sending);

        let echo = processing.app(&[&input("p"), results]).process("in", "out", async |job: String| job);
        for (what, scene, app, queue) in [
            ("  receive", &receiving, seen.consume(receiving.app(&[&input("g")])), "NAME_g.fifo"),
            ("  process", &processing, echo, "NAME_p.fifo"),
        ] {
            let service = start(app).await;
            let deleted =
                || scene.gateway.calls("DeleteMessageBatch").iter().map(|it| it.entries().len()).sum::<usize>();
            eventually("all are deleted", async || deleted() >= MESSAGES).await;
            service.shutdown().await.unwrap();
            assert_eq!(scene.depth(queue), 0);
            report(what, scene);
        }
    }
}

#[tokio::test]
#[ignore = "it prints figures, and takes over two minutes"]
async fn when_idle() {
    let retrying = "in: { destination: NAME, group: g, consumer.retry-later: [1m] }";
    let mut running = Vec::new();
    for binding in [IN, retrying, OUT, "out: { destination: NAME, max-delay: 1h }"] {
        let scene = Scene::new();
        let service =
            if binding.starts_with("in") { scene.consumer(binding).await.0 } else { scene.producer(binding).await.0 };
        running.push((binding, scene, service));
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    running.iter().for_each(|(_, scene, _)| drop(scene.gateway.take_calls()));
    tokio::time::sleep(Duration::from_mins(2)).await;
    running.iter().for_each(|(binding, scene, _)| report(&format!("two idle minutes of {binding}"), scene));
}
