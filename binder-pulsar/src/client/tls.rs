//! Reads the files under `tls`.

use std::path::Path;
use std::sync::Arc;

use binder_core::spi::Tls;
use binder_core::{BoxError, Error, ErrorKind, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

/// For brokers.
pub(super) fn connector(tls: &Tls) -> Result<TlsConnector> {
    let unusable = |source| Error::new(ErrorKind::Config, "the settings under `tls` are unusable").with_source(source);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(tls)?);
    // rustls would panic over choosing a provider itself, if the host built it with several.
    #[allow(deprecated, reason = "ring is not post-quantum, and a host that needs that installs its own provider")]
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_root_certificates(roots);
    let config = match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => {
            let key = read("tls.key", key, |pem| PrivateKeyDer::from_pem_slice(pem).map_err(|_| NO_KEY.into()))?;
            builder.with_client_auth_cert(certificates("tls.cert", cert)?, key).map_err(unusable)?
        }
        _ => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// For the admin API.
pub(super) fn http_config(tls: &Tls) -> Result<TlsConfig> {
    let convert = |all: Vec<CertificateDer<'_>>| -> Vec<_> {
        all.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect()
    };
    let identity = match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => {
            let key = read("tls.key", key, |pem| PrivateKey::from_pem(pem).map_err(|_| NO_KEY.into()))?;
            Some(ClientCert::new_with_certs(&convert(certificates("tls.cert", cert)?), key))
        }
        _ => None,
    };
    let roots = RootCerts::new_with_certs(&convert(authorities(tls)?));
    Ok(TlsConfig::builder().root_certs(roots).client_cert(identity).build())
}

/// In place of the parser's error, which may quote a line of the key.
const NO_KEY: &str = "it holds no unencrypted private key in PEM form";

fn authorities(tls: &Tls) -> Result<Vec<CertificateDer<'static>>> {
    match &tls.ca {
        Some(path) => certificates("tls.ca", path),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    read(key, path, |pem| match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("it holds no certificate in PEM form".into()),
    })
}

fn read<T>(key: &str, path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, BoxError>) -> Result<T> {
    std::fs::read(path)
        .map_err(BoxError::from)
        .and_then(|pem| parse(&pem))
        .map_err(|source| Error::new(ErrorKind::Config, format!("cannot use `{key}` {path:?}")).with_source(source))
}
