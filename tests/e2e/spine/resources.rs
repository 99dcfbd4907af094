//! `reins apply`, `get`, `delete` and `rollback`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn what_get_prints_applies_again_with_no_new_version() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let file = mesh
        .file("a.yaml", fake.assistant(&[("查询", "idempotent-write")]) + "limits: {timeout: 90s}");
    assert_eq!(
        mesh.cli(["apply", "-f", &file, "--dry-run"]).await.ok().matches("created").count(),
        3
    );
    assert_eq!(mesh.cli(["get", "all"]).json().await["resources"], json!([]));
    assert_eq!(
        mesh.cli(["apply", "-f", &file]).await.ok().matches("created (version 1)").count(),
        3
    );

    let printed = mesh.cli(["get", "all", "--yaml"]).await.ok();
    let again = mesh.cli(["apply", "-f", "-"]).stdin(printed).await.ok();
    assert_eq!(again.matches("unchanged (version 1)").count(), 3, "{again}");
    assert!(mesh.cli(["get", "tool", "查询"]).await.ok().contains("effect: idempotent-write\n"));
    assert!(mesh.cli(["get", "agents"]).await.ok().contains("assistant"));
}

#[tokio::test]
async fn a_file_with_one_bad_resource_applies_none_and_names_the_line() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let good = fake.assistant(&[("lookup", "read")]);
    let next = good.lines().count() + 1;
    // Each is found in another place: the client, the runtime and the registry.
    for (bad, line, complaint) in [
        ("limts: {}", next, "unknown key `limts`; did you mean `limits`?"),
        ("---\nkind: Agent\nname: b\nmodel: absent", next + 3, "Agent b: model:"),
        ("---\nkind: Tool\nname: t\nhttp:\n  url: nonsense", next + 4, "Tool t: http.url:"),
    ] {
        let file = mesh.file("a.yaml", format!("{good}{bad}\n"));
        mesh.cli(["apply", "-f", &file]).await.fails(2, &format!("a.yaml:{line}: {complaint}"));
        assert_eq!(mesh.cli(["get", "all"]).json().await["resources"], json!([]));
    }
}

#[tokio::test]
async fn rollback_makes_an_earlier_version_the_one_that_runs() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("done")]);
    mesh.apply(&fake.assistant(&[])).await;
    mesh.cli(["rollback", "assistant"]).await.fails(2, "only one version");
    mesh.apply(&fake.assistant(&[]).replace("You help.", "You hinder.")).await;

    assert!(mesh.cli(["rollback", "assistant"]).await.ok().contains("now version 3"));
    assert_eq!(mesh.run("assistant", "hi").await.agent_version, 3);
    assert!(fake.model_requests()[0].body.contains("You help."));
    assert!(
        mesh.cli(["get", "agent", "assistant", "--version", "2"]).await.ok().contains("hinder")
    );
}

#[tokio::test]
async fn a_resource_is_deleted_only_when_nothing_needs_it() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.assistant(&[])).await;
    mesh.cli(["delete", "model", "main"]).await.fails(1, "assistant");
    mesh.cli(["delete", "agent", "assistant"]).await.ok();
    mesh.cli(["delete", "model", "main"]).await.ok();
    mesh.cli(["get", "model", "main"]).await.fails(2, "main");
}

#[tokio::test]
async fn the_readmes_agent_applies() {
    let readme = include_str!("../../../README.md");
    let yaml = readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let mesh = Mesh::start().await;
    mesh.cli(["secrets", "set", "openai", "--host", "api.openai.com"]).stdin("unused").await.ok();
    let output = mesh.cli(["apply", "-f", "-"]).stdin(yaml).await;
    assert_eq!(output.stderr, "");
    assert!(output.ok().contains("Agent assistant created"));
}
