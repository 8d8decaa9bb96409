//! The Pulsar binder of multibinder.
