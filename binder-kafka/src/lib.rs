//! The Kafka binder of multibinder.
