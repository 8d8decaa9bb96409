//! Finds topics and queues, and creates those that are missing. What exists is looked for first, so that using it
//! needs no right to create.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use binder_core::spi::{ConsumerSpec, KeyOrder, Warnings};
use binder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::client::{Answer, Cause, Client, Failure, Queue, Settings, Sink, Topic};
use crate::format::MAX_BYTES;
use crate::layout::{Entrance, Locator};
use crate::names::{self, FIFO};
use crate::plan;
use crate::subscribers::TRUST;
use crate::temporary::TemporaryQueue;

/// The longest that SQS keeps a message.
const RETENTION: Duration = Duration::from_hours(14 * 24);
/// A process that is killed leaves its temporary queues behind, and they go on filling.
const TEMPORARY_RETENTION: Duration = Duration::from_hours(1);

pub(crate) struct Provisioner {
    client: Arc<Client>,
    declares: bool,
    /// When this binder last subscribed a group to each topic, if that was recently.
    subscribed: Mutex<HashMap<Arc<str>, Instant>>,
}

impl Provisioner {
    pub(crate) fn new(client: Arc<Client>, declares: bool) -> Self {
        Self { client, declares, subscribed: Mutex::default() }
    }

    pub(crate) fn subscribed_at(&self, topic: &Topic) -> Option<Instant> {
        self.subscribed.lock().get(&topic.arn).copied()
    }

    pub(crate) async fn entrance(&self, entrance: &Entrance) -> Result<Sink> {
        match entrance {
            Entrance::Topic(topic) => self.topic(topic).await.map(Sink::Topic),
            Entrance::Queue(queue) => self.queue(queue).await.map(Sink::Queue),
        }
    }

