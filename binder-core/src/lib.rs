//! The runtime, configuration and binder traits of multibinder.
