//! The gate between versions. A newer version is played by a field that this one does not know.

use prost::Message;
use prost::bytes::Bytes;
use reins_mesh::Encoded;
use reins_proto::time;
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{
    DescribeToolsRequest, ExecuteToolRequest, ExecuteToolResponse, GetResourceRequest,
    GetResourceResponse, GetRunRequest, HttpTool, McpServer, McpTarget, ResourceKind, RunState,
};
use reins_store::{Db, Value, params};
use serde_json::json;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};

use crate::support::*;

/// Field 99, with the text "new".
const NEWER: &[u8] = b"\x9a\x06\x03new";

fn with_newer(message: impl Message) -> Bytes {
    [&message.encode_to_vec(), NEWER].concat().into()
}

/// Calls a service with the certificate of `peer`. Without headers, that is what 0.1.0 does.
async fn call_as(
    mesh: &Mesh,
    peer: &str,
    (service, method): (&str, &str),
    headers: &[(&'static str, &str)],
    message: Bytes,
) -> Result<Bytes, Status> {
    let read = |name| std::fs::read(mesh.certs(peer).join(name)).unwrap();
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(read("ca.crt")))
        .identity(Identity::from_pem(read("tls.crt"), read("tls.key")))
        .domain_name(format!("{service}.reins.internal"));
    let endpoint = Channel::from_shared(format!("https://{}", mesh.service(service).address));
    let mut client = Grpc::new(endpoint.unwrap().tls_config(tls).unwrap().connect_lazy());
    let caller = reins_proto::v1::Caller {
        tenant: "default".into(),
        user: "admin".into(),
        roles: vec!["admin".into()],
        ..Default::default()
    };
    let mut request = reins_mesh::request(&caller, message);
    for (name, value) in headers {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    client.ready().await.unwrap();
    let path = format!("/reins.v1.{method}").parse().unwrap();
    Ok(client.unary(request, path, Encoded).await?.into_inner())
}

async fn database(mesh: &Mesh, service: &str) -> Db {
    let url = &mesh.service(service).env["REINS_DATABASE"];
    Db::open(url, service, &[]).await.unwrap()
}

#[tokio::test]
async fn the_gateway_refuses_a_field_that_it_cannot_filter() {
    let mesh = Mesh::start().await;
    let mut client = Grpc::new(mesh.connect().await);
    client.ready().await.unwrap();
    let request = tonic::Request::new(with_newer(GetRunRequest::default()));
    let path = "/reins.v1.RunService/GetRun".parse().unwrap();
    let refusal = client.unary(request, path, Encoded).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert!(refusal.message().contains("field 99 of `GetRunRequest`"), "{refusal}");
}

#[tokio::test]
async fn a_backend_lets_through_nothing_that_it_or_an_old_gateway_would_misread() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let tools = [fake.tool("old", "write"), fake.tool("new", "write")].concat();
    mesh.apply(&(tools + "no_effect_statuses: [500]\n")).await;
    let get = |name: &str| GetResourceRequest {
        kind: ResourceKind::Tool.into(),
        name: name.into(),
        version: 0,
    };
    let call = async |headers, message| {
        call_as(
            &mesh,
            "gateway",
            ("tool-registry", "ResourceService/GetResource"),
            headers,
            message,
        )
        .await
    };

    let old = call(&[], get("old").encode_to_vec().into()).await.unwrap();
    let old = GetResourceResponse::decode(old).unwrap().resource.unwrap();
    assert_eq!((&*old.name, old.applied_by_operator), ("old", false));
    let new = call(&[], get("new").encode_to_vec().into()).await.unwrap_err();
    assert!(new.message().contains("too old to read `Tool.no_effect_statuses`"), "{new}");
    assert_eq!(call(&[], with_newer(get("old"))).await.unwrap_err().code(), Code::Unavailable);

    let from_newer = &[("reins-version", "9.0.0"), ("grpc-encoding", "gzip")];
    assert!(call(from_newer, get("new").encode_to_vec().into()).await.is_ok());
    let refusal = call(from_newer, with_newer(get("old"))).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unimplemented);
}

