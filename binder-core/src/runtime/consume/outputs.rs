//! A processor's outputs, which must be confirmed before their input is acknowledged.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Span;

use super::Consumer;
use super::dead_letter::{self, Failure};
use super::session::Session;
use crate::runtime::send::{Answer, Waiter};
use crate::spi::{Delivery, Outgoing, Settlement};
use crate::{ErrorKind, HandlerError, Message, Result};

/// Starts the sends and leaves the input to be settled when they end, so that the worker can go on meanwhile. The
/// outlet keeps each key's order from here on.
pub(super) async fn send(
    consumer: &Arc<Consumer>,
    session: &Arc<Session>,
    input: Delivery,
    messages: Vec<Message>,
    attempts: u32,
    span: &Span,
) {
    let Some(outlet) = &consumer.output else { return session.settle(input, Settlement::Ack) };
    let prepare = |message| outlet.prepare(message, span, Some(&input.message));
    let prepared =
        catch_unwind(AssertUnwindSafe(|| messages.into_iter().map(prepare).collect::<Result<Vec<Outgoing>>>()));
    let outputs = match prepared.map_err(|panic| HandlerError::from_panic(&*panic)).and_then(|it| Ok(it?)) {
        Ok(outputs) => outputs,
        Err(error) => {
            let failure = Failure { reason: error.to_string(), attempts };
            return Box::pin(dead_letter::write(consumer, session, input, failure)).await;
        }
    };
    let awaited = Arc::new(Awaited {
        consumer: Arc::clone(consumer),
        session: Arc::clone(session),
        attempts,
        progress: Mutex::new(Progress { input: Some(input), unconfirmed: outputs.len() }),
    });
    let mut sends = outputs.into_iter().map(|outgoing| (outgoing, Answer::new(awaited.clone(), 0))).collect();
    // Whatever is left unsent here is answered as stopped when it is dropped.
    tokio::select! {
        biased;
        _ = outlet.enqueue_all(&mut sends, None) => {}
        () = session.abandoned.cancelled() => {}
    }
}

struct Awaited {
    consumer: Arc<Consumer>,
    session: Arc<Session>,
    attempts: u32,
    progress: Mutex<Progress>,
}

struct Progress {
    /// `None` once its fate is decided.
    input: Option<Delivery>,
    unconfirmed: usize,
}

impl Waiter for Awaited {
    fn hear(&self, _: usize, result: Result<()>) {
        let mut progress = self.progress.lock();
        progress.unconfirmed -= 1;
        let is_decided = progress.unconfirmed == 0 || result.is_err();
        let Some(input) = progress.input.take_if(|_| is_decided) else { return };
        match result {
            Ok(()) => self.session.settle(input, Settlement::Ack),
            Err(error) if error.kind() == ErrorKind::Stopped => self.session.settle(input, Settlement::Return),
            Err(error) => {
                let (consumer, session) = (Arc::clone(&self.consumer), Arc::clone(&self.session));
                let failure = Failure { reason: error.to_string(), attempts: self.attempts };
                tokio::spawn(async move { dead_letter::write(&consumer, &session, input, failure).await });
            }
        }
    }
}
