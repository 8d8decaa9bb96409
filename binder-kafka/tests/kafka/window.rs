//! Records are copied out of the client in lots of bounded size, which handlers must not notice.

use std::sync::Arc;

use binder_core::{Bytes, batch};
use parking_lot::Mutex;
use testkit::eventually;

use crate::harness::{Scene, numbered, start};

/// One partition with 20 messages of 40 kB: several lots, which the client gets in one fetch.
async fn backlog() -> Scene {
    let scene = Scene::new(1);
    // A batch that is full goes at once, so these go together.
    let (_service, sender) = scene.sender("kafka.properties: { linger.ms: 20000, batch.num.messages: 20 }").await;
    let large = numbered("slow", 20).into_iter().map(|label| label + &" ".repeat(40_000));
    assert!(sender.send_all(large).await.iter().all(Result::is_ok));
    scene
}

#[tokio::test(flavor = "multi_thread")]
async fn large_messages_reach_every_worker() {
    let server = backlog().await.server("concurrency: 16, prefetch: 16").await;
    assert_eq!(server.until_count(16).await.len(), 16);
    server.release();
    assert_eq!(server.until_count(20).await.len(), 20);
}

#[tokio::test]
async fn large_messages_fill_a_batch_that_does_not_wait() {
    let sizes = Arc::<Mutex<Vec<usize>>>::default();
    let note = {
        let sizes = Arc::clone(&sizes);
        move |payloads: Vec<Bytes>| {
            sizes.lock().push(payloads.len());
            async {}
        }
    };
    let app = backlog().await.consumer_app("batch: { size: 20, wait: 0s }");
    let _service = start(app.consume("in", batch(note))).await;
    eventually("all are handled", async || sizes.lock().iter().sum::<usize>() == 20).await;
    assert_eq!(*sizes.lock(), [20]);
}
