//! The keys under `tls`, as rustls takes them.

use std::sync::Arc;

use async_nats::rustls::crypto::{CryptoProvider, ring};
use async_nats::rustls::pki_types::PrivateKeyDer;
use async_nats::rustls::{ClientConfig, RootCertStore};
use binder_core::spi::Tls;
use binder_core::{Error, ErrorKind, Result};

pub(super) fn config(tls: &Tls) -> Result<ClientConfig> {
    let unusable = || Error::new(ErrorKind::Config, "the settings under `tls` are unusable");
    let mut roots = RootCertStore::empty();
    match tls.read_ca()? {
        Some(authorities) => roots.add_parsable_certificates(authorities.into_iter().map(Into::into)),
        None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| unusable().with_source(cause))?.with_root_certificates(roots);
    let Some(identity) = tls.read_identity()? else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::try_from(identity.key_der).map_err(|cause| unusable().with_source(cause))?;
    let chain = identity.chain.into_iter().map(Into::into).collect();
    builder.with_client_auth_cert(chain, key).map_err(|cause| unusable().with_source(cause))
}

/// rustls would panic over choosing one itself, if the host built it with several.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring is not post-quantum, and a host that needs that installs its own provider")]
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}
