//! The behaviour suite that every multibinder binder passes.
