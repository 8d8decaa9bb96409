//! Sending and receiving at once and at full speed, while deleted rows pile up and autovacuum clears them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::multibinder::Multibinder;
use crate::rate;
use crate::server::Server;

const PERIODS: u32 = 10;
const LOT: usize = 20_000;
/// The sender waits while it is this far ahead.
const MAX_BACKLOG: usize = 50_000;

pub async fn run(server: &Server, time: Duration) -> Result<()> {
    server.reset().await?;
    let ours = Multibinder::default();
    let ((service, sender), (consumer, handled)) = (ours.sender(server).await?, ours.consumer(server).await?);
    let handled = || handled.load(Ordering::Relaxed);
    let send = async {
        for sent in (0..).step_by(LOT) {
            while sent > handled() + MAX_BACKLOG {
                sleep(Duration::from_millis(5)).await;
            }
            ours.send_through(&sender, LOT).await?;
        }
        anyhow::Ok(())
    };
    let report = async {
        println!("| until, s | messages a second | the table and its indexes, MB |\n|---|---|---|");
        for period in 1..=PERIODS {
            let (began, before) = (Instant::now(), handled());
            sleep(time / PERIODS).await;
            let rate = rate(handled() - before, began.elapsed());
            let size = server.number("SELECT pg_total_relation_size('multibinder.messages')").await? / 1_000_000;
            println!("| {} | {rate:.0} | {size} |", (time * period / PERIODS).as_secs());
        }
        anyhow::Ok(())
    };
    tokio::select! {
        result = send => result?,
        result = report => result?,
    }
    service.shutdown().await?;
    Ok(consumer.shutdown().await?)
}
