use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{
    BinderSpec, Binding, Capabilities, ConsumerSpec, Delivery, Plan, Producer, ProducerSpec, Settlement, Slot,
};
use crate::{Error, Result};

/// One type of broker. Everything but [`connect`](Self::connect) works offline.
#[async_trait]
pub trait BinderFactory: Send + Sync + 'static {
    /// The binder's `type` in configuration, which also names its section under `consumer` and `producer`.
    fn kind(&self) -> &'static str;

    /// What the broker can do.
    fn capabilities(&self) -> Capabilities;

    /// JSON Schemas of the binder's own keys, for editors.
    fn schemas(&self) -> Schemas {
        Schemas::default()
    }

    /// Checks a `binders` entry, and returns a warning for each setting that will have no effect. Files that it names
    /// are read later, on connecting.
    fn check_binder(&self, spec: &BinderSpec) -> Result<Vec<String>>;

    /// Checks the keys and values of this binder's section of a consumer that runs on another binder.
    fn check_consumer_section(&self, spec: &ConsumerSpec) -> Result<()>;

    /// Checks the keys and values of this binder's section of a producer that runs on another binder.
    fn check_producer_section(&self, spec: &ProducerSpec) -> Result<()>;

    /// Checks a consumer that runs on this binder, and says what it becomes on the broker.
    fn plan_consumer(&self, spec: &ConsumerSpec) -> Result<Plan>;

    /// Checks a producer that runs on this binder, and says what it becomes on the broker.
    fn plan_producer(&self, spec: &ProducerSpec) -> Result<Plan>;

    /// Connects and authenticates, trying each address once. A refused secret or certificate is an error that is not
    /// retryable, so that start-up fails at once.
    async fn connect(&self, spec: &BinderSpec) -> Result<Arc<dyn Binder>>;
}

/// JSON Schemas of a binder's own keys. Each is self-contained: it has no `$ref`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Schemas {
    /// Of a `binders` entry.
    pub binder: Option<Value>,
    /// Of the binder's section under `consumer`.
    pub consumer: Option<Value>,
    /// Of the binder's section under `producer`.
    pub producer: Option<Value>,
}

impl Schemas {
    /// Generates the schemas from the types that the three sections are parsed into.
    pub fn of<B: schemars::JsonSchema, C: schemars::JsonSchema, P: schemars::JsonSchema>() -> Self {
        fn inline<T: schemars::JsonSchema>() -> Option<Value> {
            let settings = schemars::generate::SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
            Some(settings.into_generator().subschema_for::<T>().to_value())
        }
        Self { binder: inline::<B>(), consumer: inline::<C>(), producer: inline::<P>() }
    }
}

/// A connected broker, shared by all the bindings that name it.
#[async_trait]
pub trait Binder: Send + Sync + 'static {
    /// The state of the connection right now. Health asks this, so it must not wait.
    fn connection(&self) -> Connection;

    /// Creates whatever is missing of the destination, the group and the dead-letter destination. From then on the
    /// broker keeps messages for the group. It runs before every [`bind`](Self::bind).
    async fn provision_consumer(&self, spec: &ConsumerSpec) -> Result<()>;

    /// Creates whatever is missing of the destination and the required groups. It runs before every
    /// [`producer`](Self::producer).
    async fn provision_producer(&self, spec: &ProducerSpec) -> Result<()>;

    /// Attaches one consumer. Without a group it makes the private subscription, which ends with the binding, and
    /// which gets every message sent after this returns.
    async fn bind(&self, spec: &ConsumerSpec, slot: Slot) -> Result<Box<dyn Binding>>;

    /// Opens a producer to the binding's destination.
    async fn producer(&self, spec: &ProducerSpec) -> Result<Box<dyn Producer>>;

    /// Opens a producer to the consumer's dead-letter destination. It adds the broker's own headers of origin, as
    /// Spring names them, from [`Outgoing::position`](super::Outgoing::position).
    async fn dead_letter_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>>;

    /// Opens a producer that puts dead letters back: straight to the group where
    /// [`Capabilities::replays_to_group`] holds, and otherwise to the consumer's destination.
    async fn replay_producer(&self, spec: &ConsumerSpec) -> Result<Box<dyn Producer>>;

    /// Opens the consumer's dead letters for reading.
    async fn dead_letters(&self, spec: &ConsumerSpec, purpose: Purpose) -> Result<Box<dyn DeadLetters>>;

    /// Disconnects. The runtime has closed the bindings and producers, and limits how long this takes.
    async fn close(&self);
}

/// The state of a [`Binder`]'s connection.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Connection {
    /// It works.
    Up,
    /// It works, but the broker takes no messages for now, for this reason.
    Blocked(String),
    /// It is down, and the client is making it again by itself.
    Recovering(Error),
    /// It is down for good: the runtime connects a new [`Binder`].
    Lost(Error),
}

/// Why dead letters are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To look at them. None is settled, and afterwards all must be as they were.
    List,
    /// To put them back. Each is settled.
    Replay,
}

/// The dead letters that existed when the reader was opened, less those replayed before. It never yields later ones, so
/// a replay cannot loop on what fails again.
#[async_trait]
pub trait DeadLetters: Send + 'static {
    /// How many there are, at most, if the broker can tell.
    fn total(&self) -> Option<u64>;

    /// The next one, or `None` at the end. Its position is the one that it had before it failed, as far as known. While
    /// replaying, the runtime reads up to 256 before it settles them, in order.
    async fn next(&mut self) -> Result<Option<Delivery>>;

    /// [`Settlement::Ack`] removes a dead letter that was put back. [`Settlement::Return`] passes over one of another
    /// group, which must stay there for that group.
    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()>;

    /// Waits until the broker has the settlements, and leaves the rest where they were.
    async fn close(self: Box<Self>) -> Result<()>;
}
