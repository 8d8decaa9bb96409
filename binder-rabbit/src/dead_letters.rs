//! Reads a dead-letter queue. What is read stays unacknowledged, and so goes back in order when the channel closes.

use std::sync::Arc;

use binder_core::spi::{DeadLetters, Delivery, Settlement, async_trait};
use binder_core::{Error, ErrorKind, HeaderValue, Headers, Result};
use lapin::message::BasicGetMessage;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use lapin::protocol::AMQPSoftError::NOTFOUND;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};

use crate::connection::{Channel, Connections};
use crate::errors::refusal;
use crate::route::ORIGINAL_ROUTING_KEY;
use crate::wire::{self, COPY_TO, DELIVERY_COUNT};

/// How many copies are in flight while a queue is renewed, and so the most that an interruption duplicates.
const RENEWED_AT_ONCE: u64 = 64;

pub(crate) struct DeadLetterReader {
    channel: Channel,
    queue: ShortString,
    /// Taken on opening, because it comes with the queue's exact length.
    first: Option<BasicGetMessage>,
    total: u64,
    left: u64,
}

impl DeadLetterReader {
    pub(crate) async fn open(connections: &Arc<Connections>, queue: ShortString) -> Result<Self> {
        let channel = connections.consuming_channel().await?;
        let first = match channel.basic_get(queue.clone(), Default::default()).await {
            Ok(first) => first,
            Err(error) if refusal(&error, NOTFOUND).is_some_and(|words| words.contains("no queue")) => None,
            Err(error) => return Err(channel.failure(error)),
        };
        let total = first.as_ref().map_or(0, |first| u64::from(first.message_count) + 1);
        let mut reader = Self { channel, queue, first, total, left: total };
        if reader.first.as_ref().is_some_and(|first| wire::earlier_deliveries(first) > 0) {
            reader.renew(&connections.publishing_channel().await?).await?;
        }
        Ok(reader)
    }

    async fn get(&mut self) -> Result<Option<lapin::message::Delivery>> {
        let message = match self.first.take() {
            Some(first) => Some(first),
            None if self.left == 0 => None,
            None => {
                let got = self.channel.basic_get(self.queue.clone(), Default::default()).await;
                got.map_err(|error| self.channel.failure(error))?
            }
        };
        self.left = if message.is_some() { self.left.saturating_sub(1) } else { 0 };
        Ok(message.map(|message| message.delivery))
    }

    /// Replaces each dead letter with a copy, in order.
    ///
    /// A quorum queue counts each reading as a delivery, and drops a message at a limit that a client cannot see. What
    /// was read before is at its head, and a copy starts from zero, so no count ever passes one.
    async fn renew(&mut self, publishing: &Channel) -> Result<()> {
        let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
        while self.left > 0 {
            let mut originals = Vec::new();
            while (originals.len() as u64) < RENEWED_AT_ONCE
                && let Some(original) = self.get().await?
            {
                originals.push(original);
            }
            let mut confirms = Vec::new();
            for original in &originals {
                let (queue, properties) = (self.queue.clone(), copy_of(&original.properties));
                let published = publishing.basic_publish("".into(), queue, mandatory, &original.data, properties).await;
                confirms.push(published.map_err(|error| publishing.failure(error))?);
            }
            for confirm in confirms {
                if confirm.await.map_err(|error| publishing.failure(error))? != Confirmation::Ack(None) {
                    let problem = format!("queue {:?} refused a copy of a dead letter", self.queue.as_str());
                    return Err(Error::new(ErrorKind::Backpressure, problem));
                }
            }
            if let Some(last) = originals.last() {
                self.ack(last.delivery_tag, true).await?;
            }
        }
        self.left = self.total;
        Ok(())
    }

    async fn ack(&self, tag: u64, multiple: bool) -> Result<()> {
        self.channel.basic_ack(tag, BasicAckOptions { multiple }).await.map_err(|error| self.channel.failure(error))
    }
}

#[async_trait]
impl DeadLetters for DeadLetterReader {
    fn total(&self) -> Option<u64> {
        Some(self.total)
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        Ok(self.get().await?.map(|raw| {
            let tag = raw.delivery_tag;
            let mut delivery = wire::decode(raw, tag, None);
            delivery.position.route = original_routing_key(delivery.message.headers()).map(Arc::from);
            delivery
        }))
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        for (tag, _) in settlements.iter().filter(|(_, settlement)| *settlement == Settlement::Ack) {
            self.ack(*tag, false).await?;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        // The channel of a queue that does not exist is closed already.
        if self.total == 0 { Ok(()) } else { self.channel.close().await }
    }
}

/// As Spring and we record it, or else as the broker does.
fn original_routing_key(headers: &Headers) -> Option<&str> {
    headers.get_str(ORIGINAL_ROUTING_KEY).or_else(|| match headers.get("x-death")? {
        HeaderValue::Json(deaths) => deaths.pointer("/0/routing-keys/0")?.as_str(),
        _ => None,
    })
}

/// Without `user-id`, which the broker takes only from that user, and the headers that count or route.
fn copy_of(original: &BasicProperties) -> BasicProperties {
    let mut headers = original.headers().as_ref().map(|headers| headers.inner().clone()).unwrap_or_default();
    headers.retain(|name, _| name.as_str() != DELIVERY_COUNT && !COPY_TO.contains(&name.as_str()));
    let mut copy = BasicProperties::default().with_headers(headers.into());
    macro_rules! keep {
        ($($get:ident => $set:ident),*) => {$(
            if let Some(value) = original.$get() {
                copy = copy.$set(value.to_owned());
            }
        )*};
    }
    keep!(app_id => with_app_id, content_encoding => with_content_encoding, content_type => with_content_type);
    keep!(correlation_id => with_correlation_id, delivery_mode => with_delivery_mode, expiration => with_expiration);
    keep!(kind => with_type, message_id => with_message_id, priority => with_priority, reply_to => with_reply_to);
    keep!(timestamp => with_timestamp);
    copy
}
