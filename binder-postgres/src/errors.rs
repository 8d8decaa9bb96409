//! From sqlx's errors to ours.

use std::io;

use binder_core::{Error, ErrorKind};

/// Classifies an error, by its SQLSTATE if the server gave one.
pub(crate) fn classify(error: sqlx::Error) -> Error {
    let sqlx::Error::Database(refusal) = &error else { return of_client(error) };
    let code = refusal.code().unwrap_or_default();
    let (kind, context) = match (code.get(..2).unwrap_or_default(), &*code) {
        ("28", _) => (ErrorKind::Authentication, "PostgreSQL refused the login"),
        (_, "42501") => (ErrorKind::Authentication, "the PostgreSQL role lacks a permission"),
        (_, "3D000") => (ErrorKind::Config, "PostgreSQL refused the connection"),
        (_, "3F000" | "42P01" | "42883") => (ErrorKind::Topology, "the binder's schema is missing or incomplete"),
        (_, "26000" | "42P05") => (
            ErrorKind::Config,
            "prepared statements do not work here; behind a pooler, add `statement-cache-capacity=0` to the URL",
        ),
        // A standby takes writes once it is promoted, or the address moves on.
        (_, "25006") => (ErrorKind::Connection, "PostgreSQL is read-only"),
        ("08" | "57" | "58", _) | (_, "53300" | "25P03") => (ErrorKind::Connection, "PostgreSQL is not available"),
        ("53", _) => (ErrorKind::Backpressure, "PostgreSQL is out of room"),
        ("22" | "54", _) => (ErrorKind::InvalidMessage, "PostgreSQL cannot store this"),
        _ => (ErrorKind::Other, "PostgreSQL refused a statement"),
    };
    let error = Error::new(kind, format!("{context}: {} (SQLSTATE {code})", refusal.message()));
    let is_contention = code.starts_with("40") || code == "55P03";
    if is_contention { error.with_retryable(true) } else { error }
}

/// Whether [`classify`] made this of a write to a server that takes none.
pub(crate) fn is_read_only(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection && error.to_string().ends_with("(SQLSTATE 25006)")
}

fn of_client(error: sqlx::Error) -> Error {
    let (kind, context) = match &error {
        // This is how rustls reports a certificate that either side refuses.
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            (ErrorKind::Authentication, "TLS with PostgreSQL failed")
        }
        sqlx::Error::Tls(_) => (ErrorKind::Authentication, "TLS with PostgreSQL failed"),
        sqlx::Error::Configuration(_) => (ErrorKind::Config, "cannot connect to PostgreSQL as configured"),
        sqlx::Error::PoolClosed => (ErrorKind::Connection, "the pool of connections to PostgreSQL was closed"),
        sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut => {
            (ErrorKind::Connection, "the connection to PostgreSQL failed")
        }
        _ => (ErrorKind::Other, "a statement on PostgreSQL failed"),
    };
    Error::new(kind, context).with_source(error)
}

pub(crate) fn timed_out() -> Error {
    Error::new(ErrorKind::Connection, "PostgreSQL did not answer in time")
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Connection, "the connection to PostgreSQL was closed")
}
