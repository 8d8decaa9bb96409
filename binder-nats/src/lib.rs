//! The NATS JetStream binder of multibinder.
