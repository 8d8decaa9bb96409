//! The numbered messages, and what the processor does with each.

use std::time::Duration;

use multibinder::{Attempt, HandlerError, Message};

const KEYS: usize = 101;

pub(crate) fn job(number: usize) -> Message {
    Message::new(number.to_string()).with_key(key(number))
}

/// Whether the job must end as a dead letter. One in a hundred does.
pub(crate) fn is_poison(number: usize) -> bool {
    number % 100 == 37
}

/// The number of a job, an output or a dead letter, if its payload and key are intact.
pub(crate) fn number_of(message: &Message) -> Option<usize> {
    let number = str::from_utf8(message.payload()).ok()?.parse().ok()?;
    (*message.key()? == key(number)).then_some(number)
}

/// The processor. Jobs take different times, so that they finish out of order and a fault finds some half done.
pub(crate) async fn process(payload: String, Attempt(attempt): Attempt) -> Result<String, HandlerError> {
    let number: usize = payload.parse()?;
    tokio::time::sleep(Duration::from_millis(number as u64 % 7)).await;
    match (is_poison(number), number % 200) {
        (true, ..100) => Err(HandlerError::permanent("it is refused at once")),
        (true, _) => Err(HandlerError::new("it fails every attempt")),
        (false, 0) if attempt == 1 => Err(HandlerError::new("it fails its first attempt")),
        (false, _) => Ok(payload),
    }
}

fn key(number: usize) -> String {
    format!("key-{}", number % KEYS)
}
