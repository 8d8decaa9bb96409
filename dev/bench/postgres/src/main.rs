//! multibinder, pgmq and graphile-worker on one PostgreSQL. `dev/bench/postgres/run` starts it.

mod churn;
mod graphile;
mod latency;
mod multibinder;
mod pgmq;
mod server;
mod throughput;
mod transactions;

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::server::Server;

const USAGE: &str = "\
usage: dev/bench/postgres/run [--rounds N] [--messages N] [--churn SECONDS] [SCENARIO...]

  throughput    send and receive, against pgmq and graphile-worker
  backlog       the same with a million messages, for multibinder alone
  latency       from a send to an idle consumer's handler
  transactions  send_in, against a plain extra insert
  churn         sending and receiving at once, for --churn seconds

By default it runs them all, with 3 rounds of 100,000 messages, and 20 seconds of churn.";

const SCENARIOS: [&str; 5] = ["throughput", "backlog", "latency", "transactions", "churn"];

struct Options {
    rounds: usize,
    messages: usize,
    churn: Duration,
    scenarios: Vec<String>,
}

impl Options {
    fn parse() -> Result<Self> {
        let mut options = Self { rounds: 3, messages: 100_000, churn: Duration::from_secs(20), scenarios: Vec::new() };
        let mut arguments = std::env::args().skip(1);
        while let Some(argument) = arguments.next() {
            let mut number = || arguments.next().and_then(|it| it.parse().ok()).filter(|it| *it > 0).context(USAGE);
            match argument.as_str() {
                "--rounds" => options.rounds = number()?,
                "--messages" => options.messages = number()?,
                "--churn" => options.churn = Duration::from_secs(number()? as u64),
                name if SCENARIOS.contains(&name) => options.scenarios.push(argument),
                _ => bail!(USAGE),
            }
        }
        if options.scenarios.is_empty() {
            options.scenarios = SCENARIOS.map(String::from).into();
        }
        Ok(options)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (options, server) = (Options::parse()?, Server::connect().await?);
    println!("{}", server.version().await?);
    for scenario in &options.scenarios {
        println!("\n## {scenario} (load average {})\n", load_average()?);
        match scenario.as_str() {
            "throughput" => throughput::compare(&server, options.rounds, options.messages).await?,
            "backlog" => throughput::with_backlog(&server, options.messages).await?,
            "latency" => latency::run(&server, 50 * options.rounds).await?,
            "transactions" => transactions::run(&server, options.rounds).await?,
            _ => churn::run(&server, options.churn).await?,
        }
    }
    Ok(())
}

fn load_average() -> Result<String> {
    Ok(std::fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default().to_owned())
}

/// The value below which this share of them lies.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn rate(count: usize, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}
