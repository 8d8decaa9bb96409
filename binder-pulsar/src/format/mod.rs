//! How messages are stored in Pulsar's entries, as the Java client and Spring store them.

pub(crate) mod compression;
mod entry;
pub(crate) mod key;
pub(crate) mod origin;
pub(crate) mod properties;

pub(crate) use entry::{Entry, EntryId, MAX_BATCH, Member};
