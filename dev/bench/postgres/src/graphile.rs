//! graphile-worker, through `graphile.mjs`, which times itself so that Node's start does not count.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::server::{PAYLOAD, Server};
use crate::throughput::Tuning;

pub fn is_installed(server: &Server) -> bool {
    server.peers.join("node_modules/graphile-worker").exists()
}

pub async fn run(server: &Server, action: &str, tuning: Tuning, count: usize) -> Result<Duration> {
    let mut node = Command::new("node");
    node.arg(server.peers.join("graphile.mjs")).args([action, &server.url]);
    node.args([count, tuning.batch, tuning.connections].map(|number| number.to_string())).arg(PAYLOAD);
    let output = node.output().await?;
    ensure!(output.status.success(), "graphile-worker failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Duration::from_secs_f64(String::from_utf8(output.stdout)?.trim().parse()?))
}
