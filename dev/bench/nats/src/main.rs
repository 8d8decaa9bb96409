//! Interleaved rounds of sending, receiving and processing on NATS: multibinder on its defaults against a tuned client.

mod bare;
mod multibinder;
mod trial;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::trial::{Contender, Scenario, Trial};

const TARGET: f64 = 0.9;

#[derive(Parser)]
struct Options {
    #[arg(long, hide = true)]
    url: String,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How many messages each trial moves. The first fifth is not timed.
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(100..))]
    messages: u64,
    /// The bare client's windows. In each scenario it is judged by its best.
    #[arg(long, value_delimiter = ',', default_value = "1024,4096", value_parser = clap::value_parser!(u16).range(2..))]
    windows: Vec<u16>,
    /// The default is all of them.
    #[arg(long, value_delimiter = ',')]
    scenarios: Vec<Scenario>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let scenarios = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    let bare = options.windows.iter().map(|window| Contender::Bare { window: usize::from(*window) });
    let contenders: Vec<_> = [Contender::Multibinder].into_iter().chain(bare).collect();

    // By scenario, contender and round.
    let mut rates = vec![vec![Vec::new(); contenders.len()]; scenarios.len()];
    for round in 0..options.rounds {
        for (scenario, rates) in scenarios.iter().zip(&mut rates) {
            // Each round starts with another, so that none always follows the same.
            for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
                let rate = Trial::new(&options.url, options.messages).run(*scenario, contenders[index]).await?;
                eprintln!("round {}: {scenario:?}, {:?}: {rate:.0} a second", round + 1, contenders[index]);
                rates[index].push(rate);
            }
        }
    }

    println!("| 1 KiB, messages a second | multibinder | async-nats (window) | ratio (range) | {TARGET}x |");
    println!("|---|---|---|---|---|");
    for (scenario, rates) in scenarios.iter().zip(&rates) {
        let rivals = rates[1..].iter().zip(&options.windows);
        let Some((best, window)) = rivals.max_by(|a, b| summary(a.0).1.total_cmp(&summary(b.0).1)) else { continue };
        let ratios: Vec<_> = rates[0].iter().zip(best).map(|(ours, theirs)| ours / theirs).collect();
        let ((least, ratio, most), ours, theirs) = (summary(&ratios), summary(&rates[0]).1, summary(best).1);
        let (name, verdict) = (format!("{scenario:?}").to_lowercase(), if ratio >= TARGET { "met" } else { "missed" });
        println!("| {name} | {ours:.0} | {theirs:.0} ({window}) | {ratio:.2} ({least:.2} to {most:.2}) | {verdict} |");
    }
    println!("\nload average: {}", std::fs::read_to_string("/proc/loadavg")?.trim());
    Ok(())
}

/// The least, the median and the most.
fn summary(samples: &[f64]) -> (f64, f64, f64) {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (Some(least), Some(most)) = (sorted.first(), sorted.last()) else { return (f64::NAN, f64::NAN, f64::NAN) };
    (*least, sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]), *most)
}
