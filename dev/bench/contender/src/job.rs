use serde::{Deserialize, Serialize};

/// The group, or subscription, of every consumer.
pub const GROUP: &str = "bench";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Broker {
    Rabbit,
    Kafka,
    Pulsar,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    Send,
    Receive,
    Process,
    /// Sends 1,000 messages a second to the destination that it receives from.
    Latency,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub broker: Broker,
    pub address: String,
    pub scenario: Scenario,
    /// False for the contender on its defaults, or as its documentation shows it.
    pub tuned: bool,
    pub input: String,
    pub output: String,
    /// The payload, in bytes.
    pub size: usize,
    /// The most messages that may be unconfirmed, and the most that may be unacknowledged.
    pub window: usize,
    /// Seconds from the first message to the timed phase.
    pub lead_in: f64,
    /// The length of the timed phase.
    pub seconds: f64,
    /// The phase ends early at this many messages: the input's backlog, or as many as are to be sent.
    pub limit: u64,
}

impl Job {
    /// The queue that RabbitMQ's consumers read, by Spring's naming.
    pub fn queue(&self) -> String {
        format!("{}.{GROUP}", self.input)
    }

    /// What every tuned librdkafka producer is given.
    pub fn kafka_producer_tuning(&self) -> [(&'static str, &'static str); 2] {
        [("linger.ms", if self.scenario == Scenario::Latency { "0" } else { "5" }), ("socket.nagle.disable", "true")]
    }

    /// What every tuned librdkafka consumer is given. By default, it stops fetching for a second when its buffer is full.
    /// The commit interval is its own default, which multibinder shortens.
    pub fn kafka_consumer_tuning(&self) -> [(&'static str, &'static str); 2] {
        [("fetch.queue.backoff.ms", "5"), ("auto.commit.interval.ms", "5000")]
    }
}

/// The timed phase of one job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub messages: u64,
    pub seconds: f64,
    /// User and system time of the whole process.
    pub cpu_seconds: f64,
    pub peak_resident_kib: u64,
    /// Messages from the job's start to the phase's end, which the harness checks against the broker's own count.
    pub counted: u64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}
