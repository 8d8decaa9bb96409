//! From the start of a send until an idle consumer's handler runs. The sender has connections of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use binder_core::Message;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::multibinder::Multibinder;
use crate::quantile;
use crate::server::{PAYLOAD, Server};

const WAYS: [&str; 3] = ["`send`", "`send_in`", "the SQL function"];

pub async fn run(server: &Server, samples: usize) -> Result<()> {
    server.reset().await?;
    let (arrive, mut arrivals) = mpsc::unbounded_channel();
    let handler = move |_: Message| std::future::ready(arrive.send(Instant::now()));
    let consumer = Multibinder::default().app(server)?.consume("in", handler).start().await?;
    consumer.ready().await?;
    let (service, sender) = Multibinder::default().sender(server).await?;
    let mut connection = server.pool.acquire().await?;

    let mut latencies = WAYS.map(|_| Vec::new());
    for way in (0..WAYS.len()).cycle().take(samples * WAYS.len()) {
        // At random, so that sends do not fall into step with polls. Tokio's timer has ticks of a millisecond.
        sleep(Duration::from_millis(fastrand::u64(16..32))).await;
        let began = Instant::now();
        match way {
            0 => sender.send(PAYLOAD).await?,
            1 => {
                let mut transaction = sqlx::Connection::begin(&mut *connection).await?;
                sender.send_in(&mut transaction, PAYLOAD).await?;
                transaction.commit().await?;
            }
            _ => sqlx::query("SELECT multibinder.send('jobs', $1)")
                .bind(PAYLOAD)
                .execute(&mut *connection)
                .await
                .map(drop)?,
        }
        let arrived = arrivals.recv().await.context("the consumer has ended")?;
        latencies[way].push((arrived - began).as_secs_f64() * 1000.0);
    }
    println!("| sent with | p50, ms | p99, ms |\n|---|---|---|");
    for (way, latencies) in WAYS.iter().zip(latencies) {
        println!("| {way} | {:.1} | {:.1} |", quantile(&latencies, 0.5), quantile(&latencies, 0.99));
    }
    service.shutdown().await?;
    Ok(consumer.shutdown().await?)
}