    pub(crate) async fn topic(&self, locator: &Locator) -> Result<Topic> {
        if let Some(arn) = &locator.address {
            let region = self.client.region();
            if arn.split(':').nth(3) != Some(region) {
                let problem = format!(
                    "the topic {arn} is not in the binder's region, {region}; give it a binder with its own `region`"
                );
                return Err(Error::new(ErrorKind::Config, problem));
            }
            return Ok(Topic::at(&self.client, arn));
        }
        let mut unseen = None;
        for name in locator.candidates() {
            let topic = Topic::at(&self.client, &self.client.arn("sns", name).await?);
            match topic.check().await {
                Ok(()) => return Ok(topic),
                Err(failure) if failure.cause == Cause::Denied && *name == locator.name => unseen = Some(topic),
                Err(failure) if is_absence(&failure) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        let created = match self.declares {
            true => Topic::create(&self.client, &locator.name).await,
            false => Err(undeclared()),
        };
        match (created, unseen) {
            // A role that may only publish cannot see it. If it is not there, the first send says so.
            (Err(failure), Some(topic)) if failure.cause == Cause::Denied => Ok(topic),
            (created, _) => created.map_err(|failure| self.absent("topic", locator, failure)),
        }
    }

    /// Creates nothing.
    pub(crate) async fn find(&self, locator: &Locator) -> Answer<Option<Queue>> {
        if let Some(url) = &locator.address {
            return Ok(Some(Queue::at(&self.client, &locator.name, url)));
        }
        let mut refusal = None;
        for name in locator.candidates() {
            match Queue::find(&self.client, name).await {
                Ok(queue) => return Ok(Some(queue)),
                Err(failure) if failure.cause == Cause::Denied && *name == locator.name => refusal = Some(failure),
                Err(failure) if is_absence(&failure) => {}
                Err(failure) => return Err(failure),
            }
        }
        refusal.map_or(Ok(None), Err)
    }

    pub(crate) async fn queue(&self, locator: &Locator) -> Result<Queue> {
        match self.find(locator).await? {
            Some(queue) => Ok(queue),
            None => self.create(locator, None).await,
        }
    }

    /// A group's queue, subscribed to its topic if it has one.
    pub(crate) async fn group(&self, entrance: &Entrance, locator: &Locator, warnings: &Warnings) -> Result<Queue> {
        let topic = match entrance {
            Entrance::Topic(topic) if self.declares => self.topic(topic).await?,
            _ => return self.queue(locator).await,
        };
        let locator = if topic.is_fifo() { locator.clone() } else { locator.preferably_standard() };
        let queue = match self.find(&locator).await? {
            Some(queue) => {
                match self.subscribe_existing(&topic, &queue).await {
                    Ok(()) => warnings.clear(&topic.arn),
                    Err(failure) if matches!(failure.cause, Cause::Denied | Cause::Invalid) => {
                        require_subscription(&topic, &queue, &failure).await?;
                        let (queue_name, topic_name) = (&queue.name, topic.name());
                        let doubt =
                            format!("cannot make sure that {queue_name} has a raw subscription to {topic_name}");
                        warnings.raise(&topic.arn, format!("{doubt}; if it has, set `declare: false`: {failure}"));
                        return Ok(queue);
                    }
                    Err(failure) => return Err(failure.into()),
                }
                queue
            }
            None => {
                // The policy goes with the creation, since a change to it can take a minute, in which SNS would drop messages.
                let arn = self.client.arn("sqs", &locator.name).await?;
                let queue = self.create(&locator, admitting(None, &topic.arn, &arn)).await?;
                topic.subscribe(&arn).await?;
                queue
            }
        };
        let mut subscribed = self.subscribed.lock();
        subscribed.retain(|_, time| time.elapsed() < TRUST);
        subscribed.insert(topic.arn, Instant::now());
        Ok(queue)
    }

    /// Temporary queues are made whatever `declare` says, since nobody else could make them.
    pub(crate) async fn private_subscription(&self, topic: &Topic, key_order: KeyOrder) -> Result<TemporaryQueue> {
        let suffix = if topic.is_fifo() && key_order != KeyOrder::None { FIFO } else { "" };
        let name = names::temporary("private") + suffix;
        let arn = self.client.arn("sqs", &name).await?;
        let mut queue = TemporaryQueue::new(
            Queue::create(&self.client, &name, admitting(None, &topic.arn, &arn), TEMPORARY_RETENTION).await?,
        );
        queue.subscribe(topic, &arn).await?;
        Ok(queue)
    }

    pub(crate) async fn inbox(&self) -> Result<TemporaryQueue> {
        Ok(TemporaryQueue::new(
            Queue::create(&self.client, &names::temporary("replies"), None, TEMPORARY_RETENTION).await?,
        ))
    }

    /// Warns of the settings of a group's queue for which SNS would confirm a message, and then drop it.
    pub(crate) async fn check_delivery(
        &self,
        topic: &Locator,
        queue: &Queue,
        settings: &Settings,
        warnings: &Warnings,
    ) {
        const ENCRYPTION: &str = "encryption";
        const SIZE: &str = "message size";
        let name = &queue.name;
        if settings.kms_key.as_ref().is_some_and(|key| key.ends_with("alias/aws/sqs")) {
            let remedy = "use SQS's own encryption, or a key that admits SNS";
            warnings.raise(
                ENCRYPTION,
                format!("SNS cannot use the key alias/aws/sqs, so it drops every message for {name}; {remedy}"),
            );
        } else {
            warnings.clear(ENCRYPTION);
        }
        warnings.clear(SIZE);
        if let Some(limit) = settings.max_bytes.filter(|limit| *limit < MAX_BYTES)
            && let Ok(topic) = self.topic(topic).await
            && let Ok(needed) = Sink::Topic(topic).max_bytes().await
            && limit < needed
        {
            let remedy = format!("raise its MaximumMessageSize to the topic's {needed}");
            warnings.raise(SIZE, format!("SNS drops the messages for {name} that are over {limit} bytes; {remedy}"));
        }
    }

    async fn subscribe_existing(&self, topic: &Topic, queue: &Queue) -> Answer<()> {
        let settings = queue.settings().await?;
        if let Some(policy) = admitting(settings.policy.as_deref(), &topic.arn, &settings.arn) {
            queue.set_policy(policy).await?;
        }
        topic.subscribe(&settings.arn).await.map(drop)
    }

    async fn create(&self, locator: &Locator, policy: Option<String>) -> Result<Queue> {
        let created = match self.declares {
            true => Queue::create(&self.client, &locator.name, policy, RETENTION).await,
            false => Err(undeclared()),
        };
        created.map_err(|failure| self.absent("queue", locator, failure))
    }

    fn absent(&self, what: &str, locator: &Locator, failure: Failure) -> Error {
        if failure.cause != Cause::Denied {
            return failure.into();
        }
        let kind = if self.declares { ErrorKind::Authentication } else { ErrorKind::Topology };
        let remedy = "create it, as `multibinder provision` does with the right to";
        Error::new(kind, format!("the {what} {} does not exist; {remedy}: {failure}", locator.name))
    }
}

/// Warns, or fails, where the queue that was found is not of the type that the binding's `key-order` needs.
pub(crate) fn check_order(spec: &ConsumerSpec, queue: &Queue, was_warned: bool) -> Result<()> {
    const SUBJECT: &str = "key-order";
    match (spec.key_order, queue.is_fifo()) {
        (KeyOrder::Group, false) => return Err(Error::new(ErrorKind::Topology, plan::reorders(&queue.name))),
        (KeyOrder::None, true) if spec.source.is_set("key-order") => spec.warnings.raise(
            SUBJECT,
            format!(
                "`key-order: none` frees no key, because {} is a FIFO queue; for a standard one, start a new group",
                queue.name
            ),
        ),
        (KeyOrder::None, _) | (_, true) => spec.warnings.clear(SUBJECT),
        (_, false) if was_warned => {}
        (_, false) => spec.warnings.raise(SUBJECT, plan::reorders(&queue.name)),
    }
    Ok(())
}

/// For a queue that could not be subscribed. It may be left from an attempt that got no further than creating it.
async fn require_subscription(topic: &Topic, queue: &Queue, refusal: &Failure) -> Result<()> {
    let (queue_name, topic_name) = (&queue.name, topic.name());
    let problem = match topic.delivers_to(queue).await {
        Ok(true) => return Ok(()),
        Ok(false) => format!("{queue_name} is not subscribed to {topic_name}"),
        Err(failure) if failure.cause == Cause::Denied => {
            format!("cannot tell whether {queue_name} is subscribed to {topic_name}; if it is, set `declare: false`")
        }
        Err(failure) => return Err(failure.into()),
    };
    Err(Error::new(Error::from(refusal.clone()).kind(), format!("{problem}: {refusal}")))
}

/// A role that is confined to some names is refused the others, whether they exist or not.
fn is_absence(failure: &Failure) -> bool {
    matches!(failure.cause, Cause::Missing | Cause::Denied)
}

fn undeclared() -> Failure {
    Failure::new(Cause::Denied, "the binder has `declare: false`")
}

/// A queue's policy with a statement that lets a topic write to it, or `None` if it has one already.
fn admitting(policy: Option<&str>, topic_arn: &str, queue_arn: &str) -> Option<String> {
    let mut policy = match policy {
        Some(policy) => serde_json::from_str::<Value>(policy).ok()?,
        None => json!({ "Version": "2012-10-17" }),
    };
    let mut statements = match policy.as_object_mut()?.remove("Statement") {
        Some(Value::Array(statements)) => statements,
        single => single.into_iter().collect(),
    };
    if statements.iter().any(|statement| admits(statement, topic_arn)) {
        return None;
    }
    statements.push(json!({
        "Effect": "Allow",
        "Principal": { "Service": "sns.amazonaws.com" },
        "Action": "sqs:SendMessage",
        "Resource": queue_arn,
        "Condition": { "ArnEquals": { "aws:SourceArn": topic_arn } },
    }));
    policy["Statement"] = statements.into();
    Some(policy.to_string())
}

/// Whether a statement allows sending, on condition that it comes from this topic.
fn admits(statement: &Value, topic_arn: &str) -> bool {
    let has = |values: &Value, wanted: &str| {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        values.iter().filter_map(Value::as_str).any(|value| value.eq_ignore_ascii_case(wanted))
    };
    let conditions = statement["Condition"].as_object().into_iter().flatten();
    let mut tests =
        conditions.filter(|(operator, _)| !operator.contains("Not")).filter_map(|(_, it)| it.as_object()).flatten();
    statement["Effect"] == "Allow"
        && ["sqs:SendMessage", "sqs:*", "*"].iter().any(|action| has(&statement["Action"], action))
        && tests.any(|(_, values)| has(values, topic_arn))
}