#[tokio::test]
async fn an_old_registry_s_tools_count_as_an_operator_s_only_in_the_first_tenant() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/private", |_| Reply::status(200, "reached"));
    for (tenant, applied_by_operator, is_reached) in
        [("default", None, true), ("default", Some(false), false), ("other", None, false)]
    {
        let order = ExecuteToolRequest {
            target: Some(Target::Http(HttpTool {
                method: "POST".into(),
                url: fake.url("/private"),
                ..Default::default()
            })),
            arguments: "{}".into(),
            deadline: Some(time::timestamp(time::now() + 60_000)),
            max_output_bytes: 1000,
            tenant: tenant.into(),
            applied_by_operator,
            ..Default::default()
        };
        let method = ("tool-executor", "ToolExecutorService/ExecuteTool");
        let answer = call_as(&mesh, "tool-registry", method, &[], order.encode_to_vec().into());
        match ExecuteToolResponse::decode(answer.await.unwrap()).unwrap().outcome.unwrap() {
            Outcome::Output(text) if is_reached => assert_eq!(text, "reached"),
            Outcome::Error(text) if !is_reached => assert!(text.contains("private address")),
            outcome => panic!("{tenant}, {applied_by_operator:?}: {outcome:?}"),
        }

        // This is no MCP server, so both calls fail. What counts is why.
        let server = McpServer { url: fake.url("/private"), ..Default::default() };
        let mcp = McpTarget { server: Some(server), applied_by_operator, ..Default::default() };
        let order = ExecuteToolRequest { target: Some(Target::Mcp(mcp.clone())), ..order };
        let listing = DescribeToolsRequest { tenant: tenant.into(), mcp: Some(mcp) };
        for (method, message) in [
            ("ToolExecutorService/ExecuteTool", order.encode_to_vec()),
            ("ToolExecutorService/DescribeTools", listing.encode_to_vec()),
        ] {
            let method = ("tool-executor", method);
            let answer = call_as(&mesh, "tool-registry", method, &[], message.into()).await;
            let answer = format!("{answer:?}");
            assert_eq!(answer.contains("private address"), !is_reached, "{tenant}: {answer}");
        }
    }
}

#[tokio::test]
async fn so_do_the_tools_that_an_old_registry_stores_during_an_upgrade() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.tool("send", "write")).await;
    let db = database(&mesh, "tool-registry").await;
    let copy = "INSERT INTO resources (tenant, kind, name, version, added, retired, resource)
                SELECT $1, kind, name, 7, 0, 0, resource FROM resources WHERE version = 1";
    for (tenant, expected) in [("default", true), ("other", false)] {
        db.execute(copy, params![tenant]).await.unwrap();
        let key = mesh.create_key(tenant, "root", &["admin"]).await;
        let request =
            GetResourceRequest { kind: ResourceKind::Tool.into(), name: "send".into(), version: 7 };
        let mut resources = ResourceServiceClient::new(mesh.connect_as(&key).await);
        let stored = resources.get_resource(request).await.unwrap().into_inner().resource;
        assert_eq!(stored.unwrap().applied_by_operator, expected, "{tenant}");
    }
}

#[tokio::test]
async fn a_resource_with_a_newer_setting_is_not_served() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.tool("send", "write")).await;
    let db = database(&mesh, "tool-registry").await;
    let row = db.first("SELECT resource FROM resources", vec![]).await.unwrap().unwrap();
    let newer = [&[0], row.get::<&[u8]>(0).unwrap(), NEWER].concat();
    db.execute("UPDATE resources SET resource = $1", vec![Value::Blob(newer)]).await.unwrap();
    drop(db);
    mesh.restart().await;
    let output = mesh.cli(["get", "tool", "send"]).await;
    assert!(output.stderr.contains("has stored field 99 of `Resource`"), "{}", output.stderr);
}

#[tokio::test]
async fn a_run_with_a_newer_event_is_left_as_it_is_for_a_replica_that_can_read_it() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("send", json!({})), Reply::text("done")]);
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let id = mesh.run("assistant", "Send it").await.id;
    mesh.run_reaches(&id, RunState::Waiting).await;

    let db = database(&mesh, "runtime").await;
    let event = [&[10, 1 + NEWER.len() as u8, 0], NEWER].concat();
    let append = "INSERT INTO entries SELECT run_id, MAX(last_sequence) + 1, MAX(last_sequence) + 1, \
                  'default', $1 FROM entries GROUP BY run_id";
    db.execute(append, params![event.clone()]).await.unwrap();
    db.execute("UPDATE work SET due_time = 0", vec![]).await.unwrap();
    let left = "SELECT 1 FROM work WHERE owner IS NULL AND epoch > 0 AND due_time = 0";
    eventually("the run to be left", async || db.first(left, vec![]).await.unwrap()).await;
    assert!(mesh.cli(["approve", &id]).await.stderr.contains("finish the upgrade"));
    assert!(fake.requests("/tools/send").is_empty());

    db.execute("DELETE FROM entries WHERE events = $1", params![event]).await.unwrap();
    drop(db);
    mesh.restart().await;
    mesh.cli(["approve", &id]).await.ok();
    assert_eq!(mesh.run_reaches(&id, RunState::Succeeded).await.output, "done");
}
