use std::any::type_name;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::incoming::States;
use super::{HandlerError, Incoming};
use crate::{Headers, Message};

/// Something that a handler can take as an argument. A tuple of them is one too.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler's argument",
    note = "take `Json<T>`, `String`, `Bytes`, `Message`, `Headers`, `Key`, `Attempt` or `State<T>`, \
            or implement `FromMessage` or `Format`"
)]
pub trait FromMessage: Sized + Send + 'static {
    /// Makes the argument. An error counts as the handler's, so a payload that cannot be read should give a permanent one.
    fn from_message(incoming: Incoming<'_>) -> Result<Self, HandlerError>;

    /// The name of a type of state that this needs and the service lacks.
    #[doc(hidden)]
    fn missing_state(_states: &States) -> Option<&'static str> {
        None
    }
}

/// The message's key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key(pub Option<Bytes>);

impl Key {
    /// The key, if there is one and it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.0.as_ref()?).ok()
    }
}

/// The message's priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Priority(pub Option<u8>);

/// Which attempt this is, from 1. A redelivery starts again at 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attempt(pub u32);

/// The broker's id for the message, or its place on the broker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MessageId(pub String);

/// A clone of the value of this type that was given to `App::state`. Start-up fails if there is none.
#[derive(Debug, Clone)]
pub struct State<T>(pub T);

/// Tells a handler that its result is no longer wanted, because of `timeout` or `drain-timeout`.
///
/// An async handler is simply dropped. A [`blocking`](crate::blocking) one cannot be, so it should look now and then.
#[derive(Debug, Clone)]
pub struct Cancellation(CancellationToken);

impl Cancellation {
    /// Whether the handler should give up.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until the handler should give up.
    pub async fn cancelled(&self) {
        self.0.cancelled().await;
    }
}

macro_rules! infallible {
    ($($extractor:ty: |$incoming:ident| $value:expr;)*) => {$(
        impl FromMessage for $extractor {
            #[inline]
            fn from_message($incoming: Incoming<'_>) -> Result<Self, HandlerError> {
                Ok($value)
            }
        }
    )*};
}

infallible! {
    Message: |incoming| incoming.message().clone();
    Bytes: |incoming| incoming.message().payload().clone();
    Vec<u8>: |incoming| incoming.message().payload().to_vec();
    Headers: |incoming| incoming.message().headers().clone();
    Key: |incoming| Key(incoming.message().key().cloned());
    Priority: |incoming| Priority(incoming.message().priority());
    Attempt: |incoming| Attempt(incoming.attempt());
    MessageId: |incoming| MessageId(incoming.id());
    Cancellation: |incoming| Cancellation(incoming.context.cancellation().clone());
    (): |_incoming| ();
}

impl FromMessage for String {
    fn from_message(incoming: Incoming<'_>) -> Result<Self, HandlerError> {
        let text = str::from_utf8(incoming.message().payload());
        text.map(str::to_owned).map_err(|error| HandlerError::permanent(format!("the payload is not text: {error}")))
    }
}

impl<T: Clone + Send + Sync + 'static> FromMessage for State<T> {
    fn from_message(incoming: Incoming<'_>) -> Result<Self, HandlerError> {
        let state = incoming.context.surroundings.states.get::<T>().cloned();
        state.map(State).ok_or_else(|| HandlerError::new(format!("the service has no state `{}`", type_name::<T>())))
    }

    fn missing_state(states: &States) -> Option<&'static str> {
        states.get::<T>().is_none().then(type_name::<T>)
    }
}

macro_rules! tuple {
    () => {};
    ($($part:ident)+) => {
        #[diagnostic::do_not_recommend]
        impl<$($part: FromMessage),+> FromMessage for ($($part,)+) {
            fn from_message(incoming: Incoming<'_>) -> Result<Self, HandlerError> {
                Ok(($($part::from_message(incoming)?,)+))
            }

            fn missing_state(states: &States) -> Option<&'static str> {
                None$(.or($part::missing_state(states)))+
            }
        }
    };
}

for_each_arity!(tuple);
