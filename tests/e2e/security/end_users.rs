//! What an application's end users are, and what they are shown.

use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{CreateRunRequest, OnBehalfOf, RunSpec};
use serde_json::json;
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn an_end_user_is_never_taken_for_the_backend() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.assistant(&[])).await;
    let backend = mesh.create_key("default", "shop", &["delegate", "user", "admin"]).await;

    let spec = RunSpec { agent: "assistant".into(), input: "Hi".into(), ..Default::default() };
    let (spec, on_behalf_of) = (Some(spec), Some(OnBehalfOf::default()));
    let mut runs = RunServiceClient::new(mesh.connect_as(&backend).await);
    let guest = runs.create_run(CreateRunRequest { spec, on_behalf_of, ..Default::default() });
    assert_eq!(guest.await.unwrap_err().code(), Code::InvalidArgument);

    mesh.apply(&(fake.tool("wipe", "read") + "roles: [admin]\n")).await;
    let namesake = mesh.cli(["tools", "call", "wipe", "--user", "shop"]).key(&backend).await;
    namesake.fails(1, "only for callers with the role admin");
}

#[tokio::test]
async fn only_an_admin_sees_where_a_model_is_and_what_its_server_said() {
    let (fake, spare, mesh) = (Fake::start().await, Fake::start().await, Mesh::start().await);
    let agents = "---\n{kind: Agent, name: alone, model: main}\n\
        ---\n{kind: Tool, name: ask, agent: alone, description: Asks a colleague}\n\
        ---\n{kind: Agent, name: parent, model: main, fallback_models: [spare], tools: [ask]}\n";
    mesh.apply(&(fake.model("main") + &spare.model("spare") + agents)).await;
    fake.on_model(|_| Reply::status(401, "the key of org-7731 is revoked"));
    spare.script([Reply::call("ask", json!({"task": "Help"})), Reply::text("No luck")]);
    let user = mesh.create_key("default", "ann", &["user"]).await;

    let leaks = |text: &str| text.contains("org-7731") || text.contains(&fake.address.to_string());
    for agent in ["alone", "parent"] {
        let live = mesh.cli(["run", agent, "Hi", "--json"]).key(&user).await;
        let id = live.json()["id"].as_str().unwrap().to_owned();
        assert!(!leaks(&live.to_string()), "{live}");
        for command in [["runs", "show", &id, "--json"], ["runs", "list", "--json", "--limit=9"]] {
            let shown = mesh.cli(command).key(&user).await.ok();
            assert!(!leaks(&shown), "{shown}");
        }
    }
    let for_admins = mesh.run("alone", "Hi").await;
    assert!(leaks(&for_admins.error), "{}", for_admins.error);
    assert!(!spare.model_requests().iter().any(|request| leaks(&request.body)));
}
