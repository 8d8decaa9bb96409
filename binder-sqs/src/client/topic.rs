//! The calls to SNS.

use std::sync::Arc;

use aws_sdk_sns::primitives::Blob;
use aws_sdk_sns::types::{MessageAttributeValue, PublishBatchRequestEntry};

use super::{Answer, Client, Entry, Failure, Queue, in_order, unbuilt};
use crate::format::{Attribute, MAX_BYTES, Value};
use crate::names::FIFO;

#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) client: Arc<Client>,
    pub(crate) arn: Arc<str>,
}

impl Topic {
    pub(crate) fn at(client: &Arc<Client>, arn: &str) -> Self {
        Self { client: Arc::clone(client), arn: arn.into() }
    }

    pub(crate) async fn create(client: &Arc<Client>, name: &str) -> Answer<Self> {
        let mut request = client.services.sns.create_topic().name(name);
        // A standard topic keeps SNS's lower limit on size, since raising it restricts what can subscribe.
        if name.ends_with(FIFO) {
            request = request
                .attributes("FifoTopic", "true")
                .attributes("FifoThroughputScope", "MessageGroup")
                .attributes("MaximumMessageSize", MAX_BYTES.to_string());
        }
        let created = client.call("sns:CreateTopic", name, request.send()).await?;
        Ok(Self::at(client, created.topic_arn().unwrap_or_default()))
    }

    pub(crate) fn name(&self) -> &str {
        self.arn.rsplit(':').next().unwrap_or_default()
    }

    pub(crate) fn is_fifo(&self) -> bool {
        self.arn.ends_with(FIFO)
    }

    /// Fails unless it exists.
    pub(crate) async fn check(&self) -> Answer<()> {
        self.max_bytes().await.map(drop)
    }

    /// Its limit on a message's size, if it states one.
    pub(super) async fn max_bytes(&self) -> Answer<Option<usize>> {
        let request = self.sns().get_topic_attributes().topic_arn(&*self.arn).send();
        let found = self.client.call("sns:GetTopicAttributes", self.name(), request).await?;
        Ok(found.attributes().and_then(|all| all.get("MaximumMessageSize")?.parse().ok()))
    }

    /// Gives the subscription's ARN, which may have existed.
    pub(crate) async fn subscribe(&self, queue_arn: &str) -> Answer<String> {
        let request = self.sns().subscribe().topic_arn(&*self.arn).protocol("sqs").endpoint(queue_arn);
        let request = request.attributes("RawMessageDelivery", "true").return_subscription_arn(true).send();
        Ok(self.client.call("sns:Subscribe", self.name(), request).await?.subscription_arn.unwrap_or_default())
    }

    pub(crate) async fn unsubscribe(&self, subscription: &str) -> Answer<()> {
        let request = self.sns().unsubscribe().subscription_arn(subscription).send();
        self.client.call("sns:Unsubscribe", self.name(), request).await.map(drop)
    }

    pub(crate) async fn has_subscriptions(&self) -> Answer<bool> {
        let request = self.sns().list_subscriptions_by_topic().topic_arn(&*self.arn).send();
        let page = self.client.call("sns:ListSubscriptionsByTopic", self.name(), request).await?;
        Ok(!page.subscriptions().is_empty() || page.next_token().is_some_and(|token| !token.is_empty()))
    }

    pub(crate) async fn delivers_to(&self, queue: &Queue) -> Answer<bool> {
        let mut token = None;
        loop {
            let request = self.sns().list_subscriptions_by_topic().topic_arn(&*self.arn).set_next_token(token).send();
            let page = self.client.call("sns:ListSubscriptionsByTopic", self.name(), request).await?;
            // One that awaits confirmation has a word in place of its ARN.
            let confirmed = page
                .subscriptions()
                .iter()
                .filter(|it| it.subscription_arn().is_some_and(|arn| arn.starts_with("arn:")));
            if confirmed.filter_map(|it| it.endpoint()).any(|arn| queue.has_arn(arn)) {
                return Ok(true);
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(false);
            }
        }
    }

    pub(super) async fn publish(&self, entries: &[Entry]) -> Answer<Vec<Answer<()>>> {
        const ACTION: &str = "sns:Publish";
        let mut request = self.sns().publish_batch().topic_arn(&*self.arn);
        for (index, entry) in entries.iter().enumerate() {
            let mut built = PublishBatchRequestEntry::builder().id(index.to_string()).message(&entry.record.body);
            for (name, Attribute { data_type, value }) in &entry.record.attributes {
                let typed = MessageAttributeValue::builder().data_type(data_type);
                let attribute = match value {
                    Value::Text(text) => typed.string_value(text),
                    Value::Binary(bytes) => typed.binary_value(Blob::new(bytes.to_vec())),
                };
                built = built.message_attributes(name, attribute.build().map_err(unbuilt)?);
            }
            if self.is_fifo() {
                built = built.message_group_id(&entry.group).message_deduplication_id(&entry.deduplication_id);
            }
            request = request.publish_batch_request_entries(built.build().map_err(unbuilt)?);
        }
        let answer = self.client.call(ACTION, self.name(), request.send()).await?;
        let successful = answer.successful().iter().filter_map(|entry| Some((entry.id()?, Ok(()))));
        let failed = answer.failed().iter().map(|entry| {
            (
                entry.id(),
                Err(Failure::of_entry(ACTION, self.name(), entry.code(), entry.message(), entry.sender_fault())),
            )
        });
        Ok(in_order(entries.len(), successful.chain(failed)))
    }

    fn sns(&self) -> &aws_sdk_sns::Client {
        &self.client.services.sns
    }
}
