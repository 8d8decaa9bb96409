//! A message's key, content type, priority and headers, as NATS headers: lines of text under ASCII names.
//!
//! Text that fits is written as it is. Anything else is listed in [`TYPES`], with how it was encoded.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName};
use base64::prelude::{BASE64_STANDARD, Engine};
use binder_core::spi::{Delivery, Native, Outgoing, wire};
use binder_core::{HeaderValue, Message};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// `NAME:TYPE` for each header that is encoded, with spaces between them.
const TYPES: &str = "multibinder-types";
/// On a retry, a dead letter and a replay: the sequence number and the subject that the message first had.
const SOURCE: &str = "multibinder-source";
/// How each `Nats-Msg-Id` of ours begins. That of another client says something of the message, so handlers see it.
pub(crate) const OWN_ID: &str = "mb-";
const OURS: [&str; 6] = [TYPES, SOURCE, wire::KEY, wire::PRIORITY, wire::TOMBSTONE, wire::CONTENT_TYPE];

const IN_TEXT: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
const IN_NAMES: &AsciiSet = &IN_TEXT.add(b':');
/// Stands for the empty name.
const NO_NAME: &str = "%";

/// The headers that another client gave several values, of which a [`Message`] shows the last.
struct Repeated(Vec<(HeaderName, Vec<async_nats::HeaderValue>)>);

pub(crate) fn encode(outgoing: &Outgoing) -> HeaderMap {
    with_repeated(encode_message(outgoing.message()), outgoing)
}

/// As [`encode`], without another client's `Nats-Msg-Id`, which takes more room encoded than it had.
pub(crate) fn encode_without_their_id(outgoing: &Outgoing) -> HeaderMap {
    let mut message = outgoing.message().clone();
    message.headers_mut().remove(NATS_MESSAGE_ID.as_ref());
    with_repeated(encode_message(&message), outgoing)
}

fn with_repeated(mut headers: HeaderMap, outgoing: &Outgoing) -> HeaderMap {
    for (name, values) in outgoing.native::<Repeated>().map_or(&[][..], |repeated| &repeated.0) {
        if let [first, rest @ ..] = &values[..] {
            headers.insert(name.clone(), first.clone());
            rest.iter().for_each(|value| headers.append(name.clone(), value.clone()));
        }
    }
    headers
}

/// Notes on a copy where its message was, so that it keeps its id and its subject.
pub(crate) fn add_source(headers: &mut HeaderMap, outgoing: &Outgoing) {
    if let Some((sequence, subject)) = outgoing.position().and_then(|it| it.offset.zip(it.route.as_ref())) {
        headers.insert(SOURCE, format!("{sequence} {subject}"));
    }
}

fn encode_message(message: &Message) -> HeaderMap {
    let (mut headers, mut types) = (HeaderMap::new(), String::new());
    let mut put = |name: &str, is_escaped: bool, value: &HeaderValue| {
        let (kind, text) = match value {
            HeaderValue::Text(text) if is_plain(text) && !is_escaped => return headers.insert(name, text.as_str()),
            value => encode_value(value),
        };
        let _ = write!(types, "{}{name}:{kind}", if types.is_empty() { "" } else { " " });
        headers.insert(name, text);
    };
    for (name, value) in message.headers().iter() {
        let escaped = escape_name(name);
        put(&escaped, escaped != name, value);
    }
    if let Some(key) = message.key() {
        let text = str::from_utf8(key).ok().filter(|text| is_plain(text));
        put(wire::KEY, false, &text.map_or_else(|| key.clone().into(), HeaderValue::from));
    }
    if let Some(content_type) = message.content_type() {
        put(wire::CONTENT_TYPE, false, &content_type.into());
    }
    if let Some(priority) = message.priority() {
        headers.insert(wire::PRIORITY, priority.to_string());
    }
    if message.is_tombstone() {
        headers.insert(wire::TOMBSTONE, "true");
    }
    if !types.is_empty() {
        headers.insert(TYPES, types);
    }
    headers
}

