//! The members of the mesh, and how a certificate names one.

use std::fmt;

use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, clap::ValueEnum)]
pub enum Service {
    Gateway,
    Runtime,
    ToolRegistry,
    ToolExecutor,
    Memory,
    Evaluator,
}

impl Service {
    pub const ALL: [Self; 6] = [
        Self::Gateway,
        Self::Runtime,
        Self::ToolRegistry,
        Self::ToolExecutor,
        Self::Memory,
        Self::Evaluator,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Runtime => "runtime",
            Self::ToolRegistry => "tool-registry",
            Self::ToolExecutor => "tool-executor",
            Self::Memory => "memory",
            Self::Evaluator => "evaluator",
        }
    }

    /// The peers without which it can do no work. It is not ready until it has seen each serving.
    pub fn needs(self) -> &'static [Self] {
        match self {
            Self::Gateway => &[Self::ToolRegistry, Self::Memory, Self::Runtime],
            Self::Runtime => &[Self::ToolRegistry, Self::Memory],
            Self::Evaluator => &[Self::Runtime],
            Self::ToolRegistry | Self::ToolExecutor | Self::Memory => &[],
        }
    }

    /// The DNS name in the service's certificate. It is an identity, and is never resolved.
    pub fn identity(self) -> String {
        format!("{self}.reins.internal")
    }

    pub(crate) fn server_name(self) -> ServerName<'static> {
        self.identity().try_into().expect("identities are valid DNS names")
    }

    /// The service that a certificate names. One that names several, as a wildcard does, is none.
    pub(crate) fn named_by(certificate: &CertificateDer<'_>) -> Option<Self> {
        let certificate = ParsedCertificate::try_from(certificate).ok()?;
        let mut named = (Self::ALL.into_iter())
            .filter(|service| verify_server_name(&certificate, &service.server_name()).is_ok());
        match (named.next(), named.next()) {
            (only, None) => only,
            _ => None,
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
