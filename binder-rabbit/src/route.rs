//! Where a producer's messages go, and what it adds to them.

use std::borrow::Cow;
use std::time::Duration;

use binder_core::spi::Outgoing;
use binder_core::spi::wire::{java_string_hash, spring_partition_hash};
use binder_core::{Bytes, Error, ErrorKind, Message, Result};
use lapin::BasicProperties;
use lapin::types::ShortString;

use crate::errors::invalid_message;
use crate::replies::{self, Address};
use crate::topology::{ConsumerTopology, Ladder, ProducerTopology};
use crate::wire::names::PLUGIN_DELAY;
use crate::wire::{self, Draft, Record, table};

pub(crate) const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

pub(crate) enum Route {
    Output(ProducerTopology),
    DeadLetter(ConsumerTopology),
    /// Straight to the group's queue, through the default exchange.
    Replay(ConsumerTopology),
    /// The same, after a wait.
    Retry(ConsumerTopology),
    /// To the queue that each request names, through the default exchange.
    Reply,
}

impl Route {
    pub(crate) fn exchange(&self) -> ShortString {
        match self {
            Self::Output(topology) => topology.exchange.name.clone(),
            Self::DeadLetter(topology) => topology.dlq.exchange.name.clone(),
            Self::Replay(_) | Self::Retry(_) | Self::Reply => ShortString::default(),
        }
    }

    pub(crate) fn ladder(&self) -> Option<&Ladder> {
        match self {
            Self::Output(topology) => topology.ladder.as_ref(),
            Self::Retry(topology) => topology.ladder.as_ref(),
            Self::DeadLetter(_) | Self::Replay(_) | Self::Reply => None,
        }
    }

    /// How long a message is to stay in the ladder, if it goes that way.
    pub(crate) fn wait(&self, outgoing: &Outgoing) -> Result<Option<Duration>> {
        match (self, outgoing.delay()) {
            // Even one that is due, so that a full queue does not hold up the consumer that would empty it.
            (Self::Retry(_), delay) => Ok(Some(delay.unwrap_or_default())),
            // The plugin would keep it and report no route, so the ladder would hand it over again and again.
            (Self::Output(topology), Some(_)) if has_plugin_delay(topology, outgoing.message()) => {
                Err(invalid_message("a delayed message cannot have `x-delay` too: use one or the other"))
            }
            (_, delay) => Ok(delay),
        }
    }

    pub(crate) fn is_mandatory(&self, outgoing: &Outgoing) -> bool {
        match self {
            Self::Output(topology) => topology.mandatory,
            Self::Reply => Address::of(outgoing).is_ok_and(|address| address.may_be_mandatory()),
            _ => true,
        }
    }

    pub(crate) fn routing_key(&self, outgoing: &Outgoing) -> Result<ShortString> {
        match self {
            Self::Output(topology) => output_key(topology, outgoing),
            Self::DeadLetter(topology) => Ok(topology.dead_letter_key.clone()),
            Self::Replay(topology) => Ok(topology.queue_for(original_key(outgoing))),
            Self::Retry(topology) => Ok(topology.queue.name.clone()),
            Self::Reply => Ok(Address::of(outgoing)?.key()),
        }
    }

    /// The id that the sender gave an output or a reply, if AMQP can carry it as a property.
    pub(crate) fn given_id(&self, outgoing: &Outgoing) -> Option<ShortString> {
        let id = outgoing.message().id().filter(|id| !id.is_empty() && matches!(self, Self::Output(_) | Self::Reply));
        table::name(id?).ok()
    }

