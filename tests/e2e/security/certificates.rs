//! Certificates change under a running mesh.

use std::fs;
use std::path::Path;
use std::time::Duration;

use reins::client::Context;
use reins_mesh::Service;
use reins_mesh::pki::Authority;

use super::whoami;
use crate::support::*;

fn copy(files: &[&str], from: &Path, to: &Path) {
    for file in files {
        reins_mesh::pki::write_private(&to.join(file), fs::read(from.join(file)).unwrap()).unwrap();
    }
}

/// Whether a new client that trusts only `ca` is served.
async fn is_served_trusting(mesh: &Mesh, ca: &Path) -> bool {
    let context =
        Context { home: Some(mesh.home.root().into()), ca: Some(ca.into()), ..Default::default() };
    match context.connect().await {
        Ok(connection) => whoami(connection).await.is_ok(),
        Err(_) => false,
    }
}

#[tokio::test]
async fn leaf_and_ca_reload_on_every_service_and_a_half_written_pair_is_survived() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.script([Reply::call("lookup", serde_json::json!({})), Reply::text("done")]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    let pids = SERVICES.map(|name| mesh.service(name).pid);
    let (old_ca, next) =
        (mesh.file("old.crt", fs::read(mesh.home.ca()).unwrap()), mesh.dir().join("next"));
    mesh.cli(["certs", "init", "--dir"]).arg(&next).await.ok();

    copy(&["tls.key"], &next.join("gateway"), &mesh.certs("gateway"));
    let complaint = async || mesh.logs().contains("kept the previous certificates").then_some(());
    eventually("a warning about the half-written pair", complaint).await;
    assert!(is_served_trusting(&mesh, old_ca.as_ref()).await);

    for name in SERVICES {
        copy(&["tls.key", "tls.crt", "ca.crt"], &next.join(name), &mesh.certs(name));
    }
    copy(&["ca.crt", "ca.key"], &next, &mesh.home.certs());
    mesh.ready().await;
    assert!(!is_served_trusting(&mesh, old_ca.as_ref()).await);
    assert_eq!(mesh.run("assistant", "hello").await.output, "done");
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
    assert_eq!(SERVICES.map(|name| mesh.service(name).pid), pids);
}

#[tokio::test]
async fn renewal_replaces_every_certificate_under_the_same_ca() {
    let mut mesh = Mesh::start().await;
    mesh.stop().await;
    let leaves = || SERVICES.map(|name| fs::read(mesh.certs(name).join("tls.crt")).unwrap());
    let (before, ca) = (leaves(), mesh.file("old.crt", fs::read(mesh.home.ca()).unwrap()));

    mesh.cli(["certs", "renew"]).await.ok();
    assert!(leaves().iter().all(|leaf| !before.contains(leaf)));
    mesh.restart().await;
    assert!(is_served_trusting(&mesh, ca.as_ref()).await);
}

#[tokio::test]
async fn renewal_keeps_the_gateways_names() {
    let folder = tempfile::tempdir().unwrap();
    let certs = |args: &[&str]| Cli::new(folder.path(), [&["certs"], args].concat());
    certs(&["renew"]).await.fails(2, "reins certs init");
    for host in ["*.example.com", "runtime.REINS.internal"] {
        certs(&["init", "--host", host]).await.fails(2, "DNS name");
    }
    certs(&["init", "--host", "reins.example.com", "--host", "192.0.2.7"]).await.ok();
    assert!(!certs(&["renew", "--due"]).await.ok().contains("issued"));
    assert!(!certs(&["renew"]).await.ok().contains("kept"));

    let pem = fs::read(folder.path().join("certs/gateway/tls.crt")).unwrap();
    let (_, pem) = x509_parser::pem::parse_x509_pem(&pem).unwrap();
    let names = format!("{:?}", pem.parse_x509().unwrap().subject_alternative_name());
    assert!(names.contains("reins.example.com") && names.contains("[192, 0, 2, 7]"), "{names}");
}

#[tokio::test]
async fn a_mesh_that_renews_by_itself_keeps_the_gateways_names() {
    let mut mesh = Mesh::start().await;
    mesh.stop().await;
    let authority = Authority::open(&mesh.home.certs()).unwrap();
    let hosts = ["reins.example.com".to_owned()];
    authority.issue(Service::Gateway, &hosts, Duration::from_secs(3600)).unwrap();
    mesh.restart().await;
    assert!(authority.renew_due(&hosts).unwrap().is_empty());
}

#[tokio::test]
async fn the_public_certificate_can_come_from_another_ca() {
    let mesh = Mesh::start().await;
    let public = mesh.dir().join("public");
    mesh.cli(["certs", "init", "--dir"]).arg(&public).await.ok();
    let folder = public.join("gateway");
    let mut replica =
        super::Replica::start(&mesh, &[("REINS_PUBLIC_TLS_DIR", folder.to_str().unwrap())]);
    let trusting_the_mesh = Context { api_key: Some(mesh.admin_key()), ..replica.context.clone() };

    replica.context.ca = Some(public.join("ca.crt"));
    let mut runs = reins_proto::v1::run_service_client::RunServiceClient::new(
        replica.connect_as(&mesh.admin_key()).await,
    );
    runs.list_runs(reins_proto::v1::ListRunsRequest::default()).await.unwrap();
    assert!(trusting_the_mesh.connect().await.is_err());
}
