//! What is particular to Kafka, on the real broker. What every binder must do is in `conformance.rs`.

mod bare;
mod dead_letters;
mod deliveries;
mod groups;
mod harness;
mod offsets;
mod outages;
mod security;
mod sending;
mod settings;
mod topics;
mod window;
mod wire;
