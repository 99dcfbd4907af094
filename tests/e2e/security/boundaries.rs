//! Walks every RPC in the descriptors, by every protocol, as callers who have no business with it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use reins::output::descriptors;
use reins_proto::v1::RunState;
use serde_json::{Value, json};
use tonic::Code;

use crate::support::*;

/// In everything that belongs to the user `alice` of the tenant `acme`.
const OF_USER: &str = "alices-own";
/// In the configuration of the tenant `acme`.
const OF_TENANT: &str = "acmes-own";
const TENANT_ROLES: &[&str] = &["admin", "user", "approver", "auditor", "delegate"];

fn methods(public: bool) -> Vec<MethodDescriptor> {
    let names: Vec<_> = reins_gateway::methods::services().collect();
    let services =
        descriptors().services().filter(|it| names.contains(&it.full_name().into()) == public);
    services.flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

impl Rpc {
    async fn must(&self, name: &str, fields: Value) -> Value {
        self.named(name, fields).await.unwrap_or_else(|status| panic!("{name}: {status}"))
    }
}

#[tokio::test]
async fn every_rpc_refuses_a_missing_credential_and_no_internal_one_is_served() {
    let mesh = Mesh::start().await;
    assert!(methods(true).len() > 50 && methods(false).len() > 5);
    for wire in Wire::ALL {
        let (nobody, admin) =
            (Rpc::new(&mesh, wire, None), Rpc::new(&mesh, wire, Some(&mesh.admin_key())));
        for method in methods(true).iter().chain(&methods(false)) {
            let refusal = nobody.call(method, &json!({})).await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unauthenticated, "{} by {wire:?}", method.name());
        }
        for method in methods(false) {
            let refusal = admin.call(&method, &json!({})).await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unimplemented, "{} by {wire:?}", method.name());
        }
    }
}

#[tokio::test]
async fn no_role_implies_another() {
    let mesh = Mesh::start().await;
    for (role, services) in [
        ("auditor", vec!["AuditService"]),
        ("operator", vec!["KeyService", "SecretService"]),
        ("approver", vec!["RunService"]),
        ("delegate", vec![]),
        (
            "user",
            vec![
                "ConversationService",
                "EvaluationService",
                "GrantService",
                "KnowledgeService",
                "LongTermMemoryService",
                "RunService",
                "ToolService",
                "UserService",
            ],
        ),
    ] {
        let key = mesh.create_key("acme", "pat", &[role]).await;
        for wire in Wire::ALL {
            let client = Rpc::new(&mesh, wire, Some(&key));
            let mut admitted = BTreeMap::<_, Vec<_>>::new();
            for method in methods(true).iter().filter(|method| !method.name().ends_with("Status")) {
                let refusal = client.call(method, &json!({})).await.err();
                if refusal.is_none_or(|status| status.code() != Code::PermissionDenied) {
                    let service = method.parent_service().name().to_owned();
                    admitted.entry(service).or_default().push(method.name().to_owned());
                }
            }
            assert_eq!(admitted.keys().collect::<Vec<_>>(), services, "{role} by {wire:?}");
            if role == "approver" {
                let is_for_deciding =
                    |method: &String| method.contains("Call") || method == "GetAttachment";
                assert!(admitted["RunService"].iter().all(is_for_deciding));
            }
        }
    }
}

