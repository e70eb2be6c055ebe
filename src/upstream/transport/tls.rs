//! TLS settings for an upstream.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::config::Tls;

/// Read once, however many upstreams there are.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The error starts with the key at fault.
pub fn connector(tls: &Tls) -> Result<TlsConnector, String> {
    let roots = match &tls.ca_file {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates("ca_file", path)? {
                roots.add(certificate).map_err(|error| at("ca_file", path, error))?;
            }
            Arc::new(roots)
        }
        None if SYSTEM_ROOTS.is_empty() => {
            return Err(
                "tls: this system has no CA certificates; install them or set ca_file".into()
            );
        }
        None => SYSTEM_ROOTS.clone(),
    };
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("tls: {error}"))?
            .with_root_certificates(roots);
    let mut config = match (&tls.cert_file, &tls.key_file) {
        (Some(cert_file), Some(key_file)) => {
            let key = PrivateKeyDer::from_pem_file(key_file)
                .map_err(|error| at("key_file", key_file, error))?;
            let config = builder.with_client_auth_cert(certificates("cert_file", cert_file)?, key);
            config.map_err(|error| at("key_file", key_file, error))?
        }
        _ => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(at(key, path, "holds no PEM certificate")),
        found => found.map_err(|error| at(key, path, error)),
    }
}

fn at(key: &str, path: &Path, error: impl std::fmt::Display) -> String {
    format!("tls.{key}: {}: {error}", path.display())
}
