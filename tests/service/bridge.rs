//! Moving messages from one binding to another.

use multibinder::{App, Memory, Message};
use tokio::sync::mpsc::unbounded_channel;

use crate::advance;

fn app(memory: &Memory) -> App {
    let yaml = "
        binders: { old: { type: memory }, new: { type: memory } }
        defaults: { destination: jobs }
        bindings:
          old-out: { binder: old }
          old-in: { binder: old, group: workers, consumer: { inbox: new, concurrency: 8, distribution: spread } }
          new-out: { binder: new }
          new-in: { binder: new, group: workers, consumer: { inbox: new } }
        ";
    App::from_yaml(yaml).unwrap().binder(memory.clone())
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_group_and_leaves_the_inbox_to_the_handler() {
    let memory = Memory::new();
    let bridge = app(&memory).bridge("old-in", "new-out").start().await.unwrap();
    let jobs: Vec<_> = (0..50).map(|n| Message::new(n.to_string()).with_key("k").with_id(n.to_string())).collect();
    bridge.sender("old-out").unwrap().send_all(jobs.clone()).await;
    advance(60).await;

    let (arrived, mut arrivals) = unbounded_channel();
    let handler = move |message: Message| std::future::ready(arrived.send(message));
    let _worker = app(&memory).consume("new-in", handler).start().await.unwrap();
    advance(60).await;
    assert_eq!(std::iter::from_fn(|| arrivals.try_recv().ok()).collect::<Vec<_>>(), jobs);
}

#[tokio::test]
async fn a_loop_is_refused() {
    let error = app(&Memory::new()).bridge("old-in", "old-out").start().await.unwrap_err();
    assert!(error.to_string().contains("go round for ever"), "{error}");
}
