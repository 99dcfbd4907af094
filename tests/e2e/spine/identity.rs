//! Mutual TLS between the services, as an outside client meets it.

use std::fs;
use std::path::Path;

use reins_mesh::Service::{self, Gateway, Memory, Runtime, ToolExecutor, ToolRegistry};
use reins_mesh::pki::Authority;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{Caller, ListRunsRequest};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::Mesh;

/// A channel to `server` that trusts the mesh's CA, and presents the certificate in `folder`.
fn dial(mesh: &Mesh, server: Service, folder: Option<&Path>) -> Channel {
    let ca = Certificate::from_pem(fs::read(mesh.home.ca()).unwrap());
    let mut tls = ClientTlsConfig::new().ca_certificate(ca).domain_name(server.identity());
    if let Some(folder) = folder {
        let read = |name| fs::read(folder.join(name)).unwrap();
        tls = tls.identity(Identity::from_pem(read("tls.crt"), read("tls.key")));
    }
    let url = format!("https://{}", mesh.service(server.name()).address);
    Channel::from_shared(url).unwrap().tls_config(tls).unwrap().connect_lazy()
}

async fn check_health(channel: Channel) -> Result<(), Status> {
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.map(drop)
}

fn inner_services() -> impl Iterator<Item = Service> {
    Service::ALL.into_iter().filter(|service| *service != Gateway)
}

#[tokio::test]
async fn a_client_without_a_certificate_from_another_ca_or_in_plaintext_is_refused() {
    let mesh = Mesh::start().await;
    let other = Authority::open_or_create(&mesh.dir().join("other")).unwrap();
    other.renew_due(&[]).unwrap();

    for server in inner_services() {
        // The same call succeeds with the right certificate, so nothing else is in the way.
        check_health(dial(&mesh, server, Some(&mesh.certs("gateway")))).await.unwrap();

        let plaintext = format!("http://{}", mesh.service(server.name()).address);
        for (who, channel) in [
            ("no certificate", dial(&mesh, server, None)),
            ("another CA", dial(&mesh, server, Some(&other.folder_of(Gateway)))),
            ("plaintext", Channel::from_shared(plaintext).unwrap().connect_lazy()),
        ] {
            let refusal = check_health(channel).await.expect_err(who);
            // The connection failed: no handler was reached that could have given a reason.
            assert!(std::error::Error::source(&refusal).is_some(), "{server}, {who}: {refusal:?}");
        }
    }
}

#[tokio::test]
async fn a_service_with_the_wrong_identity_is_refused() {
    let mesh = Mesh::start().await;
    let list_runs_as = async |client: Service| {
        let roles = vec!["admin".into()];
        let caller =
            Caller { tenant: "default".into(), user: "admin".into(), roles, ..Default::default() };
        let channel = dial(&mesh, Runtime, Some(&mesh.certs(client.name())));
        let request = reins_mesh::request(&caller, ListRunsRequest::default());
        RunServiceClient::new(channel).list_runs(request).await.map(drop).map_err(|e| e.code())
    };
    assert_eq!(list_runs_as(Gateway).await, Ok(()));
    for client in [ToolExecutor, ToolRegistry, Memory] {
        assert_eq!(list_runs_as(client).await, Err(Code::PermissionDenied), "{client}");
    }
}

#[tokio::test]
async fn a_service_does_not_start_with_another_ones_certificate() {
    let mesh = Mesh::start().await;
    let serve = mesh.cli(["serve", "tool-executor", "--listen", "127.0.0.1:0", "--tls-dir"]);
    serve.arg(mesh.certs("memory")).await.fails(1, "is the memory's");
}
