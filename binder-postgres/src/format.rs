//! A message as a row.
//!
//! `headers` is a plain JSON object. A value that JSON would not give back as it was is a string there, and
//! `header_types` says how to read it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use binder_core::spi::{Delivery, wire};
use binder_core::{Error, ErrorKind, HeaderValue, Headers, Message, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::postgres::PgRow;

use crate::database::column;

/// The most bytes of payload, key and headers. The SQL function has the same limit.
pub(crate) const MAX_SIZE: usize = 64 << 20;

/// The columns that [`delivery`] reads.
macro_rules! delivery_columns {
    () => {
        "id, deaths, priority, key, content_type, headers::text, header_types::text, payload, first_id"
    };
}
pub(crate) use delivery_columns;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum HeaderType {
    /// In Base64.
    Bytes,
    Float,
    /// A scalar, which would otherwise come back as the variant for it.
    Json,
}

/// The columns of a message.
pub(crate) struct Record<'a> {
    pub(crate) priority: Option<i16>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) content_type: Option<&'a str>,
    pub(crate) headers: Option<String>,
    pub(crate) header_types: Option<String>,
    pub(crate) payload: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    pub(crate) fn new(message: &'a Message) -> Result<Self> {
        let (headers, header_types) = encode_headers(message)?;
        let (key, content_type) = (message.key().map(|key| &key[..]), message.content_type());
        if content_type.is_some_and(|it| it.contains('\0')) {
            return Err(Error::new(ErrorKind::InvalidMessage, "a content type cannot hold a NUL"));
        }
        let size = message.payload().len() + key.map_or(0, <[u8]>::len) + headers.as_ref().map_or(0, String::len);
        if size > MAX_SIZE {
            let problem = format!("the message has {size} bytes, and PostgreSQL's binder takes {MAX_SIZE} at most");
            return Err(Error::new(ErrorKind::InvalidMessage, problem));
        }
        let payload = (!message.is_tombstone()).then(|| &message.payload()[..]);
        Ok(Self { priority: message.priority().map(i16::from), key, content_type, headers, header_types, payload })
    }
}

/// About how many bytes a message's row has, without encoding it.
pub(crate) fn rough_size(message: &Message) -> usize {
    let header = |(name, value): (&str, &HeaderValue)| {
        name.len()
            + match value {
                HeaderValue::Text(text) => text.len(),
                HeaderValue::Bytes(bytes) => bytes.len(),
                HeaderValue::Json(json) => json.to_string().len(),
                _ => 0,
            }
    };
    message.payload().len() + message.key().map_or(0, Bytes::len) + message.headers().iter().map(header).sum::<usize>()
}

fn encode_headers(message: &Message) -> Result<(Option<String>, Option<String>)> {
    if message.headers().is_empty() && message.id().is_none() {
        return Ok((None, None));
    }
    let invalid = |cause| Error::new(ErrorKind::InvalidMessage, "cannot encode the headers").with_source(cause);
    let (mut values, mut types, mut may_be_deep) = (BTreeMap::new(), BTreeMap::new(), false);
    for (name, value) in message.headers().iter() {
        let (value, kind) = match value {
            HeaderValue::Bytes(bytes) => (BASE64.encode(bytes).into(), Some(HeaderType::Bytes)),
            HeaderValue::Int(number) => (Value::from(*number), None),
            HeaderValue::Float(number) => (number.to_string().into(), Some(HeaderType::Float)),
            HeaderValue::Bool(flag) => (Value::from(*flag), None),
            HeaderValue::Json(json @ (Value::Array(_) | Value::Object(_) | Value::Null)) => {
                may_be_deep = true;
                (json.clone(), None)
            }
            HeaderValue::Json(scalar) => (scalar.to_string().into(), Some(HeaderType::Json)),
            text => (text.to_string().into(), None),
        };
        values.insert(name, value);
        types.extend(kind.map(|kind| (name, kind)));
    }
    if let Some(id) = message.id() {
        values.insert(wire::ID, id.into());
    }
    let headers = serde_json::to_string(&values).map_err(invalid)?;
    if may_be_deep {
        // Reading has a limit on nesting, and writing has none.
        serde_json::from_str::<Value>(&headers).map_err(invalid)?;
    }
    let types = (!types.is_empty()).then(|| serde_json::to_string(&types)).transpose().map_err(invalid)?;
    Ok((Some(headers), types))
}

fn decode_headers(headers: &str, types: Option<&str>) -> Option<Headers> {
    let values: Map<String, Value> = serde_json::from_str(headers).ok()?;
    let types: BTreeMap<String, HeaderType> = types.map_or(Ok(BTreeMap::new()), serde_json::from_str).ok()?;
    let decode = |(name, value): (String, Value)| {
        let value = match types.get(&name) {
            None => value.into(),
            Some(HeaderType::Bytes) => BASE64.decode(value.as_str()?).ok()?.into(),
            Some(HeaderType::Float) => HeaderValue::Float(value.as_str()?.parse().ok()?),
            Some(HeaderType::Json) => HeaderValue::Json(serde_json::from_str(value.as_str()?).ok()?),
        };
        Some((name, value))
    };
    values.into_iter().map(decode).collect()
}

/// Reads a row of [`delivery_columns`]. Its tag is the row's id.
pub(crate) fn delivery(row: &PgRow) -> Result<Delivery> {
    let bytes = |index| column::<Option<&[u8]>>(row, index).map(|value| value.map(Bytes::copy_from_slice));
    let mut message = bytes(7)?.map_or_else(Message::tombstone, Message::new);
    if let Some(priority) = column::<Option<i16>>(row, 2)? {
        message = message.with_priority(priority.clamp(0, u8::MAX.into()) as u8);
    }
    if let Some(key) = bytes(3)? {
        message = message.with_key(key);
    }
    if let Some(content_type) = column::<Option<String>>(row, 4)? {
        message = message.with_content_type(content_type);
    }
    let mut defect = None;
    if let Some(text) = column::<Option<&str>>(row, 5)? {
        message = match decode_headers(text, column(row, 6)?) {
            Some(headers) => message.with_headers(headers),
            None => {
                defect = Some(Error::new(ErrorKind::InvalidMessage, "the row's headers cannot be read"));
                message.with_header("multibinder-unreadable-headers", text)
            }
        };
    }
    let id: i64 = column(row, 0)?;
    let mut delivery = Delivery::new(message, id.cast_unsigned());
    delivery.count = Some(u32::try_from(column::<i32>(row, 1)?).unwrap_or(0) + 1);
    delivery.position.offset = Some(column::<Option<i64>>(row, 8)?.unwrap_or(id));
    delivery.defect = defect;
    Ok(delivery)
}
