//! What becomes of a delivery. Nothing here waits, logs or touches a broker.

use std::time::Duration;

use super::admit::Diagnosis;
use super::retry_header;
use crate::handler::{Outcome, Output};
use crate::spi::{ConsumerSpec, Delivery, wire};
use crate::{Error, ErrorKind};

const HANDLED_BEFORE: &str = "a request with this id has been handled already, and its reply is not kept";

/// What has just happened to a delivery.
#[derive(Debug)]
pub(super) enum Event {
    /// It is a replay for another group.
    ForAnotherGroup,
    /// The inbox has its id.
    Duplicate,
    /// No handler takes its type, for this reason, and `on-unknown-type` is `skip`.
    Unwanted(String),
    /// The broker has taken it away, or the drain cut its handler short.
    Interrupted,
    /// It must not reach the handler, for this reason.
    Unfit(String),
    /// The handler returned these outputs, or failed.
    Handled(Outcome),
    /// It failed for this reason, and the circuit breaker has since found the fault to be its own.
    Condemned(String),
    /// The handler ran past this `timeout`, and is not to run here again.
    TimedOut(Duration),
    /// Its outputs were all confirmed, or one has failed for good.
    Published(Result<(), Error>),
}

/// What is done about it.
#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Ack,
    /// Acknowledge it, and count it as skipped.
    Skip(String),
    /// Acknowledge it, and tell a caller that waits for a reply why none comes.
    Duplicate(String),
    Return,
    /// Send these outputs, and decide again when they have ended.
    Publish(Vec<Output>),
    /// Keep it in this process.
    Keep(String, Until),
    /// Have the broker bring it back after this long.
    RetryLater(String, Duration),
    DeadLetter(String),
    /// Acknowledge it although it failed, because dead-lettering is off.
    Discard(String),
    /// It failed, but the broker is delivering it again, so a dead letter would be a duplicate.
    AwaitRedelivery(String),
}

/// What a failed delivery is kept for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// Its next attempt, after this wait or else a backoff.
    Retry(Option<Duration>),
    /// The end of an outage, and of this wait. The attempt does not count.
    Recovery(Option<Duration>),
    /// It has no attempt left, and other messages have yet to show whether the fault is its own.
    Diagnosis,
}

/// All that a decision depends on, beside the event.
#[derive(Debug, Clone, Copy)]
pub(super) struct Circumstances {
    /// How many times the handler has run.
    pub(super) attempts: u32,
    pub(super) max_attempts: Option<u32>,
    /// The step of `retry-later` that comes next.
    pub(super) next_step: Option<Duration>,
    pub(super) retries_timeouts: bool,
    pub(super) diagnosis: Diagnosis,
    pub(super) has_dead_letters: bool,
    pub(super) is_connection_lost: bool,
}

