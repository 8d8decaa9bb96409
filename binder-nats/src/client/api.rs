//! JetStream's requests, and what its errors mean.

use std::collections::HashMap;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use binder_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Answer, Client};
use crate::names::{ConsumerName, Destination};

/// The server's numbers for its errors.
pub(crate) mod code {
    pub(crate) const NO_PEERS: u32 = 10005;
    pub(crate) const CONSUMER_NAME_IN_USE: u32 = 10013;
    pub(crate) const CONSUMER_NOT_FOUND: u32 = 10014;
    pub(crate) const MESSAGE_NOT_FOUND: u32 = 10037;
    pub(crate) const SEQUENCE_NOT_FOUND: u32 = 10043;
    pub(crate) const MESSAGE_TOO_LARGE: u32 = 10054;
    pub(crate) const STREAM_NOT_FOUND: u32 = 10059;
    /// The second is for a subject whose last message is still being replicated.
    pub(crate) const WRONG_LAST_SEQUENCE: [u32; 2] = [10071, 10164];
    pub(crate) const NOT_CLUSTERED: u32 = 10074;
    pub(crate) const HEADERS_TOO_LARGE: u32 = 10097;
    pub(crate) const CONSUMER_EXISTS: u32 = 10148;
    pub(super) const JETSTREAM_IS_OFF: [u32; 2] = [10039, 10076];
    /// Of the account, the server or the stream, and the stream's intake.
    pub(super) const LIMITS: [u32; 6] = [10002, 10023, 10028, 10047, 10077, 10167];
    /// A cluster that cannot place or answer for now, and the same message still being replicated.
    pub(super) const PASSING: [u32; 6] = [NO_PEERS, 10009, 10118, 10119, 10158, 10202];
}

#[derive(Debug, Deserialize)]
pub(crate) struct Refusal {
    #[serde(rename = "code", default)]
    status: u32,
    #[serde(rename = "err_code", default)]
    pub(crate) code: u32,
    #[serde(default)]
    description: String,
}

impl Refusal {
    /// `what` completes "NATS refused to".
    pub(crate) fn of(&self, what: &str) -> Error {
        let kind = match self.code {
            code::MESSAGE_TOO_LARGE | code::HEADERS_TOO_LARGE => ErrorKind::InvalidMessage,
            number if code::JETSTREAM_IS_OFF.contains(&number) => ErrorKind::Config,
            number if code::LIMITS.contains(&number) => ErrorKind::Backpressure,
            number if code::PASSING.contains(&number) || self.status == 503 => ErrorKind::Connection,
            _ => ErrorKind::Topology,
        };
        let hint = if self.code == code::NO_PEERS { "; a cluster of fewer than three needs `replicas`" } else { "" };
        Error::new(kind, format!("NATS refused to {what}: {} ({}){hint}", self.description, self.code))
    }

    fn is_not_found(&self) -> bool {
        use code::{CONSUMER_NOT_FOUND, MESSAGE_NOT_FOUND, SEQUENCE_NOT_FOUND, STREAM_NOT_FOUND};
        matches!(self.code, STREAM_NOT_FOUND | CONSUMER_NOT_FOUND | MESSAGE_NOT_FOUND | SEQUENCE_NOT_FOUND)
            // Deleting a message that has gone has no number of its own.
            || self.description.contains("no message found")
    }
}

/// A stream's answer to a message.
#[derive(Deserialize)]
pub(crate) struct Confirmation {
    pub(crate) error: Option<Refusal>,
    /// It tells this from the reply of a plain subscriber.
    #[serde(rename = "stream")]
    _stream: IgnoredAny,
}

