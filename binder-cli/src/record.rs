//! A message as one line of JSON, for `--json`. Reading what was written gives the same message.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;
use multibinder::{Bytes, HeaderValue, Message};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The message as a JSON object and a newline.
pub(crate) fn write(message: &Message) -> Vec<u8> {
    write_with_id(message.id(), message)
}

/// The same, with this id: a dead letter has one even if its message has none.
pub(crate) fn write_with_id(id: Option<&str>, message: &Message) -> Vec<u8> {
    let mut record = Map::from_iter(id.map(|id| ("id".into(), id.into())));
    put_bytes(&mut record, "payload", (!message.is_tombstone()).then(|| message.payload()));
    put_bytes(&mut record, "key", message.key());

    let (mut headers, mut binary_headers) = (Map::new(), Map::new());
    for (name, value) in message.headers().iter() {
        match value {
            HeaderValue::Bytes(bytes) => binary_headers.insert(name.into(), BASE64_STANDARD.encode(bytes).into()),
            HeaderValue::Int(number) => headers.insert(name.into(), (*number).into()),
            HeaderValue::Float(number) if number.is_finite() => headers.insert(name.into(), (*number).into()),
            HeaderValue::Bool(flag) => headers.insert(name.into(), (*flag).into()),
            HeaderValue::Json(value) => headers.insert(name.into(), value.clone()),
            text => headers.insert(name.into(), text.to_string().into()),
        };
    }
    record.insert("headers".into(), headers.into());
    if !binary_headers.is_empty() {
        record.insert("headers_base64".into(), binary_headers.into());
    }
    record.extend(message.content_type().map(|content_type| ("content_type".into(), content_type.into())));
    record.extend(message.priority().map(|priority| ("priority".into(), priority.into())));
    format!("{}\n", Value::Object(record)).into_bytes()
}

fn put_bytes(record: &mut Map<String, Value>, name: &str, bytes: Option<&Bytes>) {
    // JSON spends six bytes on any other control character, which could take a line past what `send` reads.
    let is_text = |text: &str| text.bytes().all(|byte| byte >= b' ' || b"\t\n\r".contains(&byte));
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => record.insert(name.into(), Value::Null),
        Some((_, Ok(text))) if is_text(text) => record.insert(name.into(), text.into()),
        Some((bytes, _)) => record.insert(format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
    };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record<'a> {
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<BTreeMap<String, &'a RawValue>>,
    headers_base64: Option<BTreeMap<String, String>>,
    content_type: Option<String>,
    priority: Option<u8>,
    deliver_at: Option<String>,
    id: Option<String>,
}

fn even_if_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// The message that a line describes, or what is wrong with the line.
pub(crate) fn read(line: &[u8]) -> Result<Message, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected a JSON object, such as {"payload": "hello"}"#.into());
    }
    let record: Record = serde_json::from_slice(line).map_err(describe)?;
    let mut message = match (record.payload.map(RawValue::get), record.payload_base64) {
        (Some("null"), None) => Message::tombstone(),
        (Some(json), None) if json.starts_with('"') => {
            Message::new(serde_json::from_str::<String>(json).map_err(describe)?)
        }
        (Some(json), None) => Message::new(json.to_owned()).with_content_type("application/json"),
        (None, Some(encoded)) => Message::new(decode("payload_base64", &encoded)?),
        _ => return Err("it needs either `payload` or `payload_base64`".into()),
    };
    match (record.key, record.key_base64) {
        (Some(key), None) => message = message.with_key(key),
        (None, Some(encoded)) => message = message.with_key(decode("key_base64", &encoded)?),
        (None, None) => {}
        (Some(_), Some(_)) => return Err("it has both `key` and `key_base64`".into()),
    }
    for (name, json) in record.headers.unwrap_or_default() {
        message = message.with_header(name, header_value(json.get())?);
    }
    for (name, encoded) in record.headers_base64.unwrap_or_default() {
        message = message.with_header(name, decode("headers_base64", &encoded)?);
    }
    if let Some(id) = record.id {
        message = message.with_id(id);
    }
    if let Some(content_type) = record.content_type {
        message = message.with_content_type(content_type);
    }
    if let Some(priority) = record.priority {
        message = message.with_priority(priority);
    }
    if let Some(time) = record.deliver_at {
        let unreadable =
            |cause| format!("`deliver_at` is no RFC 3339 time, such as 2030-01-31T09:00:00+01:00: {cause}");
        message = message.deliver_at(DateTime::parse_from_rfc3339(&time).map_err(unreadable)?.into());
    }
    Ok(message)
}

fn header_value(json: &str) -> Result<HeaderValue, String> {
    Ok(match serde_json::from_str::<Value>(json).map_err(describe)?.into() {
        // serde_json's own parsing can be off in the last digit.
        HeaderValue::Float(near) => HeaderValue::Float(json.parse().unwrap_or(near)),
        other => other,
    })
}

fn decode(field: &str, encoded: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(encoded).map_err(|error| format!("`{field}` is not base64: {error}"))
}

/// Each line is parsed alone, so serde's line number is always 1, and would contradict ours.
fn describe(error: serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let every_header = Message::new("two\nlines, \"é\"")
            .with_header("text", "7")
            .with_header("bytes", b"valid text".to_vec())
            .with_header("int", i64::MIN)
            .with_header("whole float", 2.0)
            .with_header("long float", 1.0715660391465826e-75)
            .with_header("bool", true)
            .with_header("table", json!({ "a": [1, null] }));
        for message in [
            every_header,
            Message::new(vec![0, 159, 146, 150]).with_key(vec![255, 0]).with_priority(9),
            Message::new("null").with_key("").with_id("order-7").with_content_type("text/csv"),
            Message::new(""),
            Message::tombstone().with_key("gone"),
        ] {
            let line = write(&message);
            assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
            assert_eq!(read(&line), Ok(message));
        }
    }

    #[test]
    fn a_payload_that_is_json_is_sent_as_it_was_typed() {
        let expected = Message::new(r#"{"n": 1.10}"#).with_content_type("application/json");
        assert_eq!(read(br#"{"payload": {"n": 1.10}}"#), Ok(expected));
    }

    #[test]
    fn a_time_is_read_in_its_own_zone() {
        let expected = Message::new("").deliver_at(humantime::parse_rfc3339("2030-01-31T08:00:00.5Z").unwrap());
        assert_eq!(read(br#"{"payload": "", "deliver_at": "2030-01-31T09:00:00.5+01:00"}"#), Ok(expected));
    }

    #[test]
    fn a_bad_line_is_refused_with_its_cause() {
        for (line, cause) in [
            ("hello", "expected a JSON object"),
            (r#"["a", null, null, null, null, null, null, null]"#, "expected a JSON object"),
            ("{}", "either `payload` or `payload_base64`"),
            (r#"{"payload": "", "payload_base64": ""}"#, "either `payload` or `payload_base64`"),
            (r#"{"payload": "", "key": "", "key_base64": ""}"#, "both `key` and `key_base64`"),
            (r#"{"payload": "", "deliver_at": "2030-01-31T09:00:00"}"#, "`deliver_at` is no RFC 3339 time"),
            (r#"{"paylod": ""}"#, "unknown field `paylod`"),
            (r#"{"payload_base64": "!"}"#, "`payload_base64` is not base64"),
            (r#"{"payload": "", "priority": 256}"#, "`256`, expected u8 at column 31"),
        ] {
            let problem = read(line.as_bytes()).unwrap_err();
            assert!(problem.contains(cause), "{line}: {problem}");
        }
    }
}
