//! The connected binder: it puts the parts together for each thing that the runtime opens.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use binder_core::spi::{
    Binder, Binding, Connection, ConsumerSpec, DeadLetters, Figure, OnUnroutable, Producer, ProducerSpec, Purpose,
    ReplyHeaders, ReplyInbox, Slot, Warnings, async_trait,
};
use binder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::client::{Answer, Cause, Client, Queue, Sink};
use crate::consumer::{Attachments, Counting, DeadLetterReader, QueueBinding, Visibility};
use crate::layout::{Entrance, GroupQueues, Layout, Locator};
use crate::producer::{BatchProducer, Role};
use crate::provision::{Provisioner, check_order};
use crate::subscribers::Subscribers;
use crate::waiting::Mover;

pub(crate) struct SqsBinder {
    client: Arc<Client>,
    provisioner: Provisioner,
    /// By the wait queue's name. Bindings share them, since each polls all the time.
    movers: Mutex<HashMap<Arc<str>, Weak<Mover>>>,
}

impl SqsBinder {
    pub(crate) fn new(client: Arc<Client>, declares: bool) -> Self {
        Self { provisioner: Provisioner::new(Arc::clone(&client), declares), client, movers: Mutex::default() }
    }

    async fn provision(&self, spec: &ConsumerSpec, layout: &Layout) -> Result<()> {
        if let Some(group) = &layout.group {
            self.provisioner.group(&layout.entrance, &group.queue, &spec.warnings).await?;
        }
        Ok(())
    }

    /// A queue that has been provisioned. It is not created here, where it would get no subscription.
    async fn group_queue(&self, group: &GroupQueues) -> Result<Queue> {
        let gone = || Error::new(ErrorKind::Topology, format!("the queue {} does not exist", group.queue.name));
        self.provisioner.find(&group.queue).await?.ok_or_else(|| gone().with_retryable(true))
    }

    /// A wait queue that the binding asks for, or one that is left from when it did.
    async fn wait_queue(&self, locator: &Locator, is_required: bool) -> Result<Option<Queue>> {
        match is_required {
            true => self.provisioner.queue(locator).await.map(Some),
            false => Ok(unless_denied(self.provisioner.find(locator).await)?.flatten()),
        }
    }

    fn mover(&self, queue: Queue, target: Sink, warnings: &Warnings, is_required: bool) -> Arc<Mover> {
        let mut movers = self.movers.lock();
        movers.retain(|_, mover| mover.strong_count() > 0);
        movers.get(&queue.name).and_then(Weak::upgrade).filter(|mover| mover.serves(is_required)).unwrap_or_else(|| {
            let mover = Arc::new(Mover::start(queue, target, warnings.clone(), is_required));
            movers.insert(Arc::clone(&mover.queue().name), Arc::downgrade(&mover));
            mover
        })
    }

    async fn waiting(&self, locator: &Locator) -> Result<Option<u64>> {
        let mover = self.movers.lock().get(locator.name.as_str()).and_then(Weak::upgrade);
        let Some(mover) = mover else { return Ok(None) };
        Ok(unless_denied(mover.count().await)?)
    }

    /// What does not exist counts 0.
    async fn depth(&self, locator: &Locator) -> Result<u64> {
        let Some(queue) = self.provisioner.find(locator).await? else { return Ok(0) };
        match queue.depth().await {
            Err(failure) if failure.cause == Cause::Missing => Ok(0),
            depth => Ok(depth?.due),
        }
    }
}

