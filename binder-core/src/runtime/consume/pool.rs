//! The worker pool. Up to `max-concurrency`, workers are added while all are busy, and removed when idle.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::consumer::Consumer;
use super::listener::{Listener, Parts};
use crate::runtime::figures;
use crate::runtime::status::{Attachment, Desired};
use crate::runtime::waiting::Waiting;
use crate::spi::Distribution;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Samples in a row with every worker busy, before one is added.
const BUSY_SAMPLES: u32 = 2;
/// Samples over which the need for workers is judged, before any is removed.
const IDLE_SAMPLES: u32 = 50;

/// Starts a listener's consumers, and the task that scales them if there is room to.
pub(crate) fn start(parts: Parts) -> Arc<Listener> {
    let listener = Arc::new(Listener::new(parts));
    let mut pool = WorkerPool { listener: Arc::clone(&listener), consumers: Vec::new(), workers: 0 };
    pool.resize(listener.spec.concurrency);
    if !listener.spec.retry_later.is_empty() {
        listener.tasks.spawn(Waiting::Retries(Arc::clone(&listener.spec)).keep_counting(Arc::clone(&listener.status)));
    }
    if let Some(polling) = listener.spec.status_polling.clone() {
        listener.tasks.spawn(figures::keep_reporting(polling, Arc::clone(&listener.status)));
    }
    if listener.inbox.is_some() {
        let owner = Arc::clone(&listener);
        listener.tasks.spawn(async move {
            OptionFuture::from(owner.inbox.as_ref().map(|inbox| inbox.keep_removing_expired(&owner.status))).await;
        });
    }
    if listener.spec.max_concurrency > listener.spec.concurrency {
        let status = Arc::clone(&listener.status);
        listener.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = status.until_desired(|desired| matches!(desired, Desired::Closed(_))) => {}
                () = pool.scale() => {}
            }
        });
    }
    listener
}

struct WorkerPool {
    listener: Arc<Listener>,
    consumers: Vec<Arc<Consumer>>,
    workers: usize,
}

impl WorkerPool {
    async fn scale(&mut self) {
        let (least, most) = (self.listener.spec.concurrency, self.listener.spec.max_concurrency);
        let (mut all_busy_for, mut samples, mut peak) = (0, 0, 0);
        loop {
            sleep(SAMPLE_EVERY).await;
            let busy: usize = self.consumers.iter().map(|consumer| consumer.admission.busy()).sum();
            let can_grow = self.workers < most && self.listener.status.desired() == Desired::Running;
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
        let listener = &self.listener;
        if listener.spec.distribution == Distribution::Spread {
            // Only the lowest ranks, and never under a running job.
            while let Some(consumer) =
                self.consumers.get(workers..).and_then(<[_]>::last).filter(|it| it.admission.busy() == 0)
            {
                consumer.removed.cancel();
                self.consumers.pop();
            }
            // A new rank does not count as starting, since the binding is serving meanwhile.
            let ranks = workers.max(self.consumers.len());
            listener.status.condition.send_modify(|condition| condition.attachments.resize(ranks, Attachment::Busy));
            for rank in self.consumers.len()..workers {
                self.consumers.push(Consumer::start(listener, Some(rank as u32), 1));
            }
            self.workers = ranks;
        } else {
            match self.consumers.first() {
                Some(consumer) => consumer.resize(workers),
                None => self.consumers.push(Consumer::start(listener, None, workers)),
            }
            self.workers = workers;
        }
    }
}
