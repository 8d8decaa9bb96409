//! A message as a record, and back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use binder_core::spi::{Delivery, Native, Position, wire};
use binder_core::{Error, ErrorKind, Headers, Message};
use bytes::Bytes;

use super::record::OVERFLOW;
use super::{Attribute, Record, is_sendable};
use crate::client::Received;
use crate::names;

/// How the body stands for the payload, where it is not the payload itself: `base64`, `empty` or `tombstone`.
const ENCODING: &str = "multibinder-encoding";
/// On a retry or a dead letter: the id of the message that failed, and after a space when that was sent.
const POSITION: &str = "multibinder-position";
/// On a message in a wait queue: when it is due, in milliseconds since 1970.
pub(crate) const DUE: &str = "multibinder-due";
const RESERVED: [&str; 7] = [ENCODING, POSITION, DUE, OVERFLOW, wire::KEY, wire::CONTENT_TYPE, wire::PRIORITY];
/// Goes before the name of a user's header that would be taken for one of ours.
const ESCAPE: &str = "multibinder-header-";
/// The body of a message without a payload, since AWS takes no empty one.
const NO_PAYLOAD: &str = "-";

/// How the message groups begin that are not a key itself.
const OUR_GROUPS: &str = "multibinder-";
const LONE_GROUPS: &str = "multibinder-none-";
const MAX_GROUP: usize = 128;

/// `original` is the record that the message is a copy of, whose attributes keep their types.
pub(crate) fn encode(message: &Message, original: Option<&Record>, position: Option<&Position>) -> Record {
    let payload = message.payload();
    let (body, encoding) = match str::from_utf8(payload) {
        _ if message.is_tombstone() => (NO_PAYLOAD.to_owned(), Some("tombstone")),
        Ok("") => (NO_PAYLOAD.to_owned(), Some("empty")),
        Ok(text) if is_sendable(text) => (text.to_owned(), None),
        _ => (BASE64_STANDARD.encode(payload), Some("base64")),
    };
    let key = |key: &Bytes| match str::from_utf8(key) {
        Ok(text) if is_sendable(text) => Attribute::text(text),
        _ => Attribute::bytes(key.clone()),
    };
    let ours = [
        (ENCODING, encoding.map(Attribute::text)),
        (wire::KEY, message.key().map(key)),
        (wire::CONTENT_TYPE, message.content_type().map(Attribute::text)),
        (wire::PRIORITY, message.priority().map(Attribute::number)),
    ];
    let attributes = ours.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?))).collect();
    let mut record = Record { body, attributes };
    for (name, value) in message.headers().iter() {
        let unchanged = original.and_then(|original| original.get(name)).filter(|it| it.to_header() == *value);
        let escape = if RESERVED.contains(&name) || name.starts_with(ESCAPE) { ESCAPE } else { "" };
        record.push(format!("{escape}{name}"), unchanged.cloned().unwrap_or_else(|| Attribute::of_header(value)));
    }
    if let Some(Position { id: Some(id), timestamp, .. }) = position {
        let sent = timestamp.map(|sent| format!(" {sent}")).unwrap_or_default();
        record.push(POSITION, Attribute::text(format!("{id}{sent}")));
    }
    record
}

pub(crate) fn decode(Received { id, mut record, group, sent, .. }: Received, tag: u64) -> Delivery {
    let text = |record: &Record, name| record.get(name).and_then(Attribute::as_text).map(str::to_owned);
    let (mut message, defect) = match record.unpack().and_then(|()| payload(&mut record)) {
        Ok(message) => (message, None),
        Err(problem) => (Message::new(std::mem::take(&mut record.body)), Some(problem)),
    };
    // Another client's message group is its key.
    let key = record.get(wire::KEY).map(|key| Bytes::copy_from_slice(key.as_bytes()));
    if let Some(key) = key.or_else(|| group.filter(|group| !group.starts_with(OUR_GROUPS)).map(Bytes::from)) {
        message = message.with_key(key);
    }
    if let Some(content_type) = text(&record, wire::CONTENT_TYPE) {
        message = message.with_content_type(content_type);
    }
    if let Some(priority) = text(&record, wire::PRIORITY).and_then(|priority| priority.parse().ok()) {
        message = message.with_priority(priority);
    }
    let is_header =
        |name: &str| !RESERVED.contains(&name) || (defect.is_some() && [ENCODING, OVERFLOW].contains(&name));
    let headers = record.attributes.iter().filter(|(name, _)| is_header(name));
    let headers: Headers =
        headers.map(|(name, it)| (name.strip_prefix(ESCAPE).unwrap_or(name), it.to_header())).collect();

    let mut delivery = Delivery::new(message.with_headers(headers), tag);
    (delivery.position.id, delivery.position.timestamp) = match text(&record, POSITION) {
        Some(position) => match position.split_once(' ') {
            Some((id, sent)) => (Some(id.to_owned()), sent.parse().ok()),
            None => (Some(position), None),
        },
        None => (Some(id), sent),
    };
    delivery.defect = defect.map(|problem| Error::new(ErrorKind::InvalidMessage, problem));
    // Only these have more to them than their headers say.
    record.attributes.retain(|(_, it)| it.data_type.contains('.') || matches!(it.base_type(), "Number" | "Binary"));
    delivery.native = (!record.attributes.is_empty()).then(|| Native::new(record));
    delivery
}

/// Takes the body out, unless it cannot be read.
fn payload(record: &mut Record) -> Result<Message, String> {
    let message = match record.get(ENCODING).map(Attribute::as_bytes) {
        None => return Ok(Message::new(std::mem::take(&mut record.body))),
        Some(b"tombstone") if record.body == NO_PAYLOAD => Some(Message::tombstone()),
        Some(b"empty") if record.body == NO_PAYLOAD => Some(Message::new(Bytes::new())),
        Some(b"base64") => BASE64_STANDARD.decode(&record.body).ok().map(Message::new),
        Some(_) => None,
    };
    let message = message.ok_or_else(|| format!("the body is not what the attribute `{ENCODING}` says"))?;
    record.body = String::new();
    Ok(message)
}

impl Record {
    /// The group that keeps it in order with the others of its key. Ask before it is packed.
    pub(crate) fn message_group(&self) -> String {
        let Some(key) = self.get(wire::KEY).map(Attribute::as_bytes) else { return lone_group() };
        let is_legal = (1..=MAX_GROUP).contains(&key.len()) && key.iter().all(u8::is_ascii_graphic);
        match str::from_utf8(key) {
            Ok(key) if is_legal && !key.starts_with(OUR_GROUPS) => key.to_owned(),
            _ => format!("{OUR_GROUPS}key-{}", names::sha256(key)),
        }
    }
}

/// A message group for one message, which then waits for no other.
pub(crate) fn lone_group() -> String {
    lone_group_of(&names::unique())
}

pub(crate) fn lone_group_of(id: &str) -> String {
    format!("{LONE_GROUPS}{id}")
}

pub(crate) fn is_keyed_group(group: &str) -> bool {
    !group.starts_with(LONE_GROUPS)
}
