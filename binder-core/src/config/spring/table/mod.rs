//! What becomes of each of Spring's keys. The loader follows these tables, and `docs/spring-keys.md` is made of them.

pub(super) mod kafka;
#[cfg(test)]
mod page;
pub(super) mod pulsar;
pub(super) mod rabbit;
pub(super) mod stream;

use super::convert::Convert;

/// Every table, in the manual's order.
pub(super) const ALL: [&Table; 20] = [
    &stream::APPLICATION,
    &stream::STREAM,
    &stream::BINDER,
    &stream::BINDING,
    &rabbit::CONNECTION,
    &rabbit::BINDER,
    &rabbit::EXCHANGE,
    &rabbit::QUEUE,
    &rabbit::CONSUMER,
    &rabbit::PRODUCER,
    &kafka::CONNECTION,
    &kafka::BINDER,
    &kafka::CONSUMER,
    &kafka::PRODUCER,
    &kafka::CLIENT,
    &kafka::CONSUMER_CLIENT,
    &kafka::PRODUCER_CLIENT,
    &pulsar::CONNECTION,
    &pulsar::CONSUMER,
    &pulsar::PRODUCER,
];

pub(super) struct Table {
    #[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))]
    pub(super) title: &'static str,
    /// What the native keys are relative to, and anything else that the manual says above the rows.
    #[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))]
    pub(super) intro: &'static str,
    /// Where the keys stand in a file. `NAME` is any name.
    pub(super) prefixes: &'static [&'static str],
    /// Whether other keys there are the application's business, and so are not warned about.
    pub(super) is_shared: bool,
    /// Where two give the same native key, the later one holds.
    pub(super) rows: &'static [Row],
}

pub(super) struct Row {
    /// Parted by spaces. One that ends in `.*` stands for all that is under it.
    keys: &'static str,
    pub(super) rule: Rule,
}

impl Row {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.split_whitespace()
    }
}

pub(super) enum Rule {
    /// It becomes this native key, or else the one of the same name.
    Becomes(Option<&'static str>, Convert),
    /// Code reads it together with other keys, to this effect.
    Combined(#[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))] &'static str),
    /// Nothing is missed without it, for this reason.
    Needless(#[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))] &'static str),
    /// It cannot be honoured, unless its value is one of these, parted by spaces.
    Unsupported { unless: &'static str, reason: &'static str, is_error: bool },
}

const fn same(keys: &'static str) -> Row {
    same_as(keys, Convert::Verbatim)
}

const fn same_as(keys: &'static str, convert: Convert) -> Row {
    Row { keys, rule: Rule::Becomes(None, convert) }
}

const fn to(keys: &'static str, native: &'static str) -> Row {
    to_as(keys, native, Convert::Verbatim)
}

const fn to_as(keys: &'static str, native: &'static str, convert: Convert) -> Row {
    Row { keys, rule: Rule::Becomes(Some(native), convert) }
}

const fn combined(keys: &'static str, effect: &'static str) -> Row {
    Row { keys, rule: Rule::Combined(effect) }
}

const fn needless(keys: &'static str, reason: &'static str) -> Row {
    Row { keys, rule: Rule::Needless(reason) }
}

const fn warn(keys: &'static str, unless: &'static str, reason: &'static str) -> Row {
    Row { keys, rule: Rule::Unsupported { unless, reason, is_error: false } }
}

/// For a key without which messages would be lost, or go elsewhere.
const fn refuse(keys: &'static str, unless: &'static str, reason: &'static str) -> Row {
    Row { keys, rule: Rule::Unsupported { unless, reason, is_error: true } }
}

const BEAN: &str = "it names Java code; do the same in the handler or in middleware";
const NO_TRANSACTIONS: &str = "there are no transactions; sends are confirmed, and delivery is at least once";
const ALL_HEADERS: &str = "every header is passed on; filter them in middleware";
const RECONNECTS: &str = "the runtime reconnects and provisions again, with its own backoff";
