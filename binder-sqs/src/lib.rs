//! The Amazon SQS binder of multibinder.
