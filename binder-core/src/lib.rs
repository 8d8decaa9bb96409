//! The runtime, configuration and binder traits of multibinder.
//!
//! Services depend on the `multibinder` crate, which re-exports what they need from here. Authors of binders depend on
//! this crate and start at [`spi`].

mod config;
mod error;
mod headers;
mod message;
pub mod spi;

pub use bytes::Bytes;
pub use config::{BinderSettings, BindingSettings, Config, ConfigBuilder};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use headers::{HeaderValue, Headers};
pub use message::Message;
