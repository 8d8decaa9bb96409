//! Keys, which Pulsar holds as text. One that is not text goes in Base64, as Java's `keyBytes` puts it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use binder_core::spi::wire::java_string_hash;
use bytes::Bytes;

use crate::options::HashingScheme;

/// The values of `partition_key` and `partition_key_b64_encoded`.
pub(crate) fn encode(key: Option<&Bytes>) -> (Option<String>, Option<bool>) {
    match key.map(|key| as_text(key)) {
        None => (None, None),
        Some(Cow::Borrowed(text)) => (Some(text.to_owned()), None),
        Some(Cow::Owned(encoded)) => (Some(encoded), Some(true)),
    }
}

pub(super) fn decode(text: Option<String>, is_base64: Option<bool>) -> Option<Bytes> {
    let text = text?;
    let decoded = is_base64.unwrap_or_default().then(|| BASE64_STANDARD.decode(&text).ok()).flatten();
    Some(decoded.unwrap_or_else(|| text.into_bytes()).into())
}

/// What the Java client takes modulo the partition count. It hashes the text, also where that is Base64.
pub(crate) fn hasher(scheme: HashingScheme) -> fn(&[u8]) -> u32 {
    const NO_SIGN: u32 = u32::MAX >> 1;
    match scheme {
        HashingScheme::JavaStringHash => |key| java_string_hash(as_text(key).as_bytes()).cast_unsigned() & NO_SIGN,
        // It fails only where reading does, and reading a slice cannot.
        HashingScheme::Murmur3 => |key| murmur3::murmur3_32(&mut as_text(key).as_bytes(), 0).unwrap_or(0) & NO_SIGN,
    }
}

fn as_text(key: &[u8]) -> Cow<'_, str> {
    str::from_utf8(key).map_or_else(|_| BASE64_STANDARD.encode(key).into(), Cow::Borrowed)
}
