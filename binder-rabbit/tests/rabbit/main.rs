//! What is particular to RabbitMQ, on the real broker. What holds on every broker is in the conformance suite.

mod connections;
mod consuming;
mod dead_letters;
mod publishing;
mod settings;
mod support;
mod topology;
mod tuning;
mod wire;
