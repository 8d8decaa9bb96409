//! Whether anything subscribes to a topic. SNS confirms a message that nothing will get, so the binder has to ask.

use std::time::Duration;

use binder_core::spi::{OnUnroutable, ProducerSpec, Warnings};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::client::{Answer, Cause, Topic};

/// How long a subscription that was seen is taken to be there. SNS allows an account few of these calls.
pub(crate) const TRUST: Duration = Duration::from_mins(1);
/// How long SNS gets to list a new subscription, before a topic is first taken to have none.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const SUBJECT: &str = "subscriptions";

pub(crate) struct Subscribers {
    /// Whether a send fails without them.
    pub(crate) are_required: bool,
    topic: Topic,
    warnings: Warnings,
    /// Locked during a call, so that batches share it.
    latest: Mutex<Option<Sighting>>,
}

#[derive(Clone, Copy)]
struct Sighting {
    asked: Instant,
    exist: bool,
}

impl Subscribers {
    /// `subscribed` is when this process made a subscription, which SNS may not list yet.
    pub(crate) fn new(topic: Topic, spec: &ProducerSpec, subscribed: Option<Instant>) -> Self {
        Self {
            are_required: spec.on_unroutable == OnUnroutable::Fail,
            topic,
            warnings: spec.warnings.clone(),
            latest: Mutex::new(subscribed.map(|asked| Sighting { asked, exist: true })),
        }
    }

    pub(crate) fn topic_name(&self) -> &str {
        self.topic.name()
    }

    pub(crate) async fn exist(&self) -> Answer<bool> {
        let wanted = Instant::now();
        let mut latest = self.latest.lock().await;
        let is_fresh = |it: &Sighting| if it.exist { it.asked.elapsed() < TRUST } else { it.asked > wanted };
        if let Some(sighting) = latest.filter(is_fresh) {
            return Ok(sighting.exist);
        }
        let asked = Instant::now();
        let mut answer = self.topic.has_subscriptions().await;
        if matches!(answer, Ok(false)) && latest.is_none_or(|it| it.exist) {
            sleep(SECOND_LOOK).await;
            answer = self.topic.has_subscriptions().await;
        }
        let exist = match answer {
            Ok(exist) => {
                self.warnings.clear(SUBJECT);
                exist
            }
            Err(failure) if failure.cause == Cause::Denied => {
                let remedy = "allow sns:ListSubscriptionsByTopic, or set `on-unroutable: ignore`";
                self.warnings.raise(SUBJECT, format!("a send that no group gets cannot be reported; {remedy}"));
                true
            }
            // Other processes have used up the account's calls, which is no reason to stop sending.
            Err(failure) if failure.cause == Cause::Throttled && latest.is_some_and(|it| it.exist) => true,
            Err(failure) => return Err(failure),
        };
        *latest = Some(Sighting { asked, exist });
        Ok(exist)
    }
}