fn encode_value(value: &HeaderValue) -> (&'static str, String) {
    match value {
        HeaderValue::Bytes(bytes) => ("bytes", BASE64_STANDARD.encode(bytes)),
        HeaderValue::Int(number) => ("int", number.to_string()),
        HeaderValue::Float(number) => ("float", format!("{number:?}")),
        HeaderValue::Bool(flag) => ("bool", flag.to_string()),
        HeaderValue::Json(json) => ("json", json.to_string()),
        text => ("text", utf8_percent_encode(&text.to_string(), IN_TEXT).to_string()),
    }
}

fn decode_value(kind: &str, text: &str) -> Option<HeaderValue> {
    Some(match kind {
        "bytes" => BASE64_STANDARD.decode(text).ok()?.into(),
        "int" => HeaderValue::Int(text.parse().ok()?),
        "float" => HeaderValue::Float(text.parse().ok()?),
        "bool" => HeaderValue::Bool(text.parse().ok()?),
        "json" => HeaderValue::Json(serde_json::from_str(text).ok()?),
        "text" => percent_decode_str(text).decode_utf8().ok()?.into_owned().into(),
        _ => return None,
    })
}

/// Whether text is one line, and has no white space at its ends, which clients trim.
fn is_plain(text: &str) -> bool {
    text.trim().len() == text.len() && !text.bytes().any(|byte| byte.is_ascii_control())
}

/// Whether the server takes a header for an instruction, such as to purge the stream.
pub(crate) fn is_the_servers(name: &str) -> bool {
    name.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("nats-"))
}

fn escape_name(name: &str) -> Cow<'_, str> {
    if name.is_empty() {
        NO_NAME.into()
    } else if is_the_servers(name) || OURS.contains(&name) {
        format!("%{:02X}{}", name.as_bytes()[0], utf8_percent_encode(&name[1..], IN_NAMES)).into()
    } else {
        utf8_percent_encode(name, IN_NAMES).into()
    }
}

/// What does not decode as listed stays the text that it is. `place` is the message's sequence number and subject,
/// which a copy's [`SOURCE`] replaces.
pub(crate) fn decode(headers: Option<&HeaderMap>, payload: Bytes, tag: u64, place: (u64, Arc<str>)) -> Delivery {
    let (mut own, mut user, mut repeated) = (Own::default(), Vec::new(), Vec::new());
    let listed = headers.and_then(|headers| headers.get(TYPES)).map(|types| types.as_str().split(' '));
    let types: Option<HashMap<_, _>> = listed.map(|types| types.filter_map(|it| it.split_once(':')).collect());
    for (header, values) in headers.into_iter().flat_map(HeaderMap::iter) {
        let name: &str = header.as_ref();
        let Some(text) = values.last().map(|last| last.as_str()) else { continue };
        if is_the_servers(name) && (*header != NATS_MESSAGE_ID || text.starts_with(OWN_ID)) {
            continue;
        }
        let typed = types.as_ref().and_then(|types| decode_value(types.get(name)?, text));
        match name {
            TYPES => {}
            SOURCE => {
                own.source = text.split_once(' ').and_then(|(at, subject)| Some((at.parse().ok()?, subject.into())))
            }
            wire::PRIORITY => own.priority = text.parse().ok(),
            wire::TOMBSTONE => own.is_tombstone = text == "true",
            wire::CONTENT_TYPE => own.content_type = Some(typed.map_or_else(|| text.to_owned(), |it| it.to_string())),
            wire::KEY => {
                own.key = Some(match typed {
                    Some(HeaderValue::Bytes(bytes)) => bytes,
                    _ => Bytes::copy_from_slice(text.as_bytes()),
                });
            }
            _ => {
                if values.len() > 1 && !wire::is_bookkeeping(name) && escape_name(name) == name {
                    repeated.push((header.clone(), values.clone()));
                }
                user.push(match typed {
                    Some(value) if name == NO_NAME => (String::new(), value),
                    Some(value) => (percent_decode_str(name).decode_utf8_lossy().into_owned(), value),
                    None => (name.to_owned(), text.into()),
                });
            }
        }
    }
    let (sequence, subject) = own.source.take().unwrap_or(place);
    let mut delivery = Delivery::new(own.message(payload).with_headers(user.into_iter().collect()), tag);
    delivery.position.offset = sequence.try_into().ok();
    delivery.position.route = Some(subject);
    delivery.native = (!repeated.is_empty()).then(|| Native::new(Repeated(repeated)));
    delivery
}

