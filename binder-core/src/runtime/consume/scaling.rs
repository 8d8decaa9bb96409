//! `max-concurrency`: workers are added while all are busy, and removed when idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Consumer;
use super::lane::Lane;
use crate::runtime::status::{Attachment, Wanted};
use crate::spi::Distribution;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Samples in a row with every worker busy, before one is added.
const BUSY_SAMPLES: u32 = 2;
/// Samples over which the need for workers is judged, before any is removed.
const IDLE_SAMPLES: u32 = 50;

/// Starts a consumer's lanes, and the task that scales them if there is room to.
pub(super) fn start(consumer: &Arc<Consumer>) {
    let mut crew = Crew { consumer: Arc::clone(consumer), lanes: Vec::new(), workers: 0 };
    crew.resize(consumer.spec.concurrency);
    if consumer.spec.max_concurrency > consumer.spec.concurrency {
        let status = Arc::clone(&consumer.status);
        consumer.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = status.until_wanted(|wanted| matches!(wanted, Wanted::Closed(_))) => {}
                () = crew.scale() => {}
            }
        });
    }
}

struct Crew {
    consumer: Arc<Consumer>,
    lanes: Vec<Arc<Lane>>,
    workers: usize,
}

impl Crew {
    async fn scale(&mut self) {
        let (least, most) = (self.consumer.spec.concurrency, self.consumer.spec.max_concurrency);
        let (mut all_busy_for, mut samples, mut peak) = (0, 0, 0);
        loop {
            sleep(SAMPLE_EVERY).await;
            let busy: usize = self.lanes.iter().map(|lane| lane.board.busy()).sum();
            let can_grow = self.workers < most && self.consumer.status.wanted() == Wanted::Running;
            all_busy_for = if busy >= self.workers && can_grow { all_busy_for + 1 } else { 0 };
            (samples, peak) = (samples + 1, peak.max(busy));
            if all_busy_for >= BUSY_SAMPLES {
                self.resize(self.workers + 1);
                (all_busy_for, samples, peak) = (0, 0, 0);
            } else if samples >= IDLE_SAMPLES {
                // One spare stays, or the others would count as all busy and it would come straight back.
                self.resize((peak + 1).clamp(least, self.workers));
                (samples, peak) = (0, 0);
            }
        }
    }

    fn resize(&mut self, workers: usize) {
        let consumer = &self.consumer;
        if consumer.spec.distribution == Distribution::Spread {
            // Only from the bottom of the ladder, and never under a running job.
            while let Some(lane) = self.lanes.get(workers..).and_then(<[_]>::last).filter(|it| it.board.busy() == 0) {
                lane.dismissed.cancel();
                self.lanes.pop();
            }
            // A new rank does not count as starting, since the binding is serving meanwhile.
            let ranks = workers.max(self.lanes.len());
            consumer
                .status
                .condition
                .send_modify(|condition| condition.attachments.resize(ranks, Attachment::Occupied));
            for rank in self.lanes.len()..workers {
                self.lanes.push(Lane::start(consumer, Some(rank as u32), 1));
            }
            self.workers = ranks;
        } else {
            match self.lanes.first() {
                Some(lane) => lane.resize(workers),
                None => self.lanes.push(Lane::start(consumer, None, workers)),
            }
            self.workers = workers;
        }
    }
}
