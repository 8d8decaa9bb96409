//! Starts brokers, runs the contenders against each other in interleaved rounds, and writes the report.

mod chart;
mod idle;
mod options;
mod process;
mod report;
mod results;
mod rig;
mod spreading;
mod stats;
mod targets;
mod traffic;

use std::fs;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use contender::Broker;
use indicatif::{ProgressBar, ProgressStyle};

use options::{Options, Part};
use results::Results;
use rig::Rig;

/// What every scenario works with.
struct Bench {
    options: Options,
    results: Results,
    progress: ProgressBar,
}

impl Bench {
    /// A failure is kept for the report, and the run goes on.
    fn unless_failed<T>(&mut self, name: &str, outcome: Result<T>) -> Option<T> {
        let keep = |error: anyhow::Error| {
            self.progress.suspend(|| eprintln!("{name} failed: {error:#}"));
            self.results.failures.push(format!("{name}: {error:#}"));
        };
        outcome.map_err(keep).ok()
    }

    /// Counts one step as done, and prints the summary that comes with its value.
    fn step<T>(&mut self, name: &str, outcome: Result<(T, String)>) -> Option<T> {
        self.progress.inc(1);
        let (value, summary) = self.unless_failed(name, outcome)?;
        let (done, steps, seconds) = (self.progress.position(), self.progress.length(), self.progress.elapsed());
        self.progress.suspend(|| eprintln!("[{done}/{} at {seconds:.1?}] {name}: {summary}", steps.unwrap_or(done)));
        Some(value)
    }

    async fn measure(&mut self, broker: Broker) -> Result<()> {
        if broker == Broker::Memory {
            traffic::measure_memory(self).await;
            return Ok(());
        }
        self.progress.set_message(format!("starting {}", report::broker_name(broker)));
        let rig = Rig::start(broker).await?;
        traffic::measure(self, &rig).await?;
        if self.options.has(Part::Spreading) {
            spreading::measure(self, &rig).await?;
        }
        if self.options.has(Part::Idle) && broker == Broker::Rabbit {
            idle::measure(self, &rig).await;
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let out = options.out.clone();
    fs::create_dir_all(&out).with_context(|| format!("cannot create {out:?}"))?;

    let results = match &options.report {
        Some(saved) => serde_json::from_slice(&fs::read(saved).with_context(|| format!("cannot read {saved:?}"))?)?,
        None => {
            let steps = traffic::steps(&options) + spreading::steps(&options) + idle::steps(&options);
            ensure!(steps > 0, "these filters leave nothing to run");
            let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left  {msg}")?;
            let progress = ProgressBar::new(steps as u64).with_style(style);
            let mut bench = Bench { options, results: Results::default(), progress };
            for broker in bench.options.brokers.clone() {
                let outcome = bench.measure(broker).await;
                bench.unless_failed(report::broker_name(broker), outcome);
                fs::write(out.join("results.json"), serde_json::to_vec(&bench.results)?)?;
            }
            bench.progress.finish_and_clear();
            bench.results
        }
    };

    let report = report::markdown(&results);
    fs::write(out.join("report.md"), &report)?;
    fs::write(out.join("chart.svg"), chart::svg(&results))?;
    print!("{report}");
    eprintln!("report.md and chart.svg are in {out:?}");
    ensure!(results.failures.is_empty(), "{} steps failed", results.failures.len());
    Ok(())
}
