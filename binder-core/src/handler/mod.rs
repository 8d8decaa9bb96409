//! What a service writes: plain functions, whose arguments are extracted from the message.

macro_rules! for_each_arity {
    ($apply:ident) => {
        $apply!();
        $apply!(A1);
        $apply!(A1 A2);
        $apply!(A1 A2 A3);
        $apply!(A1 A2 A3 A4);
        $apply!(A1 A2 A3 A4 A5);
        $apply!(A1 A2 A3 A4 A5 A6);
        $apply!(A1 A2 A3 A4 A5 A6 A7);
        $apply!(A1 A2 A3 A4 A5 A6 A7 A8);
    };
}

mod batch;
mod error;
mod extract;
mod format;
mod function;
mod incoming;
mod middleware;
mod reply;
mod threads;

use std::marker::PhantomData;

pub use batch::{Batch, batch};
pub use error::HandlerError;
pub use extract::{Attempt, Cancellation, FromMessage, Key, MessageId, Priority, State};
pub use format::{Format, IntoMessage, Json};
use function::Function;
pub use function::{Blocking, blocking};
use futures_util::future::BoxFuture;
pub use incoming::Incoming;
pub(crate) use incoming::{Context, States, Surroundings};
pub(crate) use middleware::call_through;
pub use middleware::{Handling, Middleware};
pub(crate) use reply::Outcome;
pub use reply::{NoOutput, Reply};
pub(crate) use threads::Threads;

use crate::spi::Delivery;

/// A function that handles messages: an async one, or one wrapped in [`blocking`] or [`batch`].
///
/// It takes up to eight [extractors](FromMessage) and returns a [`Reply`]. `Ok` acknowledges the message, an error or a
/// panic retries it, and a [permanent](HandlerError::permanent) error dead-letters it at once.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message handler",
    label = "not a handler",
    note = "a handler is an async function; wrap one that is not async in `blocking(..)`, and one that takes a `Vec` of \
            messages in `batch(..)`",
    note = "each argument is an extractor with its type written out: `Json<T>`, `String`, `Bytes`, `Message`, `Headers`, \
            `Key`, `Attempt`, `State<T>`",
    note = "it returns `()`, a message such as `Json(value)`, an `Option` or `Vec` of messages, or a `Result` of one of those",
    note = "it must be `Send`, so it cannot hold an `Rc` or a `MutexGuard` across an `.await`"
)]
pub trait Handler<Args>: Send + Sync + Sized + 'static {
    /// What it returns for each message.
    type Reply: Reply;

    #[doc(hidden)]
    fn erase(self) -> Erased;
}

/// A handler as the runtime holds it. No other crate can name this, which seals [`Handler`].
pub struct Erased {
    pub(crate) call: Box<dyn Call>,
    pub(crate) is_blocking: bool,
    pub(crate) takes_batches: bool,
    pub(crate) missing_state: fn(&States) -> Option<&'static str>,
}

pub(crate) trait Call: Send + Sync {
    /// Fills `outcomes`, which starts empty, with one for each delivery.
    fn call<'a>(
        &'a self,
        deliveries: &'a [Delivery],
        context: &'a Context<'a>,
        outcomes: &'a mut Vec<Outcome>,
    ) -> BoxFuture<'a, ()>;
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args, Output: Reply>, Args: FromMessage> Handler<Args> for F {
    type Reply = F::Output;

    fn erase(self) -> Erased {
        let call = Box::new(OneByOne(self, PhantomData));
        Erased { call, is_blocking: F::BLOCKING, takes_batches: false, missing_state: Args::missing_state }
    }
}

struct OneByOne<F, Args>(F, PhantomData<fn(Args)>);

impl<F: Function<Args, Output: Reply>, Args: FromMessage> Call for OneByOne<F, Args> {
    fn call<'a>(
        &'a self,
        deliveries: &'a [Delivery],
        context: &'a Context<'a>,
        outcomes: &'a mut Vec<Outcome>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for delivery in deliveries {
                let reply = match Args::from_message(Incoming { delivery, context }) {
                    Ok(args) => self.0.call(args, &context.surroundings.threads).await,
                    Err(error) => Err(error),
                };
                outcomes.push(reply.and_then(Reply::into_outputs));
            }
        })
    }
}
