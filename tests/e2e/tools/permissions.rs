//! The agent's list, the caller's roles, and conditions on arguments.

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_tool_outside_the_agents_list_does_not_run_even_if_the_model_names_it() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.tool("payroll", "read") + &fake.assistant(&[("lookup", "read")]))).await;
    let unlisted = [("payroll", json!({})), ("remember", json!({"text": "planted"}))];
    fake.script([Reply::calls(unlisted), Reply::text("done")]);

    let run = mesh.run("assistant", "hi").await;
    assert_eq!(statuses(&run), [CallStatus::Denied; 2]);
    assert_eq!(offered(&fake.model_requests()[0]), ["lookup", "read_result"]);
    assert!(fake.requests("/tools/payroll").is_empty());
}

#[tokio::test]
async fn a_tool_that_names_roles_is_hidden_from_other_callers_and_refuses_them() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.tool("payroll", "read") + "roles: [hr]\n")).await;
    let clerk = mesh.create_key("default", "li", &["user"]).await;
    let hr = mesh.create_key("default", "wang", &["user", "hr"]).await;

    for (key, visible) in [(&clerk, 0), (&hr, 1)] {
        let listed = mesh.cli(["tools", "list"]).key(key).json().await;
        let found = mesh.cli(["tools", "search", "payroll"]).key(key).json().await;
        assert_eq!(
            (names(&listed["tools"]).len(), names(&found["hits"]).len()),
            (visible, visible)
        );
    }
    let refused = execute(mesh.connect_as(&clerk).await, one_call("payroll", json!({}))).await;
    assert_fails(&refused, CallStatus::Denied, "the role hr");
    assert!(fake.requests("/tools/payroll").is_empty());
    output(execute(mesh.connect_as(&hr).await, one_call("payroll", json!({}))).await);
}

#[tokio::test]
async fn conditions_on_arguments_allow_deny_or_ask() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let rules = json!([
        {"when": "args.amount > 1000 && !('finance' in caller.roles)", "action": "deny", "reason": "ask finance"},
        {"when": "args.amount > 10000", "action": "ask", "approver_role": "cfo"},
        {"when": "true", "action": "allow"},
    ]);
    mesh.apply(&format!("{}rules: {rules}\n", fake.tool("refund", "write"))).await;
    let finance = mesh.create_key("default", "wang", &["user", "finance"]).await;
    let as_finance = async |amount: i64| {
        let spec = one_call("refund", json!({"amount": amount}));
        execute(mesh.connect_as(&finance).await, spec).await
    };

    assert_fails(
        &call(&mesh, "refund", json!({"amount": 1000.5})).await,
        CallStatus::Denied,
        "ask finance",
    );
    for unfit in [json!({}), json!({"amount": "5000"})] {
        assert_fails(&call(&mesh, "refund", unfit).await, CallStatus::Denied, "failed to evaluate");
    }
    assert_eq!(as_finance(20_000).await.pending_calls[0].approver_role, "cfo");
    assert!(fake.requests("/tools/refund").is_empty());

    output(call(&mesh, "refund", json!({"amount": 1000})).await);
    output(as_finance(5000).await);
    assert_eq!(fake.requests("/tools/refund").len(), 2);
}
