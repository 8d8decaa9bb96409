//! Receiving.

mod binding;
mod dead_letters;
mod partitions;
mod permits;
mod unsettled;

pub(crate) use binding::PulsarBinding;
pub(crate) use dead_letters::DeadLetterReader;
