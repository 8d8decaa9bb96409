//! One process carries messages from RabbitMQ to Kafka to Pulsar, with their keys and headers.
//!
//! `cargo run --example bridge --features kafka,pulsar`

use std::error::Error;

use multibinder::{App, Config, Headers, Key, Message};
use tokio::sync::mpsc;

const EVENTS: [&str; 3] = ["ordered", "paid", "shipped"];

async fn forward(message: Message) -> Message {
    message
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let config = Config::builder().yaml(include_str!("brokers.yaml")).yaml(include_str!("bridge.yaml")).build()?;
    let (printed, mut arrivals) = mpsc::unbounded_channel();
    let service = App::new(config)
        .process("rabbit-in", "kafka-out", forward)
        .process("kafka-in", "pulsar-out", forward)
        .consume("pulsar-in", move |event: String, key: Key, headers: Headers| {
            println!("{} from {}: {event}", key.as_str().unwrap_or("-"), headers.get_str("shop").unwrap_or("-"));
            std::future::ready(printed.send(()))
        })
        .start()
        .await?;

    let events = service.sender("rabbit-out")?;
    for event in EVENTS {
        events.send(Message::new(event).with_key("order-42").with_header("shop", "Zürich")).await?;
    }
    for _ in EVENTS {
        arrivals.recv().await;
    }
    Ok(service.shutdown().await?)
}
