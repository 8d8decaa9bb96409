//! One contender in one scenario, on fresh streams that are the same for all.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream;
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::{bare, multibinder};

pub const INPUT: &str = "input";
pub const OUTPUT: &str = "output";
const SIZE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    Send,
    Receive,
    Process,
}

#[derive(Clone, Copy, Debug)]
pub enum Contender {
    Multibinder,
    Bare { window: usize },
}

pub struct Trial {
    pub url: String,
    pub messages: u64,
    pub payload: Bytes,
    count: AtomicU64,
    start: OnceLock<Instant>,
    all_counted: Notify,
}

impl Trial {
    pub fn new(url: &str, messages: u64) -> Arc<Self> {
        let (count, start, all_counted) = Default::default();
        Arc::new(Self {
            url: url.to_owned(),
            messages,
            payload: contender::noise(SIZE).into(),
            count,
            start,
            all_counted,
        })
    }

    /// Counts a send that was confirmed, or a message that was handled.
    pub fn count(&self) {
        let count = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        if count == self.lead_in() {
            self.start.get_or_init(Instant::now);
        } else if count == self.messages {
            self.all_counted.notify_one();
        }
    }

    pub fn handle(&self, payload: &[u8]) {
        assert_eq!(payload.len(), SIZE, "a payload changed on its way");
        self.count();
    }

    fn lead_in(&self) -> u64 {
        self.messages / 5
    }

    /// Gives the messages a second. The time ends when the server has every send and every acknowledgement.
    pub async fn run(self: Arc<Self>, scenario: Scenario, contender: Contender) -> Result<f64> {
        let server = jetstream::new(async_nats::connect(&self.url).await?);
        multibinder::app(&self)?.provision().await?;
        if scenario != Scenario::Send {
            bare::send(&Self::new(&self.url, self.messages), INPUT, 4096).await?;
        }
        let stored = async |name| anyhow::Ok(server.get_stream(name).await?.cached_info().state.messages);
        let (stop, stopped) = tokio::sync::watch::channel(());
        let work = match contender {
            Contender::Multibinder => tokio::spawn(multibinder::run(Arc::clone(&self), scenario, stopped)),
            Contender::Bare { window } => tokio::spawn(bare::run(Arc::clone(&self), scenario, window, stopped)),
        };
        let timed = async {
            self.all_counted.notified().await;
            while stored(INPUT).await? > 0 {
                sleep(Duration::from_millis(2)).await;
            }
            anyhow::Ok(self.start.get().context("it never started")?.elapsed())
        };
        let timed = timeout(TIMEOUT, timed).await;
        drop(stop);
        timeout(TIMEOUT, work).await???;
        let elapsed = timed.context("the trial did not end")??;

        let expected = if scenario == Scenario::Receive { 0 } else { self.messages };
        ensure!(stored(OUTPUT).await? == expected, "the output does not have {expected} messages");
        ensure!(self.count.load(Ordering::Relaxed) == self.messages, "messages were handled twice");
        for stream in [INPUT, OUTPUT] {
            server.delete_stream(stream).await?;
        }
        Ok((self.messages - self.lead_in()) as f64 / elapsed.as_secs_f64())
    }
}
