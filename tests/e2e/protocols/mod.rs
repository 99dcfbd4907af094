//! Connect, gRPC-Web and the OpenAI API as HTTP. Their real clients are tested in `tests/protocols`.

mod openai;
mod rpc;

use reqwest::RequestBuilder;
use serde_json::Value;

use crate::support::*;

/// Has the shape of a model provider's key.
const LEAKED_KEY: &str = "sk-test-0123456789abcdefghijKLMN";

/// The status and the JSON of an answer.
async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = within("an answer", request.send()).await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// Waits until the audit log has this many entries of an action with a decision.
async fn audited(mesh: &Mesh, action: &str, decision: &str, count: usize) {
    let auditor = Rpc::new(mesh, Wire::Grpc, Some(&mesh.admin_key()));
    eventually(&format!("{count} entries of {action} with {decision}"), async || {
        let listed =
            auditor.named("ListAuditEntries", serde_json::json!({"action": action})).await.unwrap();
        let entries =
            listed["entries"].as_array()?.iter().filter(|entry| entry["decision"] == decision);
        (entries.count() == count).then_some(())
    })
    .await;
}
