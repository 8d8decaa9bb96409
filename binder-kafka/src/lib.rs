//! The Kafka binder of multibinder.

#[expect(dead_code)]
mod options;
