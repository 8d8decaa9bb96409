//! The calls to SQS.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
    MessageAttributeValue, MessageSystemAttributeName as System, QueueAttributeName as Name,
    SendMessageBatchRequestEntry,
};
use tokio::time::Instant;

use super::{Answer, Cause, Client, Entry, Failure, in_order, unbuilt};
use crate::format::{Attribute, Record, Value};
use crate::names::{self, FIFO};

pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) client: Arc<Client>,
    pub(crate) name: Arc<str>,
    pub(crate) url: Arc<str>,
}

/// A message as SQS gave it.
pub(crate) struct Received {
    pub(crate) id: String,
    pub(crate) receipt: String,
    pub(crate) record: Record,
    /// The message group, on a FIFO queue. On a standard one that names a tenant, and has nothing to do with order.
    pub(crate) group: Option<String>,
    pub(crate) receive_count: Option<u32>,
    /// In milliseconds since 1970, by SQS's clock.
    pub(crate) sent: Option<i64>,
}

/// SQS's approximate counts.
#[derive(Default)]
pub(crate) struct Depth {
    /// Those that are ready, and those that consumers hold.
    pub(crate) due: u64,
    pub(crate) delayed: u64,
}

pub(crate) struct Settings {
    pub(crate) arn: String,
    pub(crate) policy: Option<String>,
    pub(crate) has_redrive_policy: bool,
    pub(crate) max_bytes: Option<usize>,
    pub(crate) kms_key: Option<String>,
}

impl Queue {
    pub(crate) fn at(client: &Arc<Client>, name: &str, url: &str) -> Self {
        Self { client: Arc::clone(client), name: name.into(), url: url.into() }
    }

    pub(crate) async fn find(client: &Arc<Client>, name: &str) -> Answer<Self> {
        let request = client.services.sqs.get_queue_url().queue_name(name).send();
        let found = client.call("sqs:GetQueueUrl", name, request).await?;
        Ok(Self::at(client, name, found.queue_url().unwrap_or_default()))
    }

    pub(crate) async fn create(
        client: &Arc<Client>,
        name: &str,
        policy: Option<String>,
        retention: Duration,
    ) -> Answer<Self> {
        let request = client.services.sqs.create_queue().queue_name(name);
        let mut request = request.attributes(Name::MessageRetentionPeriod, retention.as_secs().to_string());
        if name.ends_with(FIFO) {
            // The last two are the high-throughput mode.
            request = request
                .attributes(Name::FifoQueue, "true")
                .attributes(Name::DeduplicationScope, "messageGroup")
                .attributes(Name::FifoThroughputLimit, "perMessageGroupId");
        }
        if let Some(policy) = policy {
            request = request.attributes(Name::Policy, policy);
        }
        match client.call("sqs:CreateQueue", name, request.send()).await {
            Err(failure) if failure.cause == Cause::Exists => Self::find(client, name).await,
            created => Ok(Self::at(client, name, created?.queue_url().unwrap_or_default())),
        }
    }

    pub(crate) async fn destroy(&self) -> Answer<()> {
        let request = self.sqs().delete_queue().queue_url(&*self.url).send();
        self.client.call("sqs:DeleteQueue", &self.name, request).await.map(drop)
    }

    pub(crate) fn is_fifo(&self) -> bool {
        self.name.ends_with(FIFO)
    }

    /// Whether this is its ARN. A queue's URL ends with its account and its name.
    pub(super) fn has_arn(&self, arn: &str) -> bool {
        arn.rsplit(':').take(2).eq(self.url.rsplit('/').take(2))
    }

    pub(crate) async fn settings(&self) -> Answer<Settings> {
        let mut found = self.attributes([Name::All]).await?;
        let mut take = |name| found.remove(&name).filter(|value| !value.is_empty());
        Ok(Settings {
            arn: take(Name::QueueArn).unwrap_or_default(),
            policy: take(Name::Policy),
            has_redrive_policy: take(Name::RedrivePolicy).is_some(),
            max_bytes: take(Name::MaximumMessageSize).and_then(|bytes| bytes.parse().ok()),
            kms_key: take(Name::KmsMasterKeyId),
        })
    }

    pub(crate) async fn set_policy(&self, policy: String) -> Answer<()> {
        let request = self.sqs().set_queue_attributes().queue_url(&*self.url).attributes(Name::Policy, policy).send();
        self.client.call("sqs:SetQueueAttributes", &self.name, request).await.map(drop)
    }

    pub(crate) async fn depth(&self) -> Answer<Depth> {
        let names = [
            Name::ApproximateNumberOfMessages,
            Name::ApproximateNumberOfMessagesNotVisible,
            Name::ApproximateNumberOfMessagesDelayed,
        ];
        let found = self.attributes(names.clone()).await?;
        let [ready, held, delayed] = names.map(|name| found.get(&name).and_then(|it| it.parse().ok()).unwrap_or(0u64));
        Ok(Depth { due: ready.saturating_add(held), delayed })
    }

    pub(crate) async fn receive(&self, most: usize, wait: Duration, hidden_for: Duration) -> Answer<Vec<Received>> {
        let request = (self.client.services.polling.receive_message().queue_url(&*self.url))
            .max_number_of_messages(most.try_into().unwrap_or(1))
            .wait_time_seconds(seconds(wait))
            .visibility_timeout(seconds(hidden_for))
            .message_attribute_names("All")
            .message_system_attribute_names(System::All)
            // With this, the SDK's next attempt gets the messages of an answer that was lost.
            .set_receive_request_attempt_id(self.is_fifo().then(names::unique));
        let answer = self.client.call("sqs:ReceiveMessage", &self.name, request.send()).await?;
        Ok(answer.messages.into_iter().flatten().filter_map(|message| self.read(message)).collect())
    }