pub(super) fn decide(event: Event, circumstances: Circumstances) -> Decision {
    let Circumstances { attempts, max_attempts, next_step, diagnosis, has_dead_letters, is_connection_lost, .. } =
        circumstances;
    let give_up = |reason| match (is_connection_lost, has_dead_letters) {
        (true, _) => Decision::AwaitRedelivery(reason),
        (false, true) => Decision::DeadLetter(reason),
        (false, false) => Decision::Discard(reason),
    };
    let retry_later = |reason, wait| match is_connection_lost {
        true => Decision::AwaitRedelivery(reason),
        false => Decision::RetryLater(reason, wait),
    };
    match event {
        Event::ForAnotherGroup | Event::Published(Ok(())) => Decision::Ack,
        Event::Duplicate => Decision::Duplicate(HANDLED_BEFORE.to_owned()),
        Event::Unwanted(reason) => Decision::Skip(reason),
        Event::Interrupted => Decision::Return,
        Event::Unfit(reason) => give_up(reason),
        Event::Handled(Ok(outputs)) if outputs.is_empty() => Decision::Ack,
        Event::Handled(Ok(outputs)) => Decision::Publish(outputs),
        Event::Handled(Err(error)) => {
            let (reason, asked) = (error.to_string(), error.next_wait());
            let is_spent = max_attempts.is_some_and(|most| attempts >= most);
            match (diagnosis, next_step) {
                (Diagnosis::Outage, _) => Decision::Keep(reason, Until::Recovery(asked)),
                _ if error.is_permanent() => give_up(reason),
                (_, Some(step)) if is_spent || asked.is_some() => retry_later(reason, asked.unwrap_or(step)),
                _ if !is_spent => Decision::Keep(reason, Until::Retry(asked)),
                (Diagnosis::Unknown, _) => Decision::Keep(reason, Until::Diagnosis),
                (Diagnosis::OwnFault, _) => give_up(reason),
            }
        }
        Event::Condemned(reason) => match next_step {
            Some(step) => retry_later(reason, step),
            None => give_up(reason),
        },
        Event::TimedOut(limit) => match next_step.filter(|_| circumstances.retries_timeouts) {
            Some(step) => retry_later(timed_out(limit), step),
            None => give_up(timed_out(limit)),
        },
        Event::Published(Err(error)) if error.kind() == ErrorKind::Stopped => Decision::Return,
        Event::Published(Err(error)) => give_up(error.to_string()),
    }
}

pub(super) fn timed_out(limit: Duration) -> String {
    format!("the handler timed out after {} (`timeout`)", humantime::format_duration(limit))
}

/// Whether [`screen`] may have something to do. Few deliveries need more than this.
pub(super) fn needs_screening(spec: &ConsumerSpec, delivery: &Delivery) -> bool {
    let is_marked = delivery.message.headers().iter().any(|(name, _)| matches!(name, wire::REPLAY_FOR | wire::RETRY));
    is_marked || obstacle(spec, delivery).is_some()
}

/// Why the handler must not see a delivery, if so. It takes off the mark of a replay or a retry, which travels no further.
pub(super) fn screen(spec: &ConsumerSpec, delivery: &mut Delivery) -> Option<Event> {
    let headers = delivery.message.headers_mut();
    if let Some(history) = headers.remove(wire::RETRY).and_then(|mark| retry_header::read(&mark, &spec.destination)) {
        delivery.history = history;
    }
    if let Some(group) = headers.remove(wire::REPLAY_FOR) {
        let is_for_here = headers.remove(wire::REPLAY_ON).is_some_and(|on| on.as_str() == Some(&spec.destination));
        if is_for_here && group.as_str() != spec.group.as_deref() {
            return Some(Event::ForAnotherGroup);
        }
    }
    obstacle(spec, delivery)
}

