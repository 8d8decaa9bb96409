use std::time::{Duration, Instant};

use multibinder::{App, Config};
use testkit::{Broker, PrivateBroker, fresh, within};

/// Past every limit below, on which a broker gives a silent client up.
const BUSY_FOR: Duration = Duration::from_secs(10);

fn keep_every_core_busy() {
    let until = Instant::now() + BUSY_FOR;
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            threads.spawn(|| while Instant::now() < until {});
        }
    });
}

/// The handler even takes the runtime's only thread, which is worse than `blocking` ever does.
#[tokio::test(flavor = "current_thread")]
async fn a_handler_that_keeps_every_core_busy_costs_no_connection() {
    let pulsar = PrivateBroker::builder(Broker::Pulsar).config("keepAliveIntervalSeconds=3").start().await;
    for (header, impatience) in [
        (Broker::Rabbit.config_header(), "binders.rabbit.heartbeat: 2s"),
        (
            Broker::Kafka.config_header(),
            "binders.kafka.consumer-properties: { session.timeout.ms: 6000, max.poll.interval.ms: 6000, heartbeat.interval.ms: 1000 }",
        ),
        (pulsar.config_header(), "{}"),
    ] {
        let name = fresh("busy");
        let bindings =
            format!("bindings: {{ in: {{ destination: {name}, group: {name} }}, out: {{ destination: {name} }} }}");
        let config = Config::builder().yaml(header).yaml(impatience).yaml(bindings).build().unwrap();
        let (handled, mut jobs) = tokio::sync::mpsc::unbounded_channel();
        let service = App::new(config).consume("in", move |job: String| {
            if job == "heavy" {
                keep_every_core_busy();
            }
            std::future::ready(handled.send(job))
        });
        let service = service.start().await.unwrap();
        let out = service.sender("out").unwrap();
        // Had the connection been lost, the heavy job would come again ahead of the next of its key.
        for job in ["heavy", "light"] {
            out.send(multibinder::Message::new(job).with_key("key")).await.unwrap();
            assert_eq!(within(job, jobs.recv()).await.unwrap(), job, "{impatience}");
            assert!(service.health().is_ready(), "{:?}", service.health());
        }
        service.shutdown().await.unwrap();
    }
}
