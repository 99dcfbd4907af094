//! Documents in runs: who reads them, and what reaches the model.

use reins_proto::v1::RunState;
use serde_json::json;

use super::*;

const REFUNDS: &str =
    "# Refunds\n\n## Time\n\nA refund takes 30 days.\n\n## Gifts\n\nVouchers never expire.\n";

async fn put(mesh: &Mesh, collection: &str, name: &str, text: &str, flags: &[&str]) {
    mesh.cli([&["knowledge", "add", collection, &mesh.file(name, text)], flags].concat())
        .await
        .ok();
}

async fn a_passage_is_cited_corrected_and_deleted(mesh: Mesh) {
    let fake = Fake::start().await;
    fake.script([Reply::text("Noted")]);
    put(&mesh, "policies", "refunds.md", REFUNDS, &[]).await;
    mesh.apply(&(fake.assistant(&[]) + "knowledge: [policies]\n")).await;
    ask(&mesh, "Good morning", &["--session", "s"]).await;
    assert!(!last_prompt(&fake).contains("<documents>"));

    let source = json!({
        "id": "policies#1", "collection": "policies", "document": "refunds.md",
        "headings": ["Refunds", "Time"], "text": "A refund takes 30 days.", "page": 0, "score": 0.0,
    });
    let passage = "<passage id=\"policies#1\" document=\"refunds.md\" section=\"Refunds / Time\">";
    for _ in 0..2 {
        let run = ask(&mesh, "How many days does a refund take?", &["--session", "s"]).await;
        assert_eq!(run["sources"][0], source);
        assert_eq!(
            last_prompt(&fake).matches(&format!("{passage}\nA refund takes 30 days.\n")).count(),
            1
        );
    }

    put(&mesh, "policies", "refunds.md", &REFUNDS.replace("30", "14"), &[]).await;
    ask(&mesh, "Thanks", &["--session", "s"]).await;
    assert_eq!(last_prompt(&fake).matches("takes 14 days").count(), 1);
    assert!(!last_prompt(&fake).contains("30 days"));

    assert_eq!(mesh.cli(["knowledge", "delete", "policies"]).json().await, serde_json::json!({}));
    let run = ask(&mesh, "How many days does a refund take?", &["--session", "s"]).await;
    assert!(!last_prompt(&fake).contains("14 days"));
    assert_eq!(run["warnings"], json!(["there is no collection of documents named `policies`"]));
}

#[tokio::test]
async fn a_passage_is_cited_corrected_and_deleted_on_sqlite() {
    a_passage_is_cited_corrected_and_deleted(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server at REINS_TEST_POSTGRES"]
async fn a_passage_is_cited_corrected_and_deleted_on_postgres() {
    a_passage_is_cited_corrected_and_deleted(Mesh::builder().postgres().start().await).await;
}

#[tokio::test]
async fn the_model_searches_for_more_and_a_correction_reaches_that_result() {
    let (fake, mesh) = assistant("knowledge: [policies]\n").await;
    put(&mesh, "policies", "refunds.md", REFUNDS, &[]).await;
    put(&mesh, "other", "other.md", "Vouchers are secret.", &[]).await;
    fake.script([
        Reply::call("search_knowledge", json!({"query": "voucher"})),
        Reply::text("Never"),
    ]);
    let run = ask(&mesh, "My present?", &["--session", "s"]).await;
    assert_eq!(each(&run["sources"], "text"), ["Vouchers never expire."]);
    assert!(last_prompt(&fake).contains("never expire") && !last_prompt(&fake).contains("secret"));
    let shown = mesh.cli(["runs", "show", run["id"].as_str().unwrap()]).await.ok();
    assert!(shown.contains("policies#2 refunds.md › Refunds › Gifts"), "{shown}");

    put(&mesh, "policies", "refunds.md", &REFUNDS.replace("never expire", "expire in May"), &[])
        .await;
    ask(&mesh, "Thanks", &["--session", "s"]).await;
    let results = fake.model_requests().pop().unwrap().texts("tool");
    assert!(results[0].contains("expire in May") && !last_prompt(&fake).contains("never expire"));
}

#[tokio::test]
async fn a_collection_is_read_only_within_its_tenant_and_roles() {
    let (fake, mesh) = assistant("knowledge: [pay]\n").await;
    put(&mesh, "pay", "pay.md", "The bonus is 900 EUR.", &[]).await;
    let clerk = mesh.create_key("default", "clerk", &["user"]).await;
    let manager = mesh.create_key("default", "manager", &["user", "hr"]).await;
    let stranger = mesh.create_key("other", "admin", &["admin"]).await;
    let reads = async |key: &str| {
        fake.script([
            Reply::call("search_knowledge", json!({"query": "bonus"})),
            Reply::text("OK"),
        ]);
        ask(&mesh, "What is the bonus?", &["--api-key", key, "--session", "s"]).await;
        last_prompt(&fake).contains("900")
    };
    assert!(reads(&clerk).await);

    mesh.cli(["knowledge", "add", "pay", "--role", "hr"]).await.ok();
    put(&mesh, "pay", "more.md", "Leave is 30 days.", &[]).await;
    assert!(!reads(&clerk).await && reads(&manager).await);
    for key in [&clerk, &stranger] {
        mesh.cli(["knowledge", "search", "pay", "bonus"])
            .key(key)
            .await
            .fails(2, "no collection `pay`");
        assert!(!mesh.cli(["knowledge", "list"]).key(key).await.ok().contains("pay"));
    }
    assert!(
        !mesh
            .cli(["conversations", "show", "s"])
            .key(&clerk)
            .json()
            .await
            .to_string()
            .contains("900")
    );
    mesh.cli(["knowledge", "add", "pay", "--everyone"]).key(&manager).await.fails(1, "admin");
    mesh.cli(["knowledge", "delete", "pay"]).key(&manager).await.fails(1, "admin");
}

#[tokio::test]
async fn documents_are_untrusted_unless_their_collection_says_otherwise() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent =
        "---\n{kind: Agent, name: assistant, model: main, tools: [forget], knowledge: [policies]}";
    mesh.apply(&(fake.model("main") + agent)).await;
    for (flags, state) in [(&[][..], RunState::Waiting), (&["--trusted"], RunState::Succeeded)] {
        put(&mesh, "policies", "refunds.md", REFUNDS, flags).await;
        fake.script([Reply::call("forget", json!({"id": "x"})), Reply::text("OK")]);
        assert_eq!(mesh.run("assistant", "When do vouchers expire?").await.state(), state);
    }
}

#[tokio::test]
async fn a_passage_that_a_correction_splits_is_replaced_by_both_parts() {
    let (fake, mesh) = assistant("knowledge: [policies]\n").await;
    let text = |filler, days| {
        let sentences =
            String::from_iter((0..filler).map(|n| format!("Shelf {n} is dusted each week. ")));
        format!("# Shop\n\n{sentences}\n\nA refund takes {days} days.")
    };
    put(&mesh, "policies", "shop.md", &text(25, 30), &[]).await;
    ask(&mesh, "How many days does a refund take?", &["--session", "s"]).await;
    put(&mesh, "policies", "shop.md", &text(33, 5), &[]).await;
    mesh.apply(&(fake.assistant(&[]) + "knowledge: [policies]\nmemory: {knowledge_tokens: 0}\n"))
        .await;
    ask(&mesh, "Thanks", &["--session", "s"]).await;
    assert!(last_prompt(&fake).contains("takes 5 days") && last_prompt(&fake).contains("Shelf 32"));
    assert_eq!(last_prompt(&fake).matches("<passage ").count(), 2);
}
