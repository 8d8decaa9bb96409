//! Why a command ended early, which decides its exit code.

use std::io;

use multibinder::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) enum Failure {
    /// Bad configuration or usage: running it again cannot help.
    Usage(String),
    /// Something went wrong while it ran.
    Runtime(String),
    /// Whoever reads stdout has closed it, as `head` does. That is their choice, and no error.
    ReaderLeft,
}

impl Failure {
    pub(crate) fn writing(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::Runtime(format!("cannot write to stdout: {error}")),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Config => Self::Usage(error.to_string()),
            _ => Self::Runtime(error.to_string()),
        }
    }
}
