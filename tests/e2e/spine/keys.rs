//! `reins keys`, and the gateway as a remote client meets it.

use reins_proto::v1::ListRunsRequest;
use reins_proto::v1::run_service_client::RunServiceClient;
use tonic::Code;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::support::*;

#[tokio::test]
async fn a_key_works_from_elsewhere_until_it_is_revoked() {
    let mesh = Mesh::start().await;
    let key = mesh.cli(["keys", "create", "--user", "li", "--description", "李四"]).await.ok();
    let (server, ca) = (mesh.service("gateway").address.to_string(), mesh.home.ca());
    let remote = || Cli::new(mesh.dir(), ["status", "--server", &server, "--api-key", key.trim()]);
    assert_eq!(remote().arg("--ca").arg(&ca).json().await["caller"]["user"], "li");
    remote().await.fails(1, "--ca");

    let listed = mesh.cli(["keys", "list"]).await.ok();
    assert!(!listed.contains(key.trim()));
    let id = listed.lines().find(|row| row.contains("李四")).unwrap().split(' ').next().unwrap();
    mesh.cli(["keys", "revoke", id]).await.ok();
    let refused =
        async || Some(remote().arg("--ca").arg(&ca).await).filter(|output| output.code != 0);
    eventually("the revocation", refused).await.fails(1, "key");
}

#[tokio::test]
async fn a_wrong_key_is_unauthenticated() {
    let mesh = Mesh::start().await;
    let mut client = RunServiceClient::new(mesh.connect_as("reins_wrong").await);
    let refusal = client.list_runs(ListRunsRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
    mesh.cli(["runs", "list"]).key("reins_wrong").await.fails(1, refusal.message());
}

#[tokio::test]
async fn reflection_lists_the_public_api_and_nothing_internal() {
    let mesh = Mesh::start().await;
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests =
        futures::stream::iter([ServerReflectionRequest { message_request, ..Default::default() }]);
    let mut client = ServerReflectionClient::new(mesh.connect().await);
    let mut responses = client.server_reflection_info(requests).await.unwrap().into_inner();
    let listing = format!("{:?}", responses.message().await.unwrap().unwrap().message_response);
    assert!(listing.contains("reins.v1.RunService"), "{listing}");
    assert!(!listing.contains("reins.v1.ToolExecutorService"), "{listing}");
}
