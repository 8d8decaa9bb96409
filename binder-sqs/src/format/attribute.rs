//! A header's value as a message attribute.

use binder_core::HeaderValue;
use bytes::Bytes;

use super::is_sendable;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Attribute {
    /// One of SQS's three, perhaps with another client's label after a dot, or one of ours, which SQS would refuse.
    pub(crate) data_type: String,
    pub(crate) value: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Text(String),
    Binary(Bytes),
}

impl Attribute {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::typed("String", text.into())
    }

    pub(crate) fn number(number: impl ToString) -> Self {
        Self::typed("Number", number.to_string())
    }

    /// Not as a Binary, which cannot be empty, and which some emulators of SNS garble.
    pub(super) fn bytes(bytes: Bytes) -> Self {
        Self { data_type: "Bytes".to_owned(), value: Value::Binary(bytes) }
    }

    fn typed(data_type: &str, text: String) -> Self {
        Self { data_type: data_type.to_owned(), value: Value::Text(text) }
    }

    pub(super) fn of_header(value: &HeaderValue) -> Self {
        match value {
            HeaderValue::Text(text) => Self::text(text),
            HeaderValue::Bytes(bytes) => Self::bytes(bytes.clone()),
            HeaderValue::Int(number) => Self::number(number),
            // As a Number, 2.0 would come back as 2.
            HeaderValue::Float(number) => Self::typed("Float", format!("{number:?}")),
            HeaderValue::Bool(truth) => Self::typed("Boolean", truth.to_string()),
            HeaderValue::Json(json) => Self::typed("Json", json.to_string()),
            other => Self::text(other.to_string()),
        }
    }

    /// What is not as its type says stays text.
    pub(super) fn to_header(&self) -> HeaderValue {
        let text = match &self.value {
            Value::Text(text) => text,
            Value::Binary(bytes) => return HeaderValue::Bytes(bytes.clone()),
        };
        let typed = match self.base_type() {
            "Number" if !text.contains(['.', 'e', 'E']) => text.parse().ok().map(HeaderValue::Int),
            "Number" | "Float" => text.parse().ok().map(HeaderValue::Float),
            "Boolean" => text.parse().ok().map(HeaderValue::Bool),
            "Json" => serde_json::from_str(text).ok().map(HeaderValue::Json),
            _ => None,
        };
        typed.unwrap_or_else(|| HeaderValue::Text(text.clone()))
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        match &self.value {
            Value::Text(text) => text.as_bytes(),
            Value::Binary(bytes) => bytes,
        }
    }

    pub(super) fn base_type(&self) -> &str {
        self.data_type.split('.').next().unwrap_or_default()
    }

    /// Whether AWS takes it as an attribute.
    pub(super) fn is_sendable(&self) -> bool {
        let is_valid = match (self.base_type(), &self.value) {
            ("String", Value::Text(text)) => is_sendable(text),
            ("Number", Value::Text(text)) => text.len() <= 38 && text.parse().is_ok_and(f64::is_finite),
            ("Binary", Value::Binary(bytes)) => !bytes.is_empty(),
            _ => false,
        };
        is_valid && self.data_type.len() <= 256 && is_sendable(&self.data_type)
    }
}
