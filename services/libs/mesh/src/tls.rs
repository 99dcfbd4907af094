//! TLS settings that follow their files, so that certificates and CAs rotate without a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::watch;

use crate::Service;
use crate::monitoring::note_expiry;

const POLL: Duration = Duration::from_secs(1);

/// The workspace's one cryptography provider.
#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Makes [`provider`] the process's default, which HTTP clients need before they are built.
pub fn install_provider() {
    // Fails only when it has been done before.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

/// One service's certificate, key and trusted CAs, checked to belong together.
pub struct Credentials {
    pub service: Service,
    pub expiry: SystemTime,
    /// Presents the certificate, and trusts only the mesh's CAs.
    pub client: Arc<ClientConfig>,
    /// Demands a certificate from those CAs.
    pub(crate) internal: Arc<ServerConfig>,
    /// Demands none: it is for the gateway's public listener.
    pub(crate) public: Arc<ServerConfig>,
    leaf: CertificateDer<'static>,
}

impl Credentials {
    /// Reads `tls.crt`, `tls.key` and `ca.crt`. The last may hold several CAs during a rotation.
    pub fn read(folder: &Path) -> Result<Self> {
        let (chain, key) = read_pair(folder)?;
        let mut roots = RootCertStore::empty();
        let authorities = read_certificates(&folder.join("ca.crt"))?;
        for authority in &authorities {
            roots.add(authority.clone())?;
        }
        let roots = Arc::new(roots);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let leaf = chain[0].clone();
        verifier
            .verify_client_cert(&leaf, &chain[1..], UnixTime::now())
            .context("tls.crt is not valid under ca.crt")?;
        let service = Service::named_by(&leaf)
            .context("tls.crt must have exactly one DNS name of the form SERVICE.reins.internal")?;

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain.clone(), key.clone_key())
            .context("tls.key is not the key of tls.crt")?;
        client.alpn_protocols = vec![b"h2".to_vec()];
        let mut internal = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())?;
        internal.alpn_protocols = vec![b"h2".to_vec()];

        note_expiry("mesh", &chain[..1]);
        note_expiry("ca", &authorities);
        let (_, parsed) = x509_parser::parse_x509_certificate(&leaf)?;
        let expiry = Duration::from_secs(parsed.validity().not_after.timestamp().try_into()?);
        Ok(Self {
            service,
            expiry: UNIX_EPOCH + expiry,
            client: Arc::new(client),
            internal: Arc::new(internal),
            public: public_config(chain, key)?,
            leaf,
        })
    }

    pub(crate) fn is_valid_for(&self, host: &str) -> bool {
        let leaf = ParsedCertificate::try_from(&self.leaf).ok();
        (leaf.zip(ServerName::try_from(host).ok()))
            .is_some_and(|(leaf, host)| verify_server_name(&leaf, &host).is_ok())
    }
}

/// Reads `tls.crt` and `tls.key` for a public listener, from whichever CA they are.
pub(crate) fn read_public(folder: &Path) -> Result<Arc<ServerConfig>> {
    let (chain, key) = read_pair(folder)?;
    public_config(chain.clone(), key).inspect(|_| note_expiry("public", &chain[..1]))
}

fn public_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("tls.key is not the key of tls.crt")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn read_pair(folder: &Path) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = read_certificates(&folder.join("tls.crt"))?;
    let key =
        PrivateKeyDer::from_pem_file(folder.join("tls.key")).context("cannot read tls.key")?;
    Ok((chain, key))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

/// Reads a folder now, and again whenever its files change. A set that `read` refuses, such as a
/// half-written pair, leaves the last good one in force.
pub(crate) fn follow<T: Send + Sync + 'static>(
    folder: PathBuf,
    read: impl Fn(&Path) -> Result<T> + Send + 'static,
) -> Result<watch::Receiver<T>> {
    let contents = |folder: &Path| {
        ["tls.crt", "tls.key", "ca.crt"].map(|name| std::fs::read(folder.join(name)).ok())
    };
    let mut in_force = contents(&folder);
    let first = read(&folder)
        .with_context(|| format!("the certificates in {} are unusable", folder.display()))?;
    let (sender, receiver) = watch::channel(first);
    tokio::spawn(async move {
        let mut refused = None;
        while !sender.is_closed() {
            tokio::time::sleep(POLL).await;
            let on_disk = contents(&folder);
            if on_disk == in_force {
                continue;
            }
            // A refused set is tried again, since a certificate can be just short of valid.
            match read(&folder) {
                Ok(fresh) => {
                    tracing::info!(folder = %folder.display(), "reloaded certificates");
                    sender.send_replace(fresh);
                    in_force = on_disk;
                }
                Err(_) if refused.as_ref() == Some(&on_disk) => {}
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "kept the previous certificates");
                    refused = Some(on_disk);
                }
            }
        }
    });
    Ok(receiver)
}
