//! More dead letters than a reader holds at once.

use std::collections::HashSet;

use binder_core::Message;

use crate::scene::{IN, Scene, label, send_all};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is slow on the emulator"]
async fn several_runs_are_listed_and_replayed_once() {
    const LETTERS: usize = 1100;
    let scene = Scene::new();
    let (_producer, sender) = scene.producer("out: { destination: NAME, producer.sqs.queue: NAME_g_dlq }").await;
    send_all(&sender, (0..LETTERS).map(|number| Message::new(number.to_string()))).await;
    let queue = scene.app(&[IN]).dead_letters("in").unwrap();

    let (mut list, mut labels) = (queue.list().await.unwrap(), HashSet::new());
    while let Some(letter) = list.next().await.unwrap() {
        assert!(labels.insert(label(&letter.message)));
    }
    assert_eq!(labels.len(), LETTERS);
    assert_eq!(queue.replay(None, |_, _| {}).await.unwrap(), LETTERS as u64);
    assert_eq!((scene.depth("NAME_g_dlq"), scene.depth("NAME_g.fifo")), (0, LETTERS));
}
