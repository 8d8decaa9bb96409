//! A queue that ends with its one reader: a private subscription, or an inbox for replies.

use tokio::task::JoinHandle;
use tracing::warn;

use crate::client::{Answer, Backoff, Cause, Queue, Topic};

const ATTEMPTS: usize = 6;

/// SQS has no queue that deletes itself, so dropping this does it.
pub(crate) struct TemporaryQueue {
    queue: Queue,
    subscription: Option<(Topic, String)>,
    is_removed: bool,
}

impl TemporaryQueue {
    pub(crate) fn new(queue: Queue) -> Self {
        Self { queue, subscription: None, is_removed: false }
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(crate) async fn subscribe(&mut self, topic: &Topic, queue_arn: &str) -> Answer<()> {
        self.subscription = Some((topic.clone(), topic.subscribe(queue_arn).await?));
        Ok(())
    }

    pub(crate) async fn remove(mut self) {
        let _ = self.start_removal().await;
    }

    fn start_removal(&mut self) -> JoinHandle<()> {
        self.is_removed = true;
        let (queue, mut subscription) = (self.queue.clone(), self.subscription.take());
        self.queue.client.spawn(async move {
            let mut backoff = Backoff::default();
            for attempt in 1..=ATTEMPTS {
                let unsubscribed = match &subscription {
                    Some((topic, arn)) => unless_gone(topic.unsubscribe(arn).await),
                    None => Ok(()),
                };
                subscription.take_if(|_| unsubscribed.is_ok());
                match unsubscribed.and(unless_gone(queue.destroy().await)) {
                    Ok(()) => return,
                    Err(failure) if failure.is_transient() && attempt < ATTEMPTS => {
                        tokio::time::sleep(backoff.next_pause()).await;
                    }
                    Err(error) => {
                        return warn!(queue = &*queue.name, %error, "a temporary queue or its subscription is left behind");
                    }
                }
            }
        })
    }
}

impl Drop for TemporaryQueue {
    fn drop(&mut self) {
        if !self.is_removed {
            self.start_removal();
        }
    }
}

fn unless_gone(answer: Answer<()>) -> Answer<()> {
    answer.or_else(|failure| if failure.cause == Cause::Missing { Ok(()) } else { Err(failure) })
}
