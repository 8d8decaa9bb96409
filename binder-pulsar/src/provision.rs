//! Creates topics and subscriptions.
//!
//! The binary protocol has no command for either, but attaching to one creates it. The admin API, which takes more
//! rights, is used only for what attaching cannot do.

use std::sync::Arc;

use binder_core::{Error, ErrorKind, Result};
use futures_util::future::try_join_all;
use pulsar::proto::ServerError;

use crate::client::{Client, Event, Lane, Listener, Refusal};
use crate::plan::warn_once;
use crate::subscription::{LOWEST_LEVEL, Subscription};
use crate::topic::Topic;

/// Creates the topic with partitions, if it is to have some and does not exist.
pub(crate) async fn partitions(client: &Client, binding: &str, topic: &Topic, count: Option<u32>) -> Result<()> {
    let Some(wanted) = count.filter(|count| *count > 1) else { return Ok(()) };
    // This comes first, because asking for the count makes some brokers create the topic with their own default.
    let created = client.create_topic(topic, Some(wanted)).await;
    match (client.partition_count(topic).await, created) {
        (Ok(0) | Err(_), Err(error)) | (Err(error), Ok(())) => return Err(error),
        (Ok(actual), _) if actual != wanted => {
            let warning = format!(
                "`partition-count: {wanted}` has no effect, because the topic exists with {actual} partitions; \
                 change it with pulsar-admin, or change the setting"
            );
            warn_once(binding, topic, &warning);
        }
        (Ok(_), _) => {}
    }
    Ok(())
}

/// Creates the subscription, and its topic. The consumer that does it asks for no messages, and has the lowest priority
/// so that it displaces no active one.
pub(crate) async fn subscription(client: &Client, topic: &Topic, subscription: &Subscription) -> Result<()> {
    let request = subscription.request(LOWEST_LEVEL);
    let attach = |partition: String| {
        let request = request.clone();
        async move {
            match client.subscribe(&partition, request, Arc::new(Deaf)).await {
                Ok(consumer) => consumer.close().await,
                Err(error) if Refusal::behind(&error).is_some_and(Refusal::is_subscription_taken) => Ok(()),
                Err(error) => Err(error),
            }
        }
    };
    on_each_partition(client, topic, attach).await
}

/// Creates the topic with no more than the right to produce.
pub(crate) async fn topic(client: &Client, topic: &Topic) -> Result<()> {
    let attach = |partition: String| async move {
        match client.produce(&partition, Lane::Output, None, Arc::new(Deaf)).await {
            Ok((producer, _)) => producer.close().await,
            Err(full) if full.kind() == ErrorKind::Backpressure => Ok(()),
            Err(error) => Err(error),
        }
    };
    on_each_partition(client, topic, attach).await
}

async fn on_each_partition<F>(client: &Client, topic: &Topic, attach: impl Fn(String) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let attach_all = || async {
        let partitions = topic.partitions(client.partition_count(topic).await?);
        try_join_all(partitions.into_iter().map(&attach)).await.map(drop)
    };
    let is_missing = |error: &Error| Refusal::behind(error).is_some_and(|it| it.code == ServerError::TopicNotFound);
    match attach_all().await {
        Err(error) if is_missing(&error) => {
            client.create_topic(topic, None).await.map_err(|failure| match failure.kind() {
                ErrorKind::Config => failure.with_source(error),
                _ => failure,
            })?;
            attach_all().await
        }
        outcome => outcome,
    }
}

struct Deaf;

impl Listener for Deaf {
    fn hear(&self, _: Event) {}
}
