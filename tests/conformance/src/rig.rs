//! What all checks share: the peers' certificates, the addresses, and the witness.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reins_mesh::tls::Credentials;
use reins_mesh::{Channel, Service};
use tokio::sync::watch;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::witness::Witness;

/// What to test, and with what.
pub struct Target {
    pub service: Service,
    /// Where that service is, and each that [`peers_needed`](crate::peers_needed) names.
    pub addresses: BTreeMap<Service, String>,
    /// Holds a folder of certificates for each service of the mesh.
    pub certs: PathBuf,
    /// Where to serve the HTTP tools that executors will call.
    pub witness: SocketAddr,
}

pub struct Rig {
    pub target: Target,
    pub witness: Witness,
    credentials: BTreeMap<Service, Arc<Credentials>>,
}

impl Rig {
    pub async fn prepare(target: Target) -> Result<Self> {
        let mut credentials = BTreeMap::new();
        for service in Service::ALL {
            let folder = target.certs.join(service.name());
            let read = Credentials::read(&folder).with_context(|| {
                format!("the certificates in {} are unusable", folder.display())
            })?;
            credentials.insert(service, Arc::new(read));
        }
        let witness = Witness::start(target.witness).await?;
        let rig = Self { target, witness, credentials };

        // One clear error, in place of the same failure in every check.
        for (&service, address) in &rig.target.addresses {
            match rig.health(service).await {
                Err(status) if reins_mesh::never_sent(&status) => bail!(
                    "{}; it must listen there, with a certificate for {} from the CA in {}",
                    status.message(),
                    service.identity(),
                    rig.target.certs.display()
                ),
                Err(status) if status.code() == Code::DeadlineExceeded => {
                    bail!("the {service} at {address} does not answer");
                }
                _ => {}
            }
        }
        Ok(rig)
    }

    /// A new connection to `server`, with the certificate of `speaker`.
    pub fn channel(&self, speaker: Service, server: Service) -> Channel {
        let (_, credentials) = watch::channel(self.credentials[&speaker].clone());
        Channel::new(server, &self.target.addresses[&server], credentials)
    }

    pub async fn health(&self, server: Service) -> Result<ServingStatus, Status> {
        let mut request = Request::new(HealthCheckRequest::default());
        request.set_timeout(Duration::from_secs(15));
        let mut client = HealthClient::new(self.channel(Service::Gateway, server));
        Ok(client.check(request).await?.get_ref().status())
    }
}
