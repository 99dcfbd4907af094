//! What takes an operator's consent. Every address is that of a loopback server of the test's own.

use serde_json::json;

use super::*;

async fn apply_as(mesh: &Mesh, key: &str, yaml: &str) -> Output {
    mesh.cli(["apply", "-f", "-"]).key(key).stdin(yaml).await
}

async fn call_as(mesh: &Mesh, key: &str, tool: &str) -> Run {
    execute(mesh.connect_as(key).await, one_call(tool, json!({}))).await
}

#[tokio::test]
async fn a_tenants_admin_cannot_aim_anything_at_a_private_address() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let admin = mesh.create_key("default", "eve", &["admin", "user"]).await;
    let tool = fake.tool("lookup", "read");
    let server = resource("McpServer", "crm", json!({"url": fake.url("/mcp")}));
    let applied = apply_as(&mesh, &admin, &(tool.clone() + &server)).await;
    assert!(applied.stderr.contains("REINS_PRIVATE_NETWORKS"), "{applied}");
    assert_fails(&call_as(&mesh, &admin, "lookup").await, CallStatus::Failed, "private address");
    let listed = mesh.cli(["tools", "list"]).json().await;
    assert!(listed["warnings"].to_string().contains("private address"), "{listed}");
    let monitor = resource("Monitor", "assistant", json!({"webhook": fake.url("/hook")}));
    for yaml in [fake.model("main"), monitor] {
        apply_as(&mesh, &admin, &yaml).await.fails(2, "private address");
    }
    assert!(fake.requests("/tools/lookup").is_empty() && fake.requests("/mcp").is_empty());

    // The operator consents by applying the same, and the consent covers only that version.
    mesh.apply(&tool).await;
    apply_as(&mesh, &admin, &tool).await.ok();
    output(call_as(&mesh, &admin, "lookup").await);
    apply_as(&mesh, &admin, &tool.replace("/tools/lookup", "/admin")).await.ok();
    assert_fails(&call_as(&mesh, &admin, "lookup").await, CallStatus::Failed, "private address");
}

#[tokio::test]
async fn the_operator_can_open_a_network_to_every_tenant() {
    let fake = Fake::start().await;
    let mesh = Mesh::builder().env("REINS_PRIVATE_NETWORKS", "127.0.0.0/8").start().await;
    let admin = mesh.create_key("other", "eve", &["admin", "user"]).await;
    apply_as(&mesh, &admin, &fake.assistant(&[("lookup", "read")])).await.ok();
    fake.script([Reply::call("lookup", json!({})), Reply::text("Found")]);
    assert_eq!(mesh.cli(["run", "assistant", "Hi"]).key(&admin).await.ok().trim(), "Found");
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
}

/// `nss_wrapper` gives the mesh a hosts file of the test's own.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs nss_wrapper"]
async fn a_public_looking_name_is_checked_as_it_resolves_by_nss_wrapper() {
    let (fake, hosts) = (Fake::start().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&hosts, "127.0.0.1 shop.test\n").unwrap();
    let mesh = (Mesh::builder().env("LD_PRELOAD", "libnss_wrapper.so"))
        .env("NSS_WRAPPER_HOSTS", hosts.path().to_str().unwrap());
    let mesh = mesh.start().await;
    let admin = mesh.create_key("other", "eve", &["admin", "user"]).await;
    let yaml = fake.assistant(&[("lookup", "read")]).replace("127.0.0.1", "shop.test");
    // The operator's connections to the same host are open and idle meanwhile.
    mesh.apply(&yaml).await;
    fake.script([Reply::call("lookup", json!({})), Reply::text("Found")]);
    output(mesh.run("assistant", "Hi").await);

    apply_as(&mesh, &admin, &yaml).await.ok();
    assert_fails(&call_as(&mesh, &admin, "lookup").await, CallStatus::Failed, "private address");
    mesh.cli(["run", "assistant", "Hi"]).key(&admin).await.fails(1, "private address");
    assert_eq!((fake.requests("/tools/lookup").len(), fake.model_requests().len()), (1, 2));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_tenants_admin_can_grant_only_the_folders_that_the_operator_has_opened() {
    let open = tempfile::tempdir().unwrap();
    let grantable = open.path().to_str().unwrap();
    let mesh = Mesh::builder().env("REINS_SANDBOX_GRANTABLE", grantable).start().await;
    let admin = mesh.create_key("other", "eve", &["admin", "user"]).await;
    let price_list = format!("{grantable}/prices");
    std::fs::write(&price_list, "tea 3").unwrap();
    let reader = |name, file: &str| {
        let keys = json!({"effect": "read", "command": ["cat", file], "sandbox": {"read": [file]}});
        resource("Tool", name, keys)
    };
    let tools = reader("prices", &price_list) + &reader("ledger", &mesh.file("ledger", "9120"));
    mesh.apply(&tools).await;
    apply_as(&mesh, &admin, &tools).await.ok();

    assert_eq!(output(call(&mesh, "ledger", json!({})).await), "9120");
    assert_eq!(output(call_as(&mesh, &admin, "prices").await), "tea 3");
    assert_fails(&call_as(&mesh, &admin, "ledger").await, CallStatus::Failed, "GRANTABLE");
}
