//! TLS to PostgreSQL, with libpq's meaning of `sslmode`.

use std::error::Error;
use std::sync::Arc;

use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

#[derive(Clone)]
pub(super) struct TlsSettings {
    pub mode: SslMode,
    checks_issuer: bool,
    checks_name: bool,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Default for TlsSettings {
    fn default() -> Self {
        let (checks_issuer, checks_name, roots, certificate, key) = Default::default();
        Self { mode: SslMode::Prefer, checks_issuer, checks_name, roots, certificate, key }
    }
}

impl TlsSettings {
    /// Takes a parameter of the URL, and returns whether it is about TLS.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, &'static str> {
        match key {
            "sslmode" => {
                (self.mode, self.checks_issuer, self.checks_name) = match value {
                    "disable" => (SslMode::Disable, false, false),
                    "allow" | "prefer" => (SslMode::Prefer, false, false),
                    "require" => (SslMode::Require, false, false),
                    "verify-ca" => (SslMode::Require, true, false),
                    "verify-full" => (SslMode::Require, true, true),
                    _ => {
                        return Err(
                            "sslmode is disable, prefer, require, verify-ca or verify-full",
                        );
                    }
                }
            }
            "sslrootcert" => self.roots = Some(value.to_owned()),
            "sslcert" => self.certificate = Some(value.to_owned()),
            "sslkey" => self.key = Some(value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads the files that the URL names.
    pub fn connector(&self) -> Result<MakeRustlsConnect, Box<dyn Error>> {
        #[allow(deprecated, reason = "the other provider would be a second library beside `ring`")]
        let provider = Arc::new(ring::default_provider());
        let mut roots = RootCertStore::empty();
        let own_roots = self.roots.as_deref().filter(|path| *path != "system");
        let checks_issuer = self.checks_issuer || self.roots.is_some();
        match own_roots {
            Some(path) => certificates(path)?.into_iter().try_for_each(|root| roots.add(root))?,
            None if checks_issuer => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            None => {}
        }
        let verifier = Verifier {
            roots: checks_issuer.then_some(roots),
            // Anyone can get a certificate from one of the system's authorities.
            checks_name: self.checks_name || own_roots.is_none(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|it| format!("{key}: {it}"))?;
                builder.with_client_auth_cert(certificates(certificate)?, key)?
            }
            _ => return Err("sslcert and sslkey go together".into()),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    found.map_err(|error| format!("{path}: {error}"))
}

#[derive(Debug)]
struct Verifier {
    /// Without them any certificate will do, which keeps out eavesdroppers but not impostors.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
