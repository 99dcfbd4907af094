//! A private certificate authority for one mesh.
//!
//! Its folder holds `ca.crt` and `ca.key`, and for each service a folder with `tls.crt`, `tls.key`
//! and a copy of `ca.crt`: the layout of a Kubernetes TLS secret.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::{Service, tls};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_LIFETIME: Duration = DAY.saturating_mul(3650);
/// How long a service's certificate is valid.
pub const LIFETIME: Duration = DAY.saturating_mul(90);
/// How long before its end a certificate is renewed.
pub const RENEW_BEFORE: Duration = DAY.saturating_mul(30);

pub struct Authority {
    folder: PathBuf,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Opens the authority in `folder`, and creates it if there is none.
    pub fn open_or_create(folder: &Path) -> Result<Self> {
        if !folder.join("ca.crt").exists() {
            let key = KeyPair::generate()?;
            let mut params = params("Reins mesh CA", Vec::new(), CA_LIFETIME)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            write_private(&folder.join("ca.key"), key.serialize_pem())?;
            write_private(&folder.join("ca.crt"), params.self_signed(&key)?.pem())?;
        }
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let certificate = read("ca.crt")?;
        let issuer = Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&read("ca.key")?)?)?;
        Ok(Self { folder: folder.to_owned(), certificate, issuer })
    }

    /// The folder that a service takes as `--tls-dir`.
    pub fn folder_of(&self, service: Service) -> PathBuf {
        self.folder.join(service.name())
    }

    /// Gives a service a new key and certificate. The gateway's is also valid for loopback and for
    /// `hosts`, the names and addresses under which clients reach it.
    pub fn issue(&self, service: Service, hosts: &[String], lifetime: Duration) -> Result<()> {
        let mut params = params(service.name(), names(service, hosts), lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let (key, folder) = (KeyPair::generate()?, self.folder_of(service));
        write_private(&folder.join("ca.crt"), &self.certificate)?;
        write_private(&folder.join("tls.key"), key.serialize_pem())?;
        write_private(&folder.join("tls.crt"), params.signed_by(&key, &self.issuer)?.pem())
    }

    /// Issues each certificate that is missing, damaged, near its end or not valid for `hosts`,
    /// and returns whose they are.
    pub fn renew_due(&self, hosts: &[String]) -> Result<Vec<Service>> {
        let is_good = |service| {
            tls::Credentials::read(&self.folder_of(service)).is_ok_and(|current| {
                current.expiry > SystemTime::now() + RENEW_BEFORE
                    && names(service, hosts).iter().all(|name| current.is_valid_for(name))
            })
        };
        let due: Vec<_> = Service::ALL.into_iter().filter(|service| !is_good(*service)).collect();
        due.iter().try_for_each(|service| self.issue(*service, hosts, LIFETIME))?;
        Ok(due)
    }
}

fn names(service: Service, hosts: &[String]) -> Vec<String> {
    let mut names = vec![service.identity()];
    if service == Service::Gateway {
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend_from_slice(hosts);
    }
    names
}

fn params(subject: &str, names: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed()?;
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    // Backdated for peers whose clock is behind.
    params.not_before = now - Duration::from_secs(3600);
    params.not_after = now + lifetime;
    Ok(params)
}

/// Replaces a file in one step, durably, and so that only its owner can read it or its new folders.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let temporary = path.with_added_extension("new");
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&temporary)?;
        file.write_all(contents.as_ref())?;
        file.sync_data()?;
        fs::rename(temporary, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