#[async_trait]
impl Binder for SqsBinder {
    fn connection(&self) -> Connection {
        self.client.connection()
    }

    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()> {
        let layout = Layout::of(spec)?;
        self.provision(spec, &layout).await?;
        let retries = layout.group.filter(|_| !spec.retry_later.is_empty()).map(|group| group.retries);
        let delayed = spec.max_delay.map(|_| layout.entrance.wait_queue());
        for locator in [spec.dead_letter.then_some(layout.dead_letters), retries, delayed].into_iter().flatten() {
            self.provisioner.queue(&locator).await?;
        }
        Ok(())
    }

    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()> {
        let entrance = Entrance::of(spec)?;
        if let Sink::Topic(_) = self.provisioner.entrance(&entrance).await? {
            for group in &spec.required_groups {
                self.provision(&group.consumer, &Layout::required(group, &entrance)?).await?;
            }
        }
        if spec.max_delay.is_some() {
            self.provisioner.queue(&entrance.wait_queue()).await?;
        }
        Ok(())
    }

    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>> {
        let (layout, mut attachments) = (Layout::of(spec)?, Attachments::default());
        let (queue, has_redrive_policy) = match (&layout.group, &layout.entrance) {
            (Some(group), _) => {
                let queue = self.group_queue(group).await?;
                let settings = unless_denied(queue.settings().await)?;
                if let (Some(settings), Entrance::Topic(topic)) = (&settings, &layout.entrance) {
                    self.provisioner.check_delivery(topic, &queue, settings, &spec.warnings).await;
                }
                (queue, settings.is_some_and(|settings| settings.has_redrive_policy))
            }
            (None, Entrance::Topic(topic)) => {
                let topic = self.provisioner.topic(topic).await?;
                let temporary = self.provisioner.private_subscription(&topic, spec.key_order).await?;
                (attachments.temporary.insert(temporary).queue().clone(), false)
            }
            (None, Entrance::Queue(_)) => return Err(no_group(spec)),
        };
        check_order(spec, &queue, layout.known_standard().is_some())?;

        let has_retries = !spec.retry_later.is_empty();
        if let Some(group) = &layout.group
            && let Some(retries) = self.wait_queue(&group.retries, has_retries).await?
        {
            attachments.movers.push(self.mover(retries, Sink::Queue(queue.clone()), &spec.warnings, has_retries));
        }
        if let Some(delayed) = self.wait_queue(&layout.entrance.wait_queue(), spec.max_delay.is_some()).await? {
            let entrance = self.provisioner.entrance(&layout.entrance).await?;
            attachments.movers.push(self.mover(delayed, entrance, &spec.warnings, spec.max_delay.is_some()));
        }
        let counting = Counting::of(spec, has_redrive_policy);
        Ok(Box::new(QueueBinding::start(queue, layout.visibility, counting, slot.window, attachments)))
    }

    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>> {
        let entrance = Entrance::of(spec)?;
        let sink = self.provisioner.entrance(&entrance).await?;
        let subscribers = match &sink {
            Sink::Topic(topic) if spec.on_unroutable != OnUnroutable::Ignore => {
                Some(Subscribers::new(topic.clone(), spec, self.provisioner.subscribed_at(topic)))
            }
            _ => None,
        };
        let mut mover = None;
        if spec.max_delay.is_some() {
            let delayed = self.provisioner.queue(&entrance.wait_queue()).await?;
            mover = Some(self.mover(delayed, sink.clone(), &spec.warnings, true));
        }
        Ok(BatchProducer::start(&self.client, Role::Send { sink, subscribers, mover }))
    }

    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let queue = self.provisioner.queue(&Layout::of(spec)?.dead_letters).await?;
        Ok(BatchProducer::start(&self.client, Role::DeadLetter(queue)))
    }

    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let layout = Layout::of(spec)?;
        let group = layout.group.as_ref().ok_or_else(|| no_group(spec))?;
        let queue = match self.provisioner.find(&group.queue).await? {
            Some(queue) => queue,
            None => self.provisioner.group(&layout.entrance, &group.queue, &spec.warnings).await?,
        };
        Ok(BatchProducer::start(&self.client, Role::Replay(queue)))
    }

    async fn retry_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        let group = Layout::of(spec)?.group.ok_or_else(|| no_group(spec))?;
        let (queue, retries) = (self.group_queue(&group).await?, self.provisioner.queue(&group.retries).await?);
        let mover = self.mover(retries, Sink::Queue(queue.clone()), &spec.warnings, true);
        Ok(BatchProducer::start(&self.client, Role::Retry { queue, mover }))
    }

    async fn waiting_retries(&self, spec: &ConsumerSpec) -> Result<Option<u64>> {
        let Some(group) = Layout::of(spec)?.group else { return Ok(None) };
        self.waiting(&group.retries).await
    }

    async fn waiting_delayed(&self, spec: &ProducerSpec) -> Result<Option<u64>> {
        self.waiting(&Entrance::of(spec)?.wait_queue()).await
    }

    async fn bind_replies(&self, _: &ProducerSpec, _: &ConsumerSpec, slot: Slot) -> Result<ReplyInbox> {
        let inbox = self.provisioner.inbox().await?;
        let queue = inbox.queue().clone();
        let headers = [(ReplyHeaders::default().address, &*queue.name)].into_iter().collect();
        let attachments = Attachments { temporary: Some(inbox), movers: Vec::new() };
        let binding = QueueBinding::start(queue, Visibility::DEFAULT, Counting::Lenient, slot.window, attachments);
        Ok(ReplyInbox::new(headers, Box::new(binding)))
    }

    async fn reply_producer(&self, _: &ConsumerSpec) -> Result<Box<dyn Producer>> {
        Ok(BatchProducer::start(&self.client, Role::Reply(Mutex::default())))
    }

    async fn backlog(&self, spec: &ConsumerSpec) -> Result<Option<u64>> {
        self.count(Figure::Backlog, std::slice::from_ref(spec)).await
    }

    async fn count(&self, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
        let mut queues = Vec::new();
        for spec in specs {
            let queue = match (figure, Layout::of(spec)?) {
                (Figure::Backlog, Layout { group: Some(group), .. }) => group.queue,
                (Figure::DeadLetters, layout) => layout.dead_letters,
                // SQS does not know who polls.
                _ => return Ok(None),
            };
            if !queues.contains(&queue) {
                queues.push(queue);
            }
        }
        let mut total = 0u64;
        for queue in &queues {
            total = total.saturating_add(self.depth(queue).await?);
        }
        Ok(Some(total))
    }

    async fn dead_letters(&self, spec: &ConsumerSpec, purpose: Purpose) -> Result<Box<dyn DeadLetters>> {
        let queue = self.provisioner.queue(&Layout::of(spec)?.dead_letters).await?;
        Ok(Box::new(DeadLetterReader::open(queue, purpose).await?))
    }
}

/// For what a binding can do without.
fn unless_denied<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(failure) if failure.cause == Cause::Denied => Ok(None),
        answer => answer.map(Some),
    }
}

fn no_group(spec: &ConsumerSpec) -> Error {
    Error::new(ErrorKind::Config, format!("binding `{}` has no `group`", spec.name))
}
