//! What a member tells the server about deliveries.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::Subject;
use binder_core::Result;
use bytes::Bytes;

use crate::client::Client;
use crate::client::api::ConsumerInfo;
use crate::names::ConsumerName;

/// An empty body acknowledges.
pub(super) const DONE: Bytes = Bytes::new();
pub(super) const IN_PROGRESS: Bytes = Bytes::from_static(b"+WPI");
pub(super) const AGAIN: Bytes = Bytes::from_static(b"-NAK");
/// It takes a message out of the queue of those to deliver again, so that [`AGAIN`] puts it at the end.
const NOT_YET: Bytes = Bytes::from_static(b"-NAK 10s");

/// How many sequence numbers [`requeue`] tries, from each end of the range. Any between wait out `ack_wait`.
const REACH: u64 = 1 << 16;

pub(super) fn again_after(pause: Duration) -> Bytes {
    format!("-NAK {}ms", pause.as_millis()).into()
}

/// Waits until the consumer has dealt with all that it was told before.
pub(super) async fn flush(client: &Client, name: &ConsumerName) -> Result<()> {
    // It answers in order, and does nothing about a message that it has not delivered.
    client.ask_jetstream(&subject(name, i64::MAX as u64, 1), None, IN_PROGRESS).await.map(drop)
}

/// Has every unacknowledged message delivered again, in the stream's order, but those that are kept. The server does not
/// say which they are, only between which numbers they lie, and it ignores the others there.
pub(super) async fn requeue(
    client: &Client,
    name: &ConsumerName,
    info: &ConsumerInfo,
    is_kept: impl Fn(u64) -> bool,
) -> Result<()> {
    let candidates = ends(info.ack_floor.stream_seq.saturating_add(1)..=info.delivered.stream_seq);
    for verdict in [NOT_YET, AGAIN] {
        for sequence in candidates.clone().filter(|sequence| !is_kept(*sequence)) {
            let subject = Subject::from(subject(name, sequence, info.delivered.consumer_seq));
            client.publish(subject, None, verdict.clone()).await?;
        }
    }
    flush(client, name).await
}

fn ends(range: RangeInclusive<u64>) -> impl Iterator<Item = u64> + Clone {
    let (first, last) = range.into_inner();
    let middle = first.saturating_add(REACH);
    (first..middle.min(last.saturating_add(1))).chain(middle.max(last.saturating_sub(REACH - 1))..=last)
}

fn subject(name: &ConsumerName, sequence: u64, delivery: u64) -> String {
    format!("$JS.ACK.{name}.1.{sequence}.{delivery}.0.0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_range_is_tried_at_both_ends() {
        assert!(ends(5..=7).eq([5, 6, 7]));
        assert!(ends(1..=REACH + 9).eq(1..=REACH + 9));
        assert!(ends(1..=9 * REACH).eq((1..=REACH).chain(8 * REACH + 1..=9 * REACH)));
        assert_eq!(ends(RangeInclusive::new(8, 7)).count(), 0);
    }
}
