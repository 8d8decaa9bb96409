use contender::{Broker, Footprint, Layout, Measurement, Scenario};
use serde::{Deserialize, Serialize};

use crate::options::Contender;
use crate::stats::Summary;

/// Every sample of one run.
#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub traffic: Vec<(Cell, Measurement)>,
    pub bursts: Vec<Burst>,
    pub idle: Vec<(usize, Footprint)>,
    pub failures: Vec<String>,
}

/// What one figure of the report is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub broker: Broker,
    pub scenario: Scenario,
    pub contender: Contender,
    pub size: usize,
}

/// Two jobs, sent at once to two idle servers.
#[derive(Serialize, Deserialize)]
pub struct Burst {
    pub broker: Broker,
    pub layout: Layout,
    pub seconds: f64,
    /// The busier server first.
    pub jobs: [usize; 2],
}

#[derive(Clone, Copy)]
pub enum Figure {
    /// Messages a second.
    Rate,
    /// Microseconds for each message.
    Cpu,
    /// Peak resident MiB.
    Memory,
    /// Milliseconds.
    P50,
    /// Milliseconds.
    P99,
}

impl Figure {
    pub fn of(self, sample: &Measurement) -> Option<f64> {
        let messages = sample.messages as f64;
        match self {
            Self::Rate => Some(messages / sample.seconds),
            Self::Cpu => (messages > 0.0).then(|| sample.cpu_seconds * 1e6 / messages),
            Self::Memory => Some(sample.peak_resident_kib as f64 / 1024.0),
            Self::P50 => sample.p50_ms,
            Self::P99 => sample.p99_ms,
        }
    }
}

impl Results {
    pub fn summary(&self, cell: Cell, figure: Figure) -> Option<Summary> {
        Summary::of(self.traffic.iter().filter(|(of, _)| *of == cell).filter_map(|(_, sample)| figure.of(sample)))
    }

    /// The values that this part of a cell takes, in order.
    pub fn distinct<T: Ord>(&self, part: impl Fn(&Cell) -> Option<T>) -> Vec<T> {
        let values: std::collections::BTreeSet<T> = self.traffic.iter().filter_map(|(cell, _)| part(cell)).collect();
        values.into_iter().collect()
    }

    pub fn bursts(&self, broker: Broker, layout: Layout) -> impl Iterator<Item = &Burst> {
        self.bursts.iter().filter(move |burst| (burst.broker, burst.layout) == (broker, layout))
    }

    pub fn burst_seconds(&self, broker: Broker, layout: Layout) -> Option<Summary> {
        Summary::of(self.bursts(broker, layout).map(|burst| burst.seconds))
    }

    pub fn idle(&self, bindings: usize, figure: fn(&Footprint) -> u64) -> Option<Summary> {
        Summary::of(self.idle.iter().filter(|(count, _)| *count == bindings).map(|(_, sample)| figure(sample) as f64))
    }
}
