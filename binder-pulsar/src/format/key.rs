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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_that_the_java_client_gave() {
        let cases: [(&[u8], u32, u32); 5] = [
            (b"", 0, 0),
            (b"order-42", 1234255197, 1259446670),
            (b"customer-123456", 305462066, 2076045775),
            ("é😀".as_bytes(), 1996812, 1537633032),
            (&[255, 0], 1516612, 569780688),
        ];
        for (key, java_string, murmur) in cases {
            assert_eq!(hasher(HashingScheme::JavaStringHash)(key), java_string);
            assert_eq!(hasher(HashingScheme::Murmur3)(key), murmur);
        }
    }
}
