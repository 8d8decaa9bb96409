//! The PostgreSQL binder of multibinder.
