//! The deliveries that were given back in good order, which must not count towards `max-deliveries`.
//!
//! The server counts every delivery. So each of these is noted in a stream, and the notes are looked up only when a
//! message seems to have reached its limit.

use async_nats::HeaderMap;
use binder_core::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde_json::json;

use super::driver::Held;
use crate::client::Client;
use crate::names::{ConsumerName, OWN_PREFIX};
use crate::provision;

const STREAM: &str = "multibinder+returns";
/// Old notes make room for new ones. A lost note only makes a delivery count.
const MOST_NOTES: u64 = 1 << 18;
const KEPT_FOR_NANOSECONDS: u64 = 7 * 24 * 3600 * 1_000_000_000;
const AT_ONCE: usize = 1024;

pub(super) async fn note(client: &Client, name: &ConsumerName, deliveries: &[Held]) -> Result<()> {
    let config = json!({
        "subjects": [format!("{OWN_PREFIX}returned.>")],
        "max_msgs_per_subject": 1, "max_msgs": MOST_NOTES, "max_age": KEPT_FOR_NANOSECONDS,
    });
    provision::own_stream(client, STREAM, config).await?;
    for some in deliveries.chunks(AT_ONCE) {
        try_join_all(some.iter().map(|delivery| async move {
            let subject = format!("{}.{}", prefix(name, delivery.sequence, delivery.timestamp), delivery.count);
            client.store(&subject, HeaderMap::new(), Bytes::new()).await?.map_err(|it| it.of("note a returned message"))
        }))
        .await?;
    }
    Ok(())
}

/// How many of a message's deliveries were given back.
pub(super) async fn count(client: &Client, name: &ConsumerName, sequence: u64, timestamp: u64) -> Result<u32> {
    match client.stream_state(STREAM, &format!("{}.*", prefix(name, sequence, timestamp))).await {
        Ok(state) => Ok(state.matching().try_into().unwrap_or(u32::MAX)),
        // Whoever may not read notes could not write any.
        Err(error) if !error.is_retryable() => Ok(0),
        Err(error) => Err(error),
    }
}

/// With the time, since a stream that is made again counts from 1.
fn prefix(name: &ConsumerName, sequence: u64, timestamp: u64) -> String {
    format!("{OWN_PREFIX}returned.{name}.{sequence}-{timestamp}")
}
