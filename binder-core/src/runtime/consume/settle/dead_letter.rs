//! Dead-letters a message.

use std::time::{Duration, SystemTime};

use super::Settler;
use super::copy::{Tries, Write};
use crate::runtime::send::Confirmation;
use crate::spi::{ConsumerSpec, Delivery, Settlement, wire};
use crate::{Error, ErrorKind, Message, Result};

/// The most of an error's text that a dead letter carries, since a broker limits the size of headers.
const REASON_LIMIT: usize = 4096;
/// A write that takes this long is holding other messages up.
const SLOW_WRITE: Duration = Duration::from_secs(5);

/// Starts the write, so that dead letters keep their order, and leaves the waiting to a task.
pub(super) async fn write(settler: Settler<'_>, delivery: Delivery, reason: &str) {
    let Settler { listener, session, .. } = settler;
    let Some(publisher) = &listener.dead_letters else { return session.settle(delivery, Settlement::Return) };
    let copy = annotate(&listener.spec, delivery.message.clone(), reason, delivery.history.attempts);
    let write = Write::new(settler, publisher, delivery);
    let Some(started) = session.abandoned.run_until_cancelled(write.start(&copy)).await else {
        return session.settle(write.delivery, Settlement::Return);
    };
    tokio::spawn(async move {
        let is_written =
            write.session.abandoned.run_until_cancelled(persist(&write, copy, started)).await == Some(true);
        write.listener.metrics.dead_lettered.increment(is_written.into());
        write.session.settle(write.delivery, if is_written { Settlement::Ack } else { Settlement::Return });
    });
}

/// Tries until the copy is confirmed, or the message has to go back instead. It says which.
async fn persist(write: &Write, mut copy: Message, mut started: Result<Confirmation>) -> bool {
    let (mut tries, mut is_bare) = (Tries::default(), false);
    loop {
        let Err(mut cause) = write.confirmed(started, SLOW_WRITE, &mut tries).await else { return true };
        let is_too_large = cause.kind() == ErrorKind::InvalidMessage;
        if is_too_large && !std::mem::replace(&mut is_bare, true) {
            // Our own headers may be what took it over the broker's limit.
            copy = write.delivery.message.clone();
            copy.headers_mut().remove(wire::ERROR);
            started = write.start(&copy).await;
            continue;
        }
        if is_too_large {
            let id = write.delivery.id();
            let remedy =
                format!("message {id} is set aside until its dead-letter destination takes it; raise its limit");
            cause = Error::new(ErrorKind::InvalidMessage, remedy).with_source(cause);
        }
        if !write.back_off("a dead letter", cause, &mut tries).await {
            return false;
        }
        started = write.start(&copy).await;
    }
}

fn annotate(spec: &ConsumerSpec, mut message: Message, reason: &str, attempts: u32) -> Message {
    let headers = message.headers_mut();
    headers.insert(wire::ERROR, &reason[..reason.floor_char_boundary(REASON_LIMIT)]);
    headers.insert(wire::ATTEMPTS, attempts);
    headers.insert(wire::ORIGIN, spec.destination.as_str());
    headers.insert(wire::FAILED_AT, humantime::format_rfc3339_millis(SystemTime::now()).to_string());
    if let Some(group) = &spec.group {
        headers.insert(wire::GROUP, group.as_str());
    }
    message
}
