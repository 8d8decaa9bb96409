//! Passes 10,000 messages through a processor, on whichever broker `BINDER` names.
//!
//! `BINDER=kafka cargo run --example squares --features kafka`

use std::collections::HashSet;
use std::error::Error;

use multibinder::{App, Config, Json, State};
use tokio::sync::mpsc;

const COUNT: u64 = 10_000;

async fn square(Json(number): Json<u64>) -> Json<u64> {
    Json(number * number)
}

async fn collect(Json(square): Json<u64>, State(results): State<mpsc::Sender<u64>>) {
    // The receiver goes once it has them all, and whatever comes after that is a duplicate.
    let _ = results.send(square).await;
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let config = Config::builder().yaml(include_str!("brokers.yaml")).yaml(include_str!("squares.yaml")).build()?;
    let (results, mut arrivals) = mpsc::channel::<u64>(COUNT as usize);
    let app =
        App::new(config).state(results).process("numbers-in", "squares-out", square).consume("squares-in", collect);
    let service = app.start().await?;

    let confirmations = service.sender("numbers-out")?.send_all((1..=COUNT).map(Json)).await;
    confirmations.into_iter().collect::<Result<(), _>>()?;

    // Delivery is at least once, so a set and not a count.
    let mut squares = HashSet::new();
    while squares.len() < COUNT as usize {
        squares.insert(arrivals.recv().await.ok_or("the service has stopped")?);
    }
    drop(arrivals);
    println!("{} squares add up to {}", squares.len(), squares.iter().sum::<u64>());
    Ok(service.shutdown().await?)
}
