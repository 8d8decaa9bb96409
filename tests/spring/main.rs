//! A Rust service beside a real Spring Cloud Stream service, and beside Pulsar's Java client. Both are in dev/spring.

mod peer;
mod pulsar;
mod stream;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use multibinder::{App, DeadLetter, Message, Sender};
use peer::Peer;
use testkit::{eventually, eventually_some};

const KEYS: [&str; 8] = ["foo", "order-42", "customer-123456", "polygenelubricants", "é😀", "Zürich", "注文", "42"];

/// What the Rust service's handlers received, with the name that the Java peer gives the same binding.
#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<(&'static str, Message)>>>);

impl Received {
    fn consume(&self, app: App, binding: &str, at: &'static str) -> App {
        let received = self.clone();
        app.consume(binding, move |message: Message| {
            received.0.lock().unwrap().push((at, message));
            async {}
        })
    }

    fn at(&self, at: &str) -> Vec<Message> {
        self.0.lock().unwrap().iter().filter(|(name, _)| *name == at).map(|(_, message)| message.clone()).collect()
    }

    fn payloads(&self, at: &str) -> Vec<String> {
        self.at(at).iter().map(|message| String::from_utf8(message.payload().to_vec()).unwrap()).collect()
    }

    async fn message(&self, at: &str, payload: &str) -> Message {
        eventually_some(payload, async || self.at(at).into_iter().find(|message| message.payload() == payload)).await
    }
}

/// Sends work until both services have had some of it in both groups, and shows that they share it.
async fn compete(work: &Sender, peer: &Peer, received: &Received) {
    let groups = ["rustFirst", "springFirst"];
    let handled = |group| [peer.payloads(group), received.payloads(group)].concat();
    let mut sent = BTreeSet::new();
    // A rebalance may repeat a message, so what counts is one whole round that the two split with none repeated.
    eventually("a round of work is split in both groups", async || {
        let round: Vec<String> = (sent.len()..sent.len() + 14).map(|number| number.to_string()).collect();
        assert!(work.send_all(round.clone()).await.iter().all(Result::is_ok));
        sent.extend(round.clone());
        eventually("each group has it all", async || groups.iter().all(|it| BTreeSet::from_iter(handled(it)) == sent))
            .await;
        let share = |payloads: Vec<String>| payloads.iter().filter(|payload| round.contains(payload)).count();
        groups
            .iter()
            .map(|it| (share(peer.payloads(it)), share(received.payloads(it))))
            .all(|(java, rust)| java > 0 && rust > 0 && java + rust == round.len())
    })
    .await;
}

/// Waits for the one message that Java dead-letters, and replays it.
async fn replay_one(app: &App, binding: &str) -> DeadLetter {
    let queue = app.dead_letters(binding).unwrap();
    let dead = eventually_some("Java dead-letters it", async || {
        let mut list = queue.list().await.unwrap();
        let first = list.next().await.unwrap();
        list.close().await.unwrap();
        first
    });
    let dead = dead.await;
    eventually("it is replayed", async || queue.replay(None, |_, _| {}).await.unwrap() == 1).await;
    dead
}
