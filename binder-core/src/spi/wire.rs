//! Names and encodings that more than one binder puts on the wire.

use serde_json::Value;

use crate::HeaderValue;

/// The header that carries the key on a broker that has no place for one.
pub const KEY: &str = "multibinder-key";
/// The header that carries a message's [id](crate::Message::id). The runtime writes and reads it, so a binder need not.
pub const ID: &str = "multibinder-id";
/// The header that carries the priority on a broker that has no place for one, as decimal text.
pub const PRIORITY: &str = "multibinder-priority";
/// The header that marks a tombstone on a broker that has no absent payload. Its value is `true`.
pub const TOMBSTONE: &str = "multibinder-tombstone";
/// Spring's header for the content type on a broker that has no place for one.
pub const CONTENT_TYPE: &str = "contentType";
/// Spring's header that gives the Java types of the other headers, as a JSON object of name to class.
pub const HEADER_TYPES: &str = "spring_json_header_types";

/// On a dead letter: why it failed.
pub const ERROR: &str = "x-exception-message";
/// On a dead letter: how many times its handler ran in the process that gave up on it.
pub const ATTEMPTS: &str = "multibinder-attempts";
/// On a dead letter: the destination that it was consumed from.
pub const ORIGIN: &str = "multibinder-origin";
/// On a dead letter: the group that failed on it.
pub const GROUP: &str = "multibinder-group";
/// On a dead letter: when it was given up on, in RFC 3339 form.
pub const FAILED_AT: &str = "multibinder-failed-at";
/// On a replay that reaches every group: the one that it is for.
pub const REPLAY_FOR: &str = "multibinder-replay-for";
/// Beside [`REPLAY_FOR`]: the one destination where it counts, since other clients copy headers to their outputs.
pub const REPLAY_ON: &str = "multibinder-replay-on";
/// On a message that is retried later: how often it has waited, how many attempts it has had, and the one destination
/// where that counts, with a space between them.
pub const RETRY: &str = "multibinder-retry";
/// On the reply to a request that failed: why. The payload is the same text.
pub const REPLY_ERROR: &str = "multibinder-error";

/// Whether a header records a failure, a retry or a replay, in our words or Spring's. A replay removes these and no others.
///
/// ```
/// # use binder_core::spi::wire::is_bookkeeping;
/// assert!(is_bookkeeping("x-original-topic"));
/// assert!(!is_bookkeeping("x-original-url"));
/// ```
pub fn is_bookkeeping(name: &str) -> bool {
    matches!(
        name,
        ERROR
            | ATTEMPTS
            | ORIGIN
            | GROUP
            | FAILED_AT
            | REPLAY_FOR
            | REPLAY_ON
            | RETRY
            | "x-exception-stacktrace"
            | "x-exception-fqcn"
            | "x-original-exchange"
            | "x-original-routingKey"
            | "x-original-topic"
            | "x-original-partition"
            | "x-original-offset"
            | "x-original-timestamp"
            | "x-original-timestamp-type"
    )
}

/// Java's `String.hashCode()` of these bytes read as UTF-8.
pub fn java_string_hash(text: &[u8]) -> i32 {
    String::from_utf8_lossy(text)
        .encode_utf16()
        .fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// What Spring from 5.1, like some brokers' Java clients, takes modulo the partition count: murmur2 without the sign bit.
pub fn murmur2_partition_hash(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M);
    }
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rfold(0, |tail, &byte| tail << 8 | u32::from(byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}

/// What Spring up to 5.0 takes modulo the partition count, given a key's `hashCode()`.
pub fn spring_partition_hash(hash_code: i32) -> u32 {
    hash_code.checked_abs().map_or(0, i32::unsigned_abs)
}

/// The Java class and the JSON text that Spring gives a header that is neither text nor bytes, on a broker whose headers
/// have no types.
pub fn to_java(value: &HeaderValue) -> Option<(&'static str, String)> {
    let class = match value {
        HeaderValue::Text(_) | HeaderValue::Bytes(_) => return None,
        HeaderValue::Int(number) if i32::try_from(*number).is_ok() => "java.lang.Integer",
        HeaderValue::Int(_) => "java.lang.Long",
        HeaderValue::Float(number) => return Some(("java.lang.Double", Value::from(*number).to_string())),
        HeaderValue::Bool(_) => "java.lang.Boolean",
        HeaderValue::Json(Value::Array(_)) => "java.util.ArrayList",
        HeaderValue::Json(_) => "java.util.LinkedHashMap",
    };
    Some((class, value.to_string()))
}

/// Reads a header that [`HEADER_TYPES`] lists with this class. What is not as listed stays as it came.
pub fn from_java(class: &str, raw: &[u8]) -> HeaderValue {
    // Spring writes a string raw, unless it was held as some other object; then it is quoted.
    let is_json = class != "java.lang.String" || raw.starts_with(b"\"");
    match is_json.then(|| serde_json::from_slice::<Value>(raw)) {
        Some(Ok(value)) => value.into(),
        _ => String::from_utf8(raw.to_vec()).map_or_else(|not_text| not_text.into_bytes().into(), HeaderValue::Text),
    }
}