    /// An output gets the id and the time from `stamp`. A copy keeps its own, or its lack of them.
    pub(crate) fn properties(
        &self,
        outgoing: &Outgoing,
        frame_max: usize,
        user: Option<&str>,
        stamp: impl FnOnce(BasicProperties) -> BasicProperties,
    ) -> Result<BasicProperties> {
        let message = outgoing.message();
        let record = || outgoing.native::<Record>().ok_or_else(|| invalid_message("it did not come from RabbitMQ"));
        let (draft, room) = match self {
            Self::Output(topology) => return output_properties(topology, message, frame_max).map(stamp),
            Self::Reply => return replies::properties(outgoing, frame_max).map(stamp),
            Self::DeadLetter(topology) => {
                let origin = [topology.queue.exchange.name.as_str(), original_key(outgoing).unwrap_or_default()];
                let mut draft = Draft::dead_letter(record()?, message, user, origin);
                draft.make_room(frame_max);
                (draft, frame_max)
            }
            Self::Replay(_) => (Draft::replay(record()?, message, user), frame_max),
            // It must lose no header to make it fit. The ladder refuses it instead.
            Self::Retry(_) => (Draft::retry(record()?, message, user, original_key(outgoing)), usize::MAX),
        };
        // A member of a batch has an id of its own.
        let id = outgoing.position().and_then(|position| table::name(position.id.as_ref()?).ok());
        Ok(id.into_iter().fold(draft.finish(room), BasicProperties::with_message_id))
    }

    /// Why the broker would not take a message.
    pub(crate) fn refused(&self, outgoing: &Outgoing) -> Error {
        let queue = match self {
            Self::Output(_) | Self::Retry(_) => "a queue".to_owned(),
            Self::Reply => return replies::undeliverable(outgoing, replies::FULL),
            Self::DeadLetter(topology) => format!("dead-letter queue {:?}", topology.dlq.name.as_str()),
            Self::Replay(topology) => format!("queue {:?}", topology.queue_for(original_key(outgoing)).as_str()),
        };
        Error::new(ErrorKind::Backpressure, format!("RabbitMQ refused the message: {queue} is full, or unavailable"))
    }

    pub(crate) fn unroutable(&self, outgoing: &Outgoing) -> Error {
        if let Self::Reply = self {
            return replies::undeliverable(outgoing, replies::GONE);
        }
        let (exchange, key) = (self.exchange(), self.routing_key(outgoing).unwrap_or_default());
        let problem =
            format!("no queue is bound to exchange {:?} for routing key {:?}", exchange.as_str(), key.as_str());
        Error::new(ErrorKind::Unroutable, problem)
    }
}

fn original_key(outgoing: &Outgoing) -> Option<&str> {
    outgoing.position()?.route.as_deref()
}

fn has_plugin_delay(topology: &ProducerTopology, message: &Message) -> bool {
    topology.options.delay_from.as_ref().is_some_and(|source| source.value_in(message).is_some())
        || (topology.exchange.delayed && message.headers().get(PLUGIN_DELAY).is_some())
}

/// What goes in the message's body.
pub(crate) fn body(outgoing: &Outgoing) -> Bytes {
    let message = outgoing.message();
    outgoing.native::<Record>().map_or_else(|| message.payload().clone(), |record| record.body(message))
}

/// Part of the frame is kept for the other properties, and for the headers that a dead letter gains.
pub(crate) fn room_for_headers(frame_max: usize) -> usize {
    frame_max.saturating_sub((frame_max / 8).max(4096))
}

fn output_properties(topology: &ProducerTopology, message: &Message, frame_max: usize) -> Result<BasicProperties> {
    let mut headers = Cow::Borrowed(message.headers());
    if let Some(delay) = topology.options.delay_from.as_ref().and_then(|source| source.value_in(message)) {
        let not_millis = || invalid_message("the value of `rabbit.delay-from` is not a whole number");
        headers.to_mut().insert(PLUGIN_DELAY, delay.as_i64().ok_or_else(not_millis)?);
    }
    let mode = if topology.options.persistent.unwrap_or(true) { PERSISTENT } else { TRANSIENT };
    Ok(wire::encode(message, &headers, room_for_headers(frame_max))?.with_delivery_mode(mode))
}

fn output_key(topology: &ProducerTopology, outgoing: &Outgoing) -> Result<ShortString> {
    let mut key = match &topology.options.routing_key_from {
        None if topology.partitions.is_none() => return Ok(topology.routing_key.clone()),
        None => topology.routing_key.to_string(),
        Some(source) => {
            let missing = || invalid_message("the message has no value for `rabbit.routing-key-from`");
            source.value_in(outgoing.message()).ok_or_else(missing)?.to_string()
        }
    };
    if let Some(count) = topology.partitions {
        key = format!("{key}-{}", outgoing.partition(count, |key| spring_partition_hash(java_string_hash(key))));
    }
    table::name(&key).map_err(|problem| invalid_message(format!("cannot use the routing key: {problem}")))
}
