//! Replies go to the caller's inbox, over plain NATS, so nothing is created for them.

use std::sync::Arc;

use async_nats::Subscriber;
use async_nats::message::OutboundMessage;
use binder_core::spi::{Binding, Delivery, Outgoing, ReplyHeaders, ReplyInbox, Settlement, Slot, async_trait};
use binder_core::{Error, ErrorKind, Result};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::client::{Client, closed};
use crate::producer::{Batch, NatsProducer};
use crate::{format, names};

pub(crate) async fn inbox(client: &Arc<Client>, slot: Slot) -> Result<ReplyInbox> {
    let address = client.new_inbox();
    let replies = client.while_connected(client.subscribe(address.clone())).await?;
    client.ping().await?;
    let headers = [(ReplyHeaders::default().address, address.as_str())].into_iter().collect();
    let (client, address) = (Arc::clone(client), address.into());
    Ok(ReplyInbox::new(
        headers,
        Box::new(Inbox { client, address, replies, window: slot.window, held: 0, received: 0 }),
    ))
}

struct Inbox {
    client: Arc<Client>,
    address: Arc<str>,
    replies: Subscriber,
    window: usize,
    held: usize,
    received: u64,
}

#[async_trait]
impl Binding for Inbox {
    async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        let mut next = tokio::select! {
            reply = self.replies.next(), if self.held < self.window => Some(reply.ok_or_else(closed)?),
            cause = self.client.state.lost() => return Err(cause),
        };
        while let Some(reply) = next {
            (self.held, self.received) = (self.held + 1, self.received + 1);
            let place = (self.received, Arc::clone(&self.address));
            into.push(format::decode(reply.headers.as_ref(), reply.payload, self.received, place));
            next = if self.held < self.window { self.replies.next().now_or_never().flatten() } else { None };
        }
        Ok(())
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        self.held = self.held.saturating_sub(settlements.len());
        Ok(())
    }

    async fn set_window(&mut self, window: usize) -> Result<()> {
        self.window = window;
        Ok(())
    }
}

pub(crate) fn producer(client: &Arc<Client>) -> NatsProducer {
    NatsProducer::with_task(client, send_replies)
}

/// A reply counts as sent once the server has read it.
async fn send_replies(client: Arc<Client>, mut batches: UnboundedReceiver<Batch>) -> Result<()> {
    let mut arrived = Vec::new();
    while batches.recv_many(&mut arrived, usize::MAX).await > 0 {
        let (mut sent, mut denials) = (Vec::new(), client.denials());
        for (reply, receipt) in arrived.drain(..).flatten() {
            let outcome = async {
                let message = address(&reply)?;
                let subject = message.subject.clone();
                client.send(message).await.map(|()| subject)
            };
            match outcome.await {
                Ok(subject) => sent.push((subject, receipt)),
                Err(error) => receipt.complete(Err(error)),
            }
        }
        client.ping().await?;
        let denied = denials.so_far();
        for (subject, receipt) in sent {
            let forbidden = || Error::new(ErrorKind::Unroutable, format!("the user may not publish to {subject}"));
            receipt.complete(if denied.iter().any(|it| it == subject.as_str()) { Err(forbidden()) } else { Ok(()) });
        }
    }
    Ok(())
}

fn address(reply: &Outgoing) -> Result<OutboundMessage> {
    // The runtime lets through any name with "reply" in it, and on NATS a subject can be a command.
    let to = reply.reply_to().filter(|to| names::is_literal(&to.address) && !names::is_reserved(&to.address));
    let to = to.ok_or_else(|| Error::new(ErrorKind::Unroutable, "its address is no subject that a reply can go to"))?;
    let (payload, headers) = (reply.message().payload().clone(), Some(format::encode(reply)));
    Ok(OutboundMessage { subject: (*to.address).into(), reply: None, payload, headers })
}
