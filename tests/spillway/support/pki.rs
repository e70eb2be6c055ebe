//! Throwaway certificate authorities, and the TLS settings of a scripted upstream.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::{
    RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Settings for a server with a certificate for `host`, speaking HTTP/1.1.
    pub fn server(&self, host: &str) -> Tls {
        let (certificate, key) = self.issue(host);
        Tls { certificate, key, protocols: vec![b"http/1.1".to_vec()], client_roots: None }
    }

    /// A client's certificate and key, as PEM.
    pub fn client(&self) -> (String, String) {
        let (certificate, key) = self.issue("worker.test");
        (certificate.pem(), key.serialize_pem())
    }

    fn issue(&self, name: &str) -> (Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }
}

pub struct Tls {
    certificate: Certificate,
    key: KeyPair,
    protocols: Vec<Vec<u8>>,
    client_roots: Option<RootCertStore>,
}

impl Tls {
    /// Offers HTTP/2 by ALPN.
    pub fn h2(mut self) -> Self {
        self.protocols.insert(0, b"h2".to_vec());
        self
    }

    /// Turns away any client without a certificate from `authority`.
    pub fn clients_from(mut self, authority: &Authority) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(authority.0.der().clone()).unwrap();
        self.client_roots = Some(roots);
        self
    }

    pub(super) fn acceptor(self) -> TlsAcceptor {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = match self.client_roots {
            Some(roots) => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .unwrap()
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.certificate.der().clone()], key.into())
            .unwrap();
        config.alpn_protocols = self.protocols;
        Arc::new(config).into()
    }
}
