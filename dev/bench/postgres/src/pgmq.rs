//! pgmq's SQL, called in batches from Rust. `pop` is left out, because it loses what a dying consumer holds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::AssertSqlSafe;

use crate::server::{PAYLOAD, Server};
use crate::throughput::Tuning;

const SCRIPT: &str = "pgmq/sql/pgmq.sql";

pub fn is_installed(server: &Server) -> bool {
    server.peers.join(SCRIPT).exists()
}

pub async fn send(server: &Server, tuning: Tuning, count: usize) -> Result<Duration> {
    sqlx::raw_sql(AssertSqlSafe(std::fs::read_to_string(server.peers.join(SCRIPT))?)).execute(&server.pool).await?;
    server.execute("SELECT pgmq.create('jobs')").await?;
    let (began, taken) = (Instant::now(), AtomicUsize::new(0));
    let connection = async |_| {
        let mut connection = server.pool.acquire().await?;
        loop {
            let size = count.saturating_sub(taken.fetch_add(tuning.batch, Ordering::Relaxed)).min(tuning.batch);
            if size == 0 {
                return anyhow::Ok(());
            }
            let send = sqlx::query("SELECT count(*) FROM pgmq.send_batch('jobs', $1::text[]::jsonb[])");
            send.bind(vec![PAYLOAD; size]).execute(&mut *connection).await?;
        }
    };
    try_join_all((0..tuning.connections).map(connection)).await?;
    Ok(began.elapsed())
}

pub async fn receive(server: &Server, tuning: Tuning) -> Result<Duration> {
    let began = Instant::now();
    let connection = async |_| {
        let mut connection = server.pool.acquire().await?;
        loop {
            let read = sqlx::query_as("SELECT msg_id, message::text FROM pgmq.read('jobs', 60, $1)");
            let messages: Vec<(i64, String)> = read.bind(tuning.batch as i32).fetch_all(&mut *connection).await?;
            if messages.is_empty() {
                return anyhow::Ok(());
            }
            let ids: Vec<_> = messages.iter().map(|(id, _)| *id).collect();
            sqlx::query("SELECT count(*) FROM pgmq.delete('jobs', $1)").bind(ids).execute(&mut *connection).await?;
        }
    };
    try_join_all((0..tuning.connections).map(connection)).await?;
    Ok(began.elapsed())
}
