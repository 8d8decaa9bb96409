//! How a message is written on SQS and SNS. All of it is stored there, so it never changes.

mod attribute;
mod message;
mod record;

pub(crate) use attribute::{Attribute, Value};
pub(crate) use message::{DUE, decode, encode, is_keyed_group, lone_group, lone_group_of};
pub(crate) use record::{MAX_BYTES, Record};

/// Whether AWS takes this in a body or an attribute: XML's characters, and at least one.
fn is_sendable(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| matches!(it, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}