/// Gives Alice and her tenant one of everything, and returns requests that name those things.
async fn furnish(mesh: &Mesh, fake: &Fake, key: &str, alice: &Rpc) -> [Value; 3] {
    // The model repeats all that it is told about the user, so a leak into a context shows.
    fake.on_model(|request| match request.texts("user").concat() {
        said if said.contains("send") => Reply::call("send", json!({ "to": OF_USER })),
        said => Reply::text(&said),
    });
    let resources = fake.assistant(&[("send", "write")]).replace("for a test", OF_TENANT);
    let resources = format!(
        "{resources}description: {OF_TENANT}\n---\nkind: Policy\nname: assistant\n\
         rules: [{{name: {OF_TENANT}, pattern: unseen, action: flag}}]\n"
    );
    mesh.cli(["apply", "-f", "-"]).key(key).stdin(resources).await.ok();

    let secret = json!({"name": "assistant", "hosts": [OF_TENANT], "value": "value"});
    alice.must("SetSecret", secret).await;
    let created = alice.must("CreateKey", json!({"description": OF_TENANT})).await;
    let memory =
        alice.must("CreateMemory", json!({"memory": {"text": format!("tea {OF_USER}")}})).await;
    let turn = json!({"spec": {"agent": "assistant", "input": format!("tea {OF_USER}"), "conversation_id": "chat"}});
    let finished = alice.must("ExecuteRun", turn).await;
    let attachments = json!([{"name": OF_USER, "text": OF_USER}]);
    let spec = json!({"agent": "assistant", "input": "send", "conversation_id": "held", "attachments": attachments});
    let waiting = alice.must("ExecuteRun", json!({ "spec": spec })).await;
    assert_eq!(waiting["run"]["state"], RunState::Waiting.as_str_name());
    let case = json!({"id": OF_TENANT, "input": ["hello"], "reference_answer": "hello"});
    let upload = json!({"upload_id": "upload", "name": "assistant", "cases": [case]});
    alice.must("StageCases", upload.clone()).await;
    alice.must("CreateDataset", upload).await;
    let trial = json!({"spec": {"agent": "assistant", "dataset": "assistant", "label": OF_TENANT}});
    let experiment = alice.must("CreateExperiment", trial).await["experiment"]["id"].clone();
    eventually("the experiment's end", async || {
        let now = alice.must("GetExperiment", json!({ "experiment_id": experiment })).await;
        now["experiment"].get("endTime").map(drop)
    })
    .await;
    eventually("the conversation's turn", async || {
        let listed = alice.must("ListConversations", json!({})).await;
        listed.to_string().contains(OF_USER).then_some(())
    })
    .await;

    let fields = |run: &Value, id: &Value, kind: &str| {
        json!({
            "run_id": run["run"]["id"], "run_ids": [run["run"]["id"]], "id": id, "replaces": id,
            "kind": kind, "name": "assistant", "agent": "assistant", "dataset": "assistant",
            "conversation_id": "chat", "upload_id": "upload", "query": "tea",
            "experiment_id": experiment, "baseline_id": experiment, "candidate_id": experiment,
            "spec": {"agent": "assistant", "input": "tea", "conversation_id": "chat"},
            "spec'": {"agent": "assistant", "dataset": "assistant"},
            "decision": "DECISION_APPROVE", "resolution": "RESOLUTION_SUCCEEDED",
            "feedback": {"score": 0.5}, "memory": {"text": "coffee"}, "memories": [{"text": "cocoa"}],
            "values": {"drink": "coffee"}, "hosts": ["example.com"], "value": "other",
            "text": "cocoa", "author": "someone", "withdraw": true, "claim_id": "mine", "output": "done",
        })
    };
    let mut second = fields(&waiting, &created["key"]["id"], "RESOURCE_KIND_POLICY");
    second["tenant"] = "acme".into();
    second["user"] = "alice".into();
    let attachment = &waiting["run"]["attachments"][0]["id"];
    let mut third = fields(&waiting, attachment, "RESOURCE_KIND_AGENT");
    third["conversation_id"] = "held".into();
    third["spec"]["attachments"] = json!([{ "id": attachment }]);
    [fields(&finished, &memory["memory"]["id"], "RESOURCE_KIND_AGENT"), second, third]
}

#[tokio::test]
async fn no_rpc_shows_or_changes_anything_of_another_tenant_or_user() {
    let mesh = Mesh::builder().env("REINS_PRIVATE_NETWORKS", "127.0.0.0/8").start().await;
    let fake = Fake::start().await;
    let key = mesh.create_key("acme", "alice", TENANT_ROLES).await;
    let alice = Rpc::new(&mesh, Wire::Grpc, Some(&key));
    let rival = mesh.create_key("rival", "alice", TENANT_ROLES).await;
    let bob = mesh.create_key("acme", "bob", &["user"]).await;
    let requests = furnish(&mesh, &fake, &key, &alice).await;

    // What Alice can read, less what others' own activity may rightly change.
    let holdings = async || {
        let moving = ["Status", "Audit", "Quality", "Record", "ListRuns"];
        let mut seen = BTreeMap::new();
        for method in methods(true) {
            let name = method.name().to_owned();
            let reads = name.starts_with("Get") || name.starts_with("List");
            if reads && !moving.iter().any(|part| name.contains(part)) {
                for (index, fields) in requests.iter().enumerate() {
                    seen.insert((name.clone(), index), alice.call(&method, fields).await.ok());
                }
            }
        }
        seen
    };
    let before = holdings().await;
    let telling =
        |mark| before.values().flatten().filter(|it| it.to_string().contains(mark)).count();
    assert!(telling(OF_USER) >= 10 && telling(OF_TENANT) >= 10, "the requests miss their mark");

    let caller = alice.must("GetStatus", json!({})).await["caller"].clone();
    let caller = DynamicMessage::deserialize(
        descriptors().get_message_by_name("reins.v1.Caller").unwrap(),
        caller,
    );
    let forged_caller = BASE64_STANDARD_NO_PAD.encode(caller.unwrap().encode_to_vec());
    for (key, hidden) in [(rival, &[OF_USER, OF_TENANT][..]), (bob, &[OF_USER])] {
        let walks = Wire::ALL.map(async |wire| {
            let mut intruder = Rpc::new(&mesh, wire, Some(&key));
            intruder.headers.insert(reins_mesh::CALLER_METADATA, forged_caller.parse().unwrap());
            for (method, fields) in
                methods(true).iter().flat_map(|it| requests.iter().map(move |f| (it, f)))
            {
                let outcome = format!("{:?}", intruder.call(method, fields).await);
                let leaked = hidden.iter().any(|mark| outcome.contains(mark));
                assert!(!leaked, "{} by {wire:?} showed {hidden:?}: {outcome}", method.name());
            }
        });
        futures::future::join_all(walks).await;
        for (rpc, after) in holdings().await {
            assert_eq!(after, before[&rpc], "what {rpc:?} returns has changed");
        }
    }
    assert!(fake.requests("/tools/send").is_empty());
}
