//! Work that nobody watches: writes that settle themselves, schedules, webhooks, triggers and usage.

mod schedules;
mod settle;
mod triggers;
mod usage;
mod webhooks;

use serde_json::Value;

use crate::support::*;

/// The tenant's audit entries with an action, as `decision resource`, oldest first.
async fn audited(mesh: &Mesh, action: &str) -> Vec<String> {
    let admin = Rpc::new(mesh, Wire::Grpc, Some(&mesh.admin_key()));
    let asked = serde_json::json!({"action": action, "oldest_first": true});
    let listed = admin.named("ListAuditEntries", asked).await.unwrap();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let entries = listed["entries"].as_array().into_iter().flatten();
    entries.map(|it| format!("{} {}", text(&it["decision"]), text(&it["resource"]))).collect()
}

async fn apply(mesh: &Mesh, yaml: &str) -> Output {
    mesh.cli(["apply", "-f", "-"]).stdin(yaml).await
}
