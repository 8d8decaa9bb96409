//! A consumer's peak memory against a small backlog and a large one.

use multibinder::Message;
use testkit::{Broker, PrivateBroker, eventually_some, fresh};

use crate::worker::{Role, Worker, app};

const BACKLOGS: [usize; 2] = [100_000, 1_000_000];
/// At this size, even the small backlog is more than Kafka's client reads ahead.
static PAYLOAD: [u8; 1024] = [b'x'; 1024];

pub(crate) async fn run(kind: Broker) {
    let broker = PrivateBroker::builder(kind).start().await;
    let mut peaks = [0; 2];
    for (backlog, peak) in BACKLOGS.into_iter().zip(&mut peaks) {
        let layers = [broker.config_header(), bindings(&fresh("backlog"))];
        fill(&layers, backlog).await;
        *peak = peak_while_draining(&layers, backlog).await;
        println!("\n{kind}: a backlog of {backlog} peaks at {:.1} MiB", *peak as f64 / 1024.0);
    }
    let [small, large] = peaks;
    assert!(large * 100 <= small * 120, "ten times the backlog took {large} KiB, against {small}");
}

fn bindings(destination: &str) -> String {
    format!(
        "
bindings:
  jobs-out: {{ destination: {destination}, producer: {{ required-groups: [workers] }} }}
  jobs-in: {{ destination: {destination}, group: workers, consumer: {{ concurrency: 4, prefetch: 256 }} }}
"
    )
}

/// Every message has a key of its own, so that anything that the consumer kept per key would show.
async fn fill(layers: &[String], backlog: usize) {
    let app = app(layers);
    let sender = app.sender("jobs-out").unwrap();
    let service = app.start().await.unwrap();
    let messages = (0..backlog).map(|number| Message::new(&PAYLOAD[..]).with_key(number.to_string()));
    sender.send_all(messages).await.into_iter().for_each(Result::unwrap);
    service.shutdown().await.unwrap();
}

async fn peak_while_draining(layers: &[String], backlog: usize) -> u64 {
    let worker = Worker::spawn(Role::Drainer, layers);
    let mut drained = 0;
    while drained < backlog {
        let progress = async || worker.report().map(|report| report.drained).filter(|now| *now > drained);
        drained = eventually_some("the backlog to shrink", progress).await;
    }
    worker.peak_memory()
}
