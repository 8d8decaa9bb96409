//! Makes one connection: TCP, TLS and logging in.

use std::path::Path;

use async_rs::Runtime;
use async_rs::traits::Reactor;
use binder_core::spi::Tls;
use binder_core::{BoxError, Error, ErrorKind, Result};
use lapin::tcp::{RustlsConnector, RustlsConnectorConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use parking_lot::Mutex;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use super::Settings;
use super::socket::{self, Socket};
use crate::errors::{io_kind, translate};

/// Tries each address once, starting at `first`, and says which one answered. The connection belongs to the runtime that
/// this runs on.
pub(super) async fn any(settings: &Settings, first: usize, role: &str) -> Result<(Connection, usize)> {
    let mut failures = Vec::new();
    for (index, address) in settings.addresses.iter().enumerate().cycle().skip(first).take(settings.addresses.len()) {
        let limit = settings.connect_timeout(address);
        match tokio::time::timeout(limit, one(settings, address, role)).await {
            Ok(Ok(connection)) => return Ok((connection, index)),
            Ok(Err(error)) => failures.push(error),
            Err(_) => {
                let problem = format!("{}: no answer in {limit:?}", cannot_connect(address));
                failures.push(Error::new(ErrorKind::Connection, problem));
            }
        }
    }
    // A refusal will be the same tomorrow, whichever other addresses are down today.
    let kind = failures.iter().find(|error| !error.is_retryable()).map_or(ErrorKind::Connection, Error::kind);
    Err(Error::new(kind, failures.iter().map(Error::to_string).collect::<Vec<_>>().join("; ")))
}

fn cannot_connect(address: &AMQPUri) -> String {
    format!("cannot connect to RabbitMQ at {}:{}", address.authority.host, address.authority.port)
}

async fn one(settings: &Settings, address: &AMQPUri, role: &str) -> Result<Connection> {
    let failed = |error| Error::new(io_kind(&error), cannot_connect(address)).with_source(error);
    let tls = (address.scheme == AMQPScheme::AMQPS).then(|| tls_connector(&settings.tls)).transpose()?;
    let runtime = Runtime::tokio_current();
    let host = &address.authority.host;
    let tcp = runtime.tcp_connect(runtime.to_socket_addrs((host.clone(), address.authority.port))).await;
    let mut stream = AsyncTcpStream::Plain(tcp.map_err(failed)?);
    if let Some(tls) = tls {
        stream = stream.into_rustls(&tls, host).await.map_err(failed)?;
    }
    // lapin's own dialling would trust the system's authorities beside `tls.ca`.
    let stream = Mutex::new(Some(AsyncTcpStream::Plain(Socket::new(stream))));
    let hand_over = async move |_, _| stream.lock().take().ok_or_else(|| std::io::Error::other("closed").into());
    let name = format!("{} ({role})", settings.connection_name);
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let connection = Connection::connector(address.clone(), socket::runtime(), hand_over, properties).await;
    connection.map_err(|error| translate(cannot_connect(address), error))
}

/// The files are read for each connection, so that a renewed certificate needs no restart.
fn tls_connector(tls: &Tls) -> Result<RustlsConnector> {
    let unusable = |what: &str, cause: std::io::Error| Error::new(ErrorKind::Config, what).with_source(cause);
    let trust = match &tls.ca {
        Some(path) => RustlsConnectorConfig::default().with_parsable_certificates(certificates("tls.ca", path)?),
        None => RustlsConnectorConfig::new_with_native_certs()
            .map_err(|cause| unusable("cannot load the system's certificate authorities; set `tls.ca`", cause))?,
    };
    let connector = match tls.cert.as_ref().zip(tls.key.as_ref()) {
        Some((cert, key)) => {
            // The parser's errors can quote a line of the key.
            let private_key = PrivateKeyDer::from_pem_slice(&read("tls.key", key)?)
                .map_err(|_| unreadable("tls.key", key, "it holds no unencrypted private key in PEM form"))?;
            trust.connector_with_single_cert(certificates("tls.cert", cert)?, private_key)
        }
        None => trust.connector_with_no_client_auth(),
    };
    connector.map_err(|cause| unusable("cannot use the files under `tls`", cause))
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(key, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unreadable(key, path, "it holds no certificate in PEM form")),
    }
}

fn read(key: &str, path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| unreadable(key, path, cause))
}

fn unreadable(key: &str, path: &Path, cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Config, format!("cannot read `{key}` from {}", path.display())).with_source(cause)
}
