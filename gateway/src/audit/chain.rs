//! The cryptography of the log.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use prost::Message;
use reins_proto::v1::{AuditEntry, AuditStart};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use ring::{digest, hmac};

use crate::random::random_hex;

/// Keeps a signature from meaning anything else.
const SIGNED_PREFIX: &[u8] = b"reins.v1.AuditCheckpoint";
const START_PREFIX: &[u8] = b"reins.v1.AuditStart";
/// The action of the entry with which one key hands a log over to the next.
pub(super) const ROTATE: &str = "audit.rotate";
const MIN_SECRET_BYTES: usize = 32;
const DIGEST_BYTES: usize = 16;

/// The keys that are derived from the audit secret, which the database never holds.
pub(crate) struct Signer {
    signing: Ed25519KeyPair,
    digests: hmac::Key,
}

impl Signer {
    /// Reads the secret, after creating it if there is none.
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            create(path).context("cannot create the audit key; set --audit-key-file")?;
        }
        Self::from_existing_file(path)
    }

    pub fn from_existing_file(path: &Path) -> anyhow::Result<Self> {
        let secret = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let secret = secret.trim_ascii();
        ensure!(
            secret.len() >= MIN_SECRET_BYTES,
            "{} must hold at least {MIN_SECRET_BYTES} random bytes, such as the output of \
             `openssl rand -hex 32`",
            path.display()
        );
        Self::new(secret)
    }

    pub fn new(secret: &[u8]) -> anyhow::Result<Self> {
        let derive =
            |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose);
        let signing = Ed25519KeyPair::from_seed_unchecked(derive(b"signatures").as_ref())
            .map_err(|error| anyhow!("cannot derive the signing key: {error}"))?;
        Ok(Self {
            signing,
            digests: hmac::Key::new(hmac::HMAC_SHA256, derive(b"digests").as_ref()),
        })
    }

    pub fn public_key(&self) -> &[u8] {
        self.signing.public_key().as_ref()
    }

    pub fn sign(&self, hash: &[u8]) -> Vec<u8> {
        self.signing.sign(&[SIGNED_PREFIX, hash].concat()).as_ref().to_vec()
    }

    pub fn sign_start(&self, tenant: &str, start: AuditStart) -> AuditStart {
        AuditStart {
            signature: self.signing.sign(&signed_text(tenant, &start)).as_ref().to_vec(),
            ..start
        }
    }

    /// Shows that two contents of one tenant are equal, and lets nobody without the secret test a
    /// guess at what they were.
    pub fn digest(&self, tenant: &str, content: &[u8]) -> Vec<u8> {
        let mut context = hmac::Context::with_key(&self.digests);
        [tenant.as_bytes(), b"\0", content].iter().for_each(|part| context.update(part));
        context.sign().as_ref()[..DIGEST_BYTES].to_vec()
    }
}

/// A link never replaces a file, so replicas that start together agree on one secret.
fn create(path: &Path) -> anyhow::Result<()> {
    let temporary = path.with_added_extension(std::process::id().to_string());
    reins_mesh::pki::write_private(&temporary, random_hex())?;
    let linked = fs::hard_link(&temporary, path);
    fs::remove_file(temporary)?;
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// The hash of an entry whose own `hash` and `signature` are empty.
pub(super) fn hash(previous: &[u8], entry: &AuditEntry) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(previous);
    context.update(&entry.encode_to_vec());
    context.finish().as_ref().to_vec()
}

pub(super) fn is_signed(public_key: &[u8], hash: &[u8], signature: &[u8]) -> bool {
    let key = UnparsedPublicKey::new(&ED25519, public_key);
    key.verify(&[SIGNED_PREFIX, hash].concat(), signature).is_ok()
}

pub(super) fn is_start_signed(public_key: &[u8], tenant: &str, start: &AuditStart) -> bool {
    let key = UnparsedPublicKey::new(&ED25519, public_key);
    key.verify(&signed_text(tenant, start), &start.signature).is_ok()
}

fn signed_text(tenant: &str, start: &AuditStart) -> Vec<u8> {
    let unsigned = AuditStart { signature: Vec::new(), ..start.clone() };
    [START_PREFIX, tenant.as_bytes(), b"\0", &unsigned.encode_to_vec()].concat()
}

/// Makes `entry` the one after `head`, which it then becomes.
pub(super) fn extend(head: &mut (i64, Vec<u8>), entry: AuditEntry) -> AuditEntry {
    let entry = AuditEntry { sequence: head.0 + 1, ..entry };
    *head = (entry.sequence, hash(&head.1, &entry));
    AuditEntry { hash: head.1.clone(), ..entry }
}
