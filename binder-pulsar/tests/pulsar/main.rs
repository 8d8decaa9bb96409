//! What is particular to Pulsar, on a real broker.

mod batches;
mod connections;
mod dead_letters;
mod lookups;
mod partitioned;
mod permits;
mod plans;
mod provisioning;
mod raw;
mod sending;
mod subscriptions;
mod support;