    pub(crate) async fn delete(&self, receipts: &[&str]) -> Answer<Vec<Answer<()>>> {
        const ACTION: &str = "sqs:DeleteMessage";
        let mut request = self.sqs().delete_message_batch().queue_url(&*self.url);
        for (index, &receipt) in receipts.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string()).receipt_handle(receipt);
            request = request.entries(entry.build().map_err(unbuilt)?);
        }
        let began = Instant::now();
        let answer = self.client.call(ACTION, &self.name, request.send()).await?;
        self.client.note_round_trip(began.elapsed());
        Ok(self.outcomes(ACTION, receipts.len(), answer.successful().iter().map(|it| it.id()), answer.failed()))
    }

    /// Hides messages for this long from now. Zero gives them back.
    pub(crate) async fn hide(&self, receipts: &[&str], duration: Duration) -> Answer<Vec<Answer<()>>> {
        self.hide_each(&receipts.iter().map(|&receipt| (receipt, duration)).collect::<Vec<_>>()).await
    }

    pub(crate) async fn hide_each(&self, receipts: &[(&str, Duration)]) -> Answer<Vec<Answer<()>>> {
        const ACTION: &str = "sqs:ChangeMessageVisibility";
        let mut request = self.sqs().change_message_visibility_batch().queue_url(&*self.url);
        for (index, &(receipt, duration)) in receipts.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(index.to_string());
            let entry = entry.receipt_handle(receipt).visibility_timeout(seconds(duration));
            request = request.entries(entry.build().map_err(unbuilt)?);
        }
        let answer = self.client.call(ACTION, &self.name, request.send()).await?;
        Ok(self.outcomes(ACTION, receipts.len(), answer.successful().iter().map(|it| it.id()), answer.failed()))
    }

    pub(super) async fn send(&self, entries: &[Entry]) -> Answer<Vec<Answer<()>>> {
        const ACTION: &str = "sqs:SendMessage";
        let mut request = self.sqs().send_message_batch().queue_url(&*self.url);
        for (index, entry) in entries.iter().enumerate() {
            let mut built =
                SendMessageBatchRequestEntry::builder().id(index.to_string()).message_body(&entry.record.body);
            for (name, Attribute { data_type, value }) in &entry.record.attributes {
                let typed = MessageAttributeValue::builder().data_type(data_type);
                let attribute = match value {
                    Value::Text(text) => typed.string_value(text),
                    Value::Binary(bytes) => typed.binary_value(Blob::new(bytes.to_vec())),
                };
                built = built.message_attributes(name, attribute.build().map_err(unbuilt)?);
            }
            built = match self.is_fifo() {
                true => built.message_group_id(&entry.group).message_deduplication_id(&entry.deduplication_id),
                false => built.set_delay_seconds(entry.delay.map(seconds)),
            };
            request = request.entries(built.build().map_err(unbuilt)?);
        }
        let answer = self.client.call(ACTION, &self.name, request.send()).await?;
        Ok(self.outcomes(ACTION, entries.len(), answer.successful().iter().map(|it| it.id()), answer.failed()))
    }

    fn sqs(&self) -> &aws_sdk_sqs::Client {
        &self.client.services.sqs
    }

    async fn attributes(&self, names: impl Into<Vec<Name>>) -> Answer<HashMap<Name, String>> {
        let request = self.sqs().get_queue_attributes().queue_url(&*self.url).set_attribute_names(Some(names.into()));
        Ok(self.client.call("sqs:GetQueueAttributes", &self.name, request.send()).await?.attributes.unwrap_or_default())
    }

    fn outcomes<'a>(
        &self,
        action: &str,
        count: usize,
        successful: impl Iterator<Item = &'a str>,
        failed: &'a [BatchResultErrorEntry],
    ) -> Vec<Answer<()>> {
        let failed = failed.iter().map(|entry| {
            (
                entry.id(),
                Err(Failure::of_entry(action, &self.name, entry.code(), entry.message(), entry.sender_fault())),
            )
        });
        in_order(count, successful.map(|id| (id, Ok(()))).chain(failed))
    }

    fn read(&self, message: Message) -> Option<Received> {
        let mut system = message.attributes.unwrap_or_default();
        let attribute = |(name, attribute): (String, MessageAttributeValue)| {
            let value = match attribute.binary_value {
                Some(bytes) => Value::Binary(bytes.into_inner().into()),
                None => Value::Text(attribute.string_value.unwrap_or_default()),
            };
            (name, Attribute { data_type: attribute.data_type, value })
        };
        let mut attributes: Vec<_> = message.message_attributes.into_iter().flatten().map(attribute).collect();
        attributes.sort_by(|(first, _), (second, _)| first.cmp(second));
        Some(Received {
            id: message.message_id?,
            receipt: message.receipt_handle?,
            record: Record { body: message.body.unwrap_or_default(), attributes },
            group: system.remove(&System::MessageGroupId).filter(|_| self.is_fifo()),
            receive_count: system.get(&System::ApproximateReceiveCount).and_then(|count| count.parse().ok()),
            sent: system.get(&System::SentTimestamp).and_then(|time| time.parse().ok()),
        })
    }
}

/// Rounded up, so that nothing is early.
fn seconds(duration: Duration) -> i32 {
    duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}
