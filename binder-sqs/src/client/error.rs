//! What AWS's errors mean to the runtime.

use std::error::Error as StdError;

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use binder_core::{Error, ErrorKind};

/// A call that failed, or one entry of a batch.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// No answer came, or the service had a fault of its own.
    Unavailable,
    Throttled,
    /// The credentials are wrong.
    Unauthenticated,
    /// The credentials are right, and lack a permission.
    Denied,
    /// There is no such topic or queue.
    Missing,
    /// There is one already, with other attributes.
    Exists,
    /// The request is at fault.
    Invalid,
}

pub(crate) type Answer<T> = Result<T, Failure>;

impl Failure {
    pub(crate) fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, text: text.into() }
    }

    /// `action` is as IAM names it, so that a refusal says what to grant.
    pub(super) fn of_call<E>(action: &str, subject: &str, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + StdError + 'static,
    {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let otherwise = match status {
            Some(429) => Cause::Throttled,
            Some(401 | 403) => Cause::Denied,
            Some(400 | 413) => Cause::Invalid,
            _ => Cause::Unavailable,
        };
        match error.code() {
            Some(code) => Self::of_code(action, subject, code, error.message(), otherwise),
            None => {
                let status = status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
                Self::new(otherwise, format!("{action} on {subject}: {status}{}", with_causes(error)))
            }
        }
    }

    pub(super) fn of_entry(action: &str, subject: &str, code: &str, message: Option<&str>, is_ours: bool) -> Self {
        Self::of_code(action, subject, code, message, if is_ours { Cause::Invalid } else { Cause::Unavailable })
    }

    fn of_code(action: &str, subject: &str, code: &str, message: Option<&str>, otherwise: Cause) -> Self {
        // The later lines of a signature error quote the request, with its session token.
        let message = message.and_then(|message| message.lines().next()).unwrap_or_default();
        Self::new(cause_of(code).unwrap_or(otherwise), format!("{action} on {subject}: {code}: {message}"))
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Unavailable | Cause::Throttled)
    }

    /// As the outcome of one send.
    pub(crate) fn of_send(self) -> Error {
        match self.cause {
            Cause::Invalid => Error::new(ErrorKind::InvalidMessage, self.text),
            _ => self.into(),
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<Failure> for Error {
    fn from(Failure { cause, text }: Failure) -> Self {
        match cause {
            Cause::Unavailable => Error::new(ErrorKind::Connection, text),
            Cause::Throttled => Error::new(ErrorKind::Backpressure, text),
            Cause::Unauthenticated | Cause::Denied => Error::new(ErrorKind::Authentication, text),
            // It was there when it was provisioned, and the next attempt provisions it again.
            Cause::Missing => Error::new(ErrorKind::Topology, text).with_retryable(true),
            Cause::Exists | Cause::Invalid => Error::new(ErrorKind::Topology, text),
        }
    }
}

fn cause_of(code: &str) -> Option<Cause> {
    // SQS has two spellings of most codes, one for each of its protocols.
    let code = code.rsplit(['.', '#']).next().unwrap_or(code);
    Some(match code.strip_suffix("Exception").unwrap_or(code) {
        "NonExistentQueue" | "QueueDoesNotExist" | "NotFound" => Cause::Missing,
        "QueueAlreadyExists" | "QueueNameExists" => Cause::Exists,
        "OverLimit" | "QueueDeletedRecently" | "RequestLimitExceeded" => Cause::Throttled,
        code if code.contains("Throttl") => Cause::Throttled,
        "AccessDenied" | "AuthorizationError" | "NotAuthorized" | "OptInRequired" => Cause::Denied,
        // A key that is disabled or forbidden is no fault of the message.
        code if code.to_ascii_lowercase().starts_with("kms") => Cause::Denied,
        "InvalidClientTokenId" | "UnrecognizedClient" | "InvalidAccessKeyId" | "InvalidSecurity" | "ExpiredToken" => {
            Cause::Unauthenticated
        }
        code if code.contains("Signature") || code == "MissingAuthenticationToken" => Cause::Unauthenticated,
        "RequestExpired" | "RequestTimeout" | "InternalError" | "InternalFailure" => Cause::Unavailable,
        _ => return None,
    })
}

pub(super) fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