/// What [`OURS`] carry.
#[derive(Default)]
struct Own {
    key: Option<Bytes>,
    content_type: Option<String>,
    priority: Option<u8>,
    is_tombstone: bool,
    source: Option<(u64, Arc<str>)>,
}

impl Own {
    fn message(self, payload: Bytes) -> Message {
        let mut message =
            if self.is_tombstone && payload.is_empty() { Message::tombstone() } else { Message::new(payload) };
        if let Some(key) = self.key {
            message = message.with_key(key);
        }
        if let Some(content_type) = self.content_type {
            message = message.with_content_type(content_type);
        }
        if let Some(priority) = self.priority {
            message = message.with_priority(priority);
        }
        message
    }
}

/// Reads the headers of a stored message, which come as they were on the wire. It passes over lines that are none.
pub(crate) fn parse_headers(block: &[u8]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in String::from_utf8_lossy(block).lines().skip(1).filter_map(|line| line.split_once(':')) {
        if let Ok(name) = name.parse::<HeaderName>() {
            headers.append(name, value.trim());
        }
    }
    headers
}

/// How many bytes headers take of `max_payload`.
pub(crate) fn size(headers: &HeaderMap) -> usize {
    let lines = headers.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    let sizes = lines.map(|(name, value)| AsRef::<str>::as_ref(name).len() + ": \r\n".len() + value.as_str().len());
    "NATS/1.0\r\n\r\n".len() + sizes.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn over_the_wire(headers: &HeaderMap) -> Message {
        let lines: String = headers.iter().map(|(name, values)| format!("{name}: {}\r\n", values[0])).collect();
        let block = format!("NATS/1.0\r\n{lines}\r\n");
        assert_eq!(size(headers), block.len());
        decode(Some(&parse_headers(block.as_bytes())), Bytes::new(), 1, (1, "jobs".into())).message
    }

    fn name() -> impl Strategy<Value = String> {
        prop_oneof![
            "(?s).{0,4}",
            "[a%20:]{0,4}",
            "(Nats-|nats-)é?",
            proptest::sample::select(&OURS[..]).prop_map(Into::into)
        ]
    }

    fn value() -> impl Strategy<Value = HeaderValue> {
        prop_oneof![
            "[ a%\r\n\u{a0}\u{2028}é]{0,5}".prop_map(HeaderValue::Text),
            any::<Vec<u8>>().prop_map(HeaderValue::from),
            any::<i64>().prop_map(HeaderValue::Int),
            any::<f64>().prop_map(HeaderValue::Float),
            "(?s).{0,4}".prop_map(|text| HeaderValue::Json(serde_json::json!([text]))),
        ]
    }

    proptest! {
        #[test]
        fn any_message_survives(
            headers in proptest::collection::vec((name(), value()), 0..6),
            key in prop_oneof![any::<Vec<u8>>(), "[ a\n]{0,3}".prop_map(String::into_bytes)],
            content_type in "[ a/\n]{0,4}",
        ) {
            let sent = Message::new("").with_headers(headers.into_iter().collect()).with_key(key);
            let sent = sent.with_content_type(content_type);
            let encoded = encode_message(&sent);
            prop_assert!(!encoded.iter().any(|(name, _)| is_the_servers(name.as_ref())));
            prop_assert_eq!(over_the_wire(&encoded), sent);
        }

        #[test]
        fn a_header_that_is_not_as_listed_stays_text(kind in "int|float|bool|json|bytes|odd") {
            let mut headers = HeaderMap::new();
            headers.insert("count", "{seven");
            headers.insert(TYPES, format!("count:{kind} : rubbish"));
            prop_assert_eq!(over_the_wire(&headers), Message::new("").with_header("count", "{seven"));
        }
    }
}
