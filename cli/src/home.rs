//! The folder in which a local mesh keeps its certificates, keys and data.

use std::path::{Path, PathBuf};

/// The layout of `REINS_HOME`.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Holds the gateway's URL while the mesh runs.
    pub fn address(&self) -> PathBuf {
        self.0.join("address")
    }

    /// Holds the URL of its HTTP routes without TLS, likewise.
    pub fn http_address(&self) -> PathBuf {
        self.0.join("http-address")
    }

    pub fn admin_key(&self) -> PathBuf {
        self.0.join("admin.key")
    }

    /// The key that encrypts stored secrets.
    pub fn secrets_key(&self) -> PathBuf {
        self.0.join("secrets.key")
    }

    pub fn certs(&self) -> PathBuf {
        self.0.join("certs")
    }

    pub fn ca(&self) -> PathBuf {
        self.certs().join("ca.crt")
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// Says where each service serves its metrics, for Prometheus to discover.
    pub fn metrics(&self) -> PathBuf {
        self.0.join("metrics")
    }

    /// Locked for as long as a launcher runs.
    pub fn lock(&self) -> PathBuf {
        self.0.join("up.lock")
    }

    /// The launcher's record of each process that it runs.
    pub fn services(&self) -> PathBuf {
        self.0.join("services.json")
    }
}
