//! Header values as AMQP field values, and back.

use binder_core::HeaderValue;
use lapin::types::{AMQPValue, FieldTable, MAX_FIELD_NESTING, ShortString, is_sendable_short_string};
use serde_json::Value;

pub(crate) fn name(name: &str) -> Result<ShortString, String> {
    if is_sendable_short_string(name) {
        return Ok(name.into());
    }
    let start: String = name.chars().take(40).collect();
    Err(format!("AMQP takes names of at most 255 bytes, without NUL, and one starts {start:?}"))
}

/// As narrow as Java would send it, so that Spring sees an `Integer` where it can.
pub(crate) fn integer(number: i64) -> AMQPValue {
    i32::try_from(number).map_or(AMQPValue::LongLongInt(number), AMQPValue::LongInt)
}

pub(crate) fn from_header(value: &HeaderValue) -> Result<AMQPValue, String> {
    Ok(match value {
        HeaderValue::Text(text) => AMQPValue::LongString(text.as_str().into()),
        HeaderValue::Bytes(bytes) => AMQPValue::ByteArray(bytes.as_ref().into()),
        HeaderValue::Int(number) => integer(*number),
        HeaderValue::Float(number) if number.is_finite() => AMQPValue::Double(*number),
        // The broker cannot parse one, and ends the connection.
        HeaderValue::Float(number) => return Err(format!("RabbitMQ takes only finite numbers, not {number}")),
        HeaderValue::Bool(flag) => AMQPValue::Boolean(*flag),
        HeaderValue::Json(value) => from_json(value, 1)?,
        other => AMQPValue::LongString(other.to_string().into()),
    })
}

pub(crate) fn from_json_object<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Result<FieldTable, String> {
    from_entries(entries, 1)
}

fn from_entries<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
    depth: usize,
) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(name(key)?, from_json(value, depth)?);
    }
    Ok(table)
}

fn from_json(value: &Value, depth: usize) -> Result<AMQPValue, String> {
    Ok(match value {
        Value::Array(_) | Value::Object(_) if depth >= MAX_FIELD_NESTING => {
            return Err(format!("a value is nested {MAX_FIELD_NESTING} deep or more"));
        }
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => integer(whole),
            (None, Some(fraction)) if number.is_f64() => AMQPValue::Double(fraction),
            // AMQP has no number that holds it exactly.
            _ => AMQPValue::LongString(number.to_string().into()),
        },
        Value::String(text) => AMQPValue::LongString(text.as_str().into()),
        Value::Array(items) => {
            let items = items.iter().map(|item| from_json(item, depth + 1)).collect::<Result<Vec<_>, _>>()?;
            AMQPValue::FieldArray(items.into())
        }
        Value::Object(entries) => AMQPValue::FieldTable(from_entries(entries, depth + 1)?),
    })
}

pub(crate) fn to_header(value: &AMQPValue) -> HeaderValue {
    match value {
        AMQPValue::LongString(text) => {
            String::from_utf8(text.as_bytes().to_vec()).map_or_else(|raw| raw.into_bytes().into(), HeaderValue::Text)
        }
        AMQPValue::ByteArray(bytes) => bytes.as_slice().to_vec().into(),
        AMQPValue::Float(number) => HeaderValue::Float((*number).into()),
        AMQPValue::Double(number) => HeaderValue::Float(*number),
        other => to_json(other).into(),
    }
}

fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => (*flag).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        AMQPValue::Timestamp(seconds) => (*seconds).into(),
        AMQPValue::Float(number) => (*number).into(),
        AMQPValue::Double(number) => (*number).into(),
        AMQPValue::DecimalValue(decimal) => (f64::from(decimal.value) / 10f64.powi(decimal.scale.into())).into(),
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => table.into_iter().map(|(key, value)| (key.as_str(), to_json(value))).collect(),
    }
}