fn obstacle(spec: &ConsumerSpec, delivery: &Delivery) -> Option<Event> {
    match (&delivery.defect, delivery.count.zip(spec.max_deliveries)) {
        _ if delivery.is_revoked() => Some(Event::Interrupted),
        (Some(defect), _) => Some(Event::Unfit(defect.to_string())),
        (None, Some((count, most))) if count > most => Some(Event::Unfit(format!(
            "delivered {} times without being settled (`max-deliveries` is {most})",
            count - 1
        ))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use Decision::*;

    use super::*;
    use crate::{HandlerError, Message};

    #[test]
    fn each_event_has_its_decision() {
        let first = Circumstances {
            attempts: 1,
            max_attempts: Some(3),
            next_step: None,
            retries_timeouts: false,
            diagnosis: Diagnosis::OwnFault,
            has_dead_letters: true,
            is_connection_lost: false,
        };
        let last = Circumstances { attempts: 3, ..first };
        let unlimited = Circumstances { attempts: u32::MAX, max_attempts: None, ..first };
        let no_dead_letters = Circumstances { has_dead_letters: false, ..last };
        let lost = Circumstances { is_connection_lost: true, ..last };
        let failed = || Event::Handled(Err("no".into()));
        let unsent = |kind| Event::Published(Err(Error::new(kind, "no")));
        let no = || "no".to_owned();
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let asked = || Event::Handled(Err(HandlerError::new("no").retry_after(second)));
        let permanent = || Event::Handled(Err(HandlerError::permanent("no")));
        let with_step = |others| Circumstances { next_step: Some(minute), ..others };
        let diagnosed = |diagnosis, others| Circumstances { diagnosis, ..others };
        let table = [
            (Event::ForAnotherGroup, first, Ack),
            (Event::Unwanted(no()), diagnosed(Diagnosis::Outage, first), Skip(no())),
            (Event::Duplicate, lost, Duplicate(HANDLED_BEFORE.to_owned())),
            (Event::Interrupted, last, Return),
            (Event::Unfit(no()), first, DeadLetter(no())),
            (Event::Unfit(no()), no_dead_letters, Discard(no())),
            (Event::Handled(Ok(vec![])), last, Ack),
            (Event::Handled(Ok(vec![Message::new("out").into()])), first, Publish(vec![Message::new("out").into()])),
            (failed(), first, Keep(no(), Until::Retry(None))),
            (failed(), unlimited, Keep(no(), Until::Retry(None))),
            (failed(), last, DeadLetter(no())),
            (failed(), no_dead_letters, Discard(no())),
            (failed(), lost, AwaitRedelivery(no())),
            (failed(), Circumstances { has_dead_letters: false, ..lost }, AwaitRedelivery(no())),
            (permanent(), unlimited, DeadLetter(no())),
            (asked(), first, Keep(no(), Until::Retry(Some(second)))),
            (asked(), last, DeadLetter(no())),
            (failed(), with_step(first), Keep(no(), Until::Retry(None))),
            (failed(), with_step(last), RetryLater(no(), minute)),
            (failed(), with_step(lost), AwaitRedelivery(no())),
            (asked(), with_step(first), RetryLater(no(), second)),
            (permanent(), with_step(last), DeadLetter(no())),
            (failed(), diagnosed(Diagnosis::Unknown, first), Keep(no(), Until::Retry(None))),
            (failed(), diagnosed(Diagnosis::Unknown, last), Keep(no(), Until::Diagnosis)),
            (failed(), diagnosed(Diagnosis::Unknown, with_step(last)), RetryLater(no(), minute)),
            (permanent(), diagnosed(Diagnosis::Unknown, last), DeadLetter(no())),
            (failed(), diagnosed(Diagnosis::Outage, with_step(last)), Keep(no(), Until::Recovery(None))),
            (asked(), diagnosed(Diagnosis::Outage, first), Keep(no(), Until::Recovery(Some(second)))),
            (permanent(), diagnosed(Diagnosis::Outage, first), Keep(no(), Until::Recovery(None))),
            (Event::Condemned(no()), first, DeadLetter(no())),
            (Event::Condemned(no()), with_step(first), RetryLater(no(), minute)),
            (Event::TimedOut(second), with_step(first), DeadLetter(timed_out(second))),
            (
                Event::TimedOut(second),
                Circumstances { retries_timeouts: true, ..with_step(first) },
                RetryLater(timed_out(second), minute),
            ),
            (
                Event::TimedOut(Duration::from_secs(2)),
                first,
                DeadLetter("the handler timed out after 2s (`timeout`)".to_owned()),
            ),
            (Event::Published(Ok(())), first, Ack),
            (unsent(ErrorKind::Stopped), first, Return),
            (unsent(ErrorKind::InvalidMessage), first, DeadLetter(no())),
            (unsent(ErrorKind::Unroutable), lost, AwaitRedelivery(no())),
        ];
        for (event, circumstances, expected) in table {
            let row = format!("{event:?} in {circumstances:?}");
            assert_eq!(decide(event, circumstances), expected, "{row}");
        }
    }
}
