//! The server's certificate.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use fulmar_database::{ClusterTls, Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::TlsFiles;

pub(crate) struct Tls(ServerConfig);

impl Tls {
    /// Fails unless both files are sound, and the key is the certificate's.
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let chain = read_certificates(&files.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&files.key)
            .map_err(|cause| unreadable("private key", &files.key, cause))?;
        #[allow(deprecated, reason = "the other provider would be a second library beside `ring`")]
        let provider = Arc::new(ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(Self).map_err(|cause| {
            Error::invalid(format!(
                "cannot serve TLS with {} and {}: {cause}; give a certificate and its own key",
                files.certificate.display(),
                files.key.display()
            ))
        })
    }

    /// Accepts clients that ask for one of these application protocols, or for none.
    pub fn acceptor(&self, protocols: &[&[u8]]) -> TlsAcceptor {
        let mut config = self.0.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Arc::new(config).into()
    }
}

impl TlsFiles {
    /// Uses these between nodes too. Their certificates are signed by `authority`, a PEM file, or
    /// else by one that the system trusts.
    pub fn for_cluster(&self, authority: Option<&Path>) -> Result<ClusterTls> {
        let read = |path: &Path| {
            read_certificates(path)?;
            std::fs::read(path).map_err(|cause| unreadable("certificate", path, cause))
        };
        let authorities = authority.map(read).transpose()?;
        Ok(ClusterTls { server: Arc::new(Tls::load(self)?.0), authorities })
    }
}

/// The certificates in a PEM file, of which there is at least one.
pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(chain) if chain.is_empty() => Err(unreadable("certificate", path, "it holds none")),
        chain => chain.map_err(|cause| unreadable("certificate", path, cause)),
    }
}

fn unreadable(what: &str, path: &Path, cause: impl Display) -> Error {
    let path = path.display();
    Error::invalid(format!(
        "cannot read a {what} from {path}: {cause}; give an unencrypted PEM file"
    ))
}
