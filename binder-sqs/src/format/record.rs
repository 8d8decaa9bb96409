//! A body with attributes, and how any number of those fit in the ten that AWS allows.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::{Attribute, Value};

/// The most that AWS takes in a message, attributes included.
pub(crate) const MAX_BYTES: usize = 1 << 20;
const MAX_ATTRIBUTES: usize = 10;
/// Holds, as JSON, the attributes that AWS would not take.
pub(super) const OVERFLOW: &str = "multibinder-attributes";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Record {
    pub(crate) body: String,
    pub(crate) attributes: Vec<(String, Attribute)>,
}

#[derive(Deserialize, Serialize)]
struct Spilled {
    #[serde(rename = "type")]
    data_type: String,
    value: String,
}

impl Record {
    /// As AWS counts it.
    pub(crate) fn size(&self) -> usize {
        let size = |(name, it): &(String, Attribute)| name.len() + it.data_type.len() + it.as_bytes().len();
        self.body.len() + self.attributes.iter().map(size).sum::<usize>()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, attribute)| attribute)
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.attributes.retain(|(other, _)| other != name);
    }

    pub(crate) fn push(&mut self, name: impl Into<String>, attribute: Attribute) {
        self.attributes.push((name.into(), attribute));
    }

    /// Makes it one that AWS takes. The earlier attributes are the ones that stay as they are.
    pub(crate) fn pack(self) -> Self {
        let (mut attributes, mut overflow): (Vec<_>, Vec<_>) =
            self.attributes.into_iter().partition(|(name, attribute)| is_valid_name(name) && attribute.is_sendable());
        if attributes.len() > MAX_ATTRIBUTES || !overflow.is_empty() {
            overflow.extend(attributes.drain(attributes.len().min(MAX_ATTRIBUTES - 1)..));
            let spill = |(name, Attribute { data_type, value })| {
                let value = match value {
                    Value::Text(text) => text,
                    Value::Binary(bytes) => BASE64_STANDARD.encode(bytes),
                };
                (name, Spilled { data_type, value })
            };
            let spilled: BTreeMap<String, _> = overflow.into_iter().map(spill).collect();
            // JSON escapes the other characters that XML lacks.
            let json =
                serde_json::json!(spilled).to_string().replace('\u{fffe}', r"\ufffe").replace('\u{ffff}', r"\uffff");
            attributes.push((OVERFLOW.to_owned(), Attribute::text(json)));
        }
        Self { body: self.body, attributes }
    }

    /// Undoes [`pack`](Self::pack). If it cannot, it changes nothing and says why.
    pub(crate) fn unpack(&mut self) -> Result<(), String> {
        let Some(overflow) = self.get(OVERFLOW) else { return Ok(()) };
        let unreadable = || format!("the attribute `{OVERFLOW}` is not as this binder writes it");
        let spilled: BTreeMap<String, Spilled> =
            serde_json::from_slice(overflow.as_bytes()).map_err(|_| unreadable())?;
        let mut restored = Vec::new();
        for (name, Spilled { data_type, value }) in spilled {
            let value = match data_type == "Bytes" || data_type.starts_with("Binary") {
                true => Value::Binary(BASE64_STANDARD.decode(value).map_err(|_| unreadable())?.into()),
                false => Value::Text(value),
            };
            if self.get(&name).is_none() {
                restored.push((name, Attribute { data_type, value }));
            }
        }
        self.remove(OVERFLOW);
        self.attributes.extend(restored);
        Ok(())
    }
}

fn is_valid_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let is_amazons = |(first, _): (&str, _)| first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon");
    name.len() <= 256
        && name.split('.').all(|part| !part.is_empty() && part.bytes().all(is_legal))
        && !name.split_once('.').is_some_and(is_amazons)
}
