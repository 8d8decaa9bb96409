use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::threads::Threads;
use crate::Message;
use crate::spi::Delivery;

/// A message about to be handled, with all that an [extractor](crate::FromMessage) can ask about it.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub(crate) delivery: &'a Delivery,
    pub(crate) context: &'a Context<'a>,
}

impl<'a> Incoming<'a> {
    /// The message.
    pub fn message(&self) -> &'a Message {
        &self.delivery.message
    }

    /// The broker's id for the message, or its place on the broker.
    pub fn id(&self) -> String {
        self.delivery.position.message_id()
    }

    /// Which attempt this is, from 1. A redelivery starts again at 1.
    pub fn attempt(&self) -> u32 {
        self.context.attempt
    }

    /// The name of the binding that it arrived on.
    pub fn binding(&self) -> &'a str {
        &self.context.surroundings.binding
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("binding", &self.binding()).field("id", &self.id()).finish_non_exhaustive()
    }
}

/// What every call of one binding's handler shares.
pub(crate) struct Surroundings {
    pub(crate) binding: String,
    pub(crate) states: States,
    pub(crate) threads: Threads,
}

/// One call of a handler.
pub(crate) struct Context<'a> {
    pub(crate) surroundings: &'a Surroundings,
    pub(crate) attempt: u32,
    /// Made on demand, because few calls need one.
    cancellation: OnceLock<CancellationToken>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(surroundings: &'a Surroundings, attempt: u32) -> Self {
        Self { surroundings, attempt, cancellation: OnceLock::new() }
    }

    pub(crate) fn cancellation(&self) -> &CancellationToken {
        self.cancellation.get_or_init(CancellationToken::new)
    }
}

/// The values given to `App::state`, by type.
#[derive(Clone, Default)]
pub struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl States {
    pub(crate) fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Arc::new(value));
    }

    pub(crate) fn get<T: 'static>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }
}