#[derive(Deserialize)]
pub(crate) struct StreamInfo {
    pub(crate) config: StreamConfig,
    pub(crate) state: StreamState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct StreamConfig {
    pub(crate) name: String,
    pub(crate) subjects: Vec<String>,
    /// The streams that it copies from, whatever their subjects.
    pub(crate) sources: Vec<IgnoredAny>,
    pub(crate) retention: String,
    pub(crate) storage: String,
    pub(crate) num_replicas: u8,
    pub(crate) no_ack: bool,
    max_msg_size: i64,
}

impl StreamConfig {
    /// The most bytes that it takes of a message's headers and payload together.
    pub(crate) fn size_limit(&self) -> usize {
        usize::try_from(self.max_msg_size).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct StreamState {
    pub(crate) messages: u64,
    pub(crate) last_seq: u64,
    pub(crate) consumer_count: u64,
    subjects: HashMap<String, u64>,
}

impl StreamState {
    /// How many messages the subjects have that were asked about.
    pub(crate) fn matching(&self) -> u64 {
        self.subjects.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}

#[derive(Deserialize)]
pub(crate) struct ConsumerInfo {
    /// Whole, since an update must repeat what it does not change.
    pub(crate) config: Value,
    pub(crate) delivered: Sequences,
    pub(crate) ack_floor: Sequences,
    pub(crate) num_ack_pending: u64,
    pub(crate) num_pending: u64,
}

impl ConsumerInfo {
    pub(crate) fn backlog(&self) -> u64 {
        self.num_pending.saturating_add(self.num_ack_pending)
    }

    /// A number of its configuration, unless it has no such limit.
    pub(crate) fn limit(&self, key: &str) -> Option<u64> {
        self.config[key].as_u64().filter(|limit| *limit > 0)
    }
}

#[derive(Deserialize)]
pub(crate) struct Sequences {
    pub(crate) consumer_seq: u64,
    pub(crate) stream_seq: u64,
}

#[derive(Deserialize)]
pub(crate) struct StoredMessage {
    pub(crate) seq: u64,
    pub(crate) time: String,
    #[serde(rename = "hdrs", default, deserialize_with = "base64")]
    pub(crate) headers: Vec<u8>,
    #[serde(default, deserialize_with = "base64")]
    pub(crate) data: Vec<u8>,
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Client {
    /// Makes the request `$JS.API.{operation}`.
    pub(crate) async fn call<T: DeserializeOwned>(&self, operation: &str, body: Value) -> Result<Result<T, Refusal>> {
        #[derive(Deserialize)]
        struct Outcome {
            error: Option<Refusal>,
        }
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let answer = self.ask_jetstream(&format!("$JS.API.{operation}"), None, body).await?;
        match parse::<Outcome>(&answer)?.error {
            Some(refusal) => Ok(Err(refusal)),
            None => parse(&answer).map(Ok),
        }
    }

    /// As [`call`](Self::call), about something that may not exist.
    async fn look_up<T: DeserializeOwned>(&self, operation: &str, body: Value) -> Result<Option<T>> {
        match self.call(operation, body).await? {
            Ok(found) => Ok(Some(found)),
            Err(refusal) if refusal.is_not_found() => Ok(None),
            Err(refusal) => Err(refusal.of(&format!("answer {operation}"))),
        }
    }

    /// Publishes to a stream, and waits for its answer.
    pub(crate) async fn store(&self, subject: &str, headers: HeaderMap, payload: Bytes) -> Result<Result<(), Refusal>> {
        let answer = self.ask_jetstream(subject, Some(headers), payload).await?;
        Ok(parse::<Confirmation>(&answer)?.error.map_or(Ok(()), Err))
    }

    pub(crate) async fn ask_jetstream(&self, subject: &str, headers: Option<HeaderMap>, body: Bytes) -> Result<Bytes> {
        let problem = match self.request(subject, headers, body).await? {
            Answer::Given(message) => return Ok(message.payload),
            Answer::NobodyListens => {
                format!("nothing answers {subject}: JetStream is off, or it is gone or has no leader")
            }
            Answer::Overdue => format!("JetStream did not answer {subject} within `operation-timeout`"),
        };
        Err(Error::new(ErrorKind::Connection, problem))
    }

    /// The name of the stream that has the destination's subject.
    pub(crate) async fn stream_of(&self, Destination { subject, .. }: &Destination) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let names: Option<Names> = self.look_up("STREAM.NAMES", json!({ "subject": subject })).await?;
        let mut streams = names.and_then(|names| names.streams).unwrap_or_default();
        if streams.len() > 1 {
            let problem = format!("{subject:?} spans the streams {streams:?}; give the binding a destination for each");
            return Err(Error::new(ErrorKind::Topology, problem));
        }
        Ok(streams.pop())
    }

    pub(crate) async fn stream_info(&self, stream: &str) -> Result<Option<StreamInfo>> {
        self.look_up(&format!("STREAM.INFO.{stream}"), Value::Null).await
    }

    /// A stream's state, with the counts of some subjects, which must be few. One that does not exist is empty.
    pub(crate) async fn stream_state(&self, stream: &str, subjects: &str) -> Result<StreamState> {
        let body = json!({ "subjects_filter": subjects });
        let info: Option<StreamInfo> = self.look_up(&format!("STREAM.INFO.{stream}"), body).await?;
        Ok(info.map(|info| info.state).unwrap_or_default())
    }

    pub(crate) async fn consumer_info(&self, name: &ConsumerName) -> Result<Option<ConsumerInfo>> {
        self.look_up(&format!("CONSUMER.INFO.{name}"), Value::Null).await
    }

    pub(crate) async fn delete_consumer(&self, name: &ConsumerName) -> Result<()> {
        self.look_up::<IgnoredAny>(&format!("CONSUMER.DELETE.{name}"), Value::Null).await.map(drop)
    }

    /// Reads a message from the stream's leader, without a consumer.
    pub(crate) async fn get_message(&self, stream: &str, which: Value) -> Result<Option<StoredMessage>> {
        #[derive(Deserialize)]
        struct Found {
            message: StoredMessage,
        }
        Ok(self.look_up::<Found>(&format!("STREAM.MSG.GET.{stream}"), which).await?.map(|found| found.message))
    }

    pub(crate) async fn delete_message(&self, stream: &str, sequence: u64) -> Result<()> {
        let body = json!({ "seq": sequence, "no_erase": true });
        self.look_up::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), body).await.map(drop)
    }
}

fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    // The parser's error could quote a message.
    let garbled = |_| Error::new(ErrorKind::Connection, "the answer to a request was not JetStream's");
    serde_json::from_slice(answer).map_err(garbled)
}
