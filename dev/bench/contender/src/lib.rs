//! A contender is a process that reads a [`Job`] from stdin and writes a [`Measurement`] to stdout, one JSON line each.
//! This crate is that protocol, and the load and the meter that all Rust contenders share.

mod job;
mod load;
mod meter;
mod service;

use std::collections::VecDeque;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::runtime::Runtime;

pub use job::{Broker, GROUP, Job, Measurement, Scenario};
pub use load::Load;
pub use meter::{Meter, now, status};
pub use service::{Footprint, JobDone, Layout, Role, Service};

/// One way to use one broker. Each method runs until [`Meter::stopped`], then settles what it has counted.
pub trait Client: Clone + Send + 'static {
    /// Sends the load to the job's output, and tells the meter of each confirmation.
    fn send(self, run: Run, load: Load) -> impl Future<Output = Result<()>> + Send;

    /// Gives each message of the job's input to the meter, and then acknowledges it.
    fn receive(self, run: Run) -> impl Future<Output = Result<()>> + Send;

    /// As `receive`, but sends each message on, and acknowledges it only when that send is confirmed.
    fn process(self, run: Run) -> impl Future<Output = Result<()>> + Send;
}

/// The job and its meter, which last as long as the process.
#[derive(Clone, Copy)]
pub struct Run {
    pub job: &'static Job,
    pub meter: &'static Meter,
}

impl Run {
    pub fn from_stdin() -> Result<Self> {
        let line = std::io::stdin().lines().next().context("no job on stdin")??;
        let job = Box::leak(Box::new(serde_json::from_str(&line)?));
        Ok(Self { job, meter: Box::leak(Box::new(Meter::new(job))) })
    }

    /// Runs the job's scenario with this client.
    pub fn serve(self, runtime: Runtime, client: impl Client) -> Result<()> {
        self.measure(runtime, async move {
            match self.job.scenario {
                Scenario::Send => client.send(self, Load::unpaced(self)).await,
                Scenario::Receive => client.receive(self).await,
                Scenario::Process => client.process(self).await,
                Scenario::Latency => {
                    let sending = tokio::spawn(client.clone().send(self, Load::paced(self)));
                    tokio::try_join!(async { sending.await? }, client.receive(self)).map(drop)
                }
            }
        })
    }

    /// Times `work` from another thread, and prints the measurement once the work has wound down.
    pub fn measure(self, runtime: Runtime, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        let timing = std::thread::spawn(move || self.meter.time());
        runtime.block_on(runtime.spawn(work))??;
        let measurement = timing.join().ok().context("the meter panicked")??;
        println!("{}", serde_json::to_string(&measurement)?);
        runtime.shutdown_background();
        Ok(())
    }

    /// Sends the load with at most `window` sends unconfirmed. `start` starts one, and returns its confirmation.
    pub async fn pipeline<Started, Confirmed, E>(
        self,
        mut load: Load,
        window: usize,
        mut start: impl FnMut(Bytes) -> Started,
    ) -> Result<()>
    where
        Started: Future<Output = Result<Confirmed, E>>,
        Confirmed: Future<Output = Result<(), E>>,
        anyhow::Error: From<E>,
    {
        let mut unconfirmed = VecDeque::with_capacity(window);
        while let Some(payload) = load.next().await {
            unconfirmed.push_back(start(payload).await?);
            if unconfirmed.len() == window
                && let Some(oldest) = unconfirmed.pop_front()
            {
                oldest.await?;
                self.meter.confirmed();
            }
        }
        for confirmation in unconfirmed {
            confirmation.await?;
            self.meter.confirmed();
        }
        Ok(())
    }
}
