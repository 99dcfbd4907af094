//! `reins demo`, and its files as an example.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_demo_needs_no_set_up_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let output = Cli::new(&dir.path().join("home"), ["demo"]).env("TMPDIR", dir.path()).await;
    assert!(output.stderr.contains("send_email needs approval"), "{output}");
    assert!(output.stderr.contains("the demo's mail server got"), "{output}");
    let shown = output.ok();
    for expected in [
        "scripted model",
        "Is Zhang San free for a meeting next week?",
        "Yes. Zhang San prefers afternoons, and is free on 2",
        "帮我查一下张三下周有没有空开会",
        "有空。张三喜欢下午开会",
        "tool     query_calendar",
        "memories recalled: 2",
        "approved by admin",
        "approved_before_write",
        "tool.dispatch",
    ] {
        assert!(shown.contains(expected), "{expected}:\n{shown}");
    }
    let left: Vec<_> = super::launcher::files_under(dir.path());
    assert!(left.is_empty(), "{left:?}");
}

#[tokio::test]
async fn one_flag_and_the_providers_key_switch_the_demo_to_a_real_model() {
    let (fake, home) = (Fake::start().await, tempfile::tempdir().unwrap());
    let week = json!({"person": "张三", "start": "2030-01-07", "end": "2030-01-08"});
    fake.script([Reply::call("query_calendar", week), Reply::text("On Tuesday.")]);
    let demo = || Cli::new(home.path(), ["demo", "When?", "--model", "deepseek:some-model"]);
    demo().await.fails(2, "DEEPSEEK_API_KEY");

    let demo = demo().env("DEEPSEEK_API_KEY", "sk-test").env("DEEPSEEK_BASE_URL", fake.url("/v1"));
    assert_eq!(demo.json().await["runs"][0]["output"], "On Tuesday.");
    let last = fake.model_requests().pop().unwrap();
    assert_eq!(last.header("authorization"), Some("Bearer sk-test"));
    assert_eq!(last.json()["model"], "some-model");
    assert!(last.texts("tool")[0].contains("2030-01-08 14:00-17:00"));
}

#[tokio::test]
async fn the_demos_folder_applies_without_a_warning() {
    let (mesh, folder) =
        (Mesh::start().await, concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/demo"));
    let output = mesh.cli(["apply", "-f", folder]).await;
    assert_eq!(output.stderr, "");
    assert!(output.ok().contains("Agent scheduler created"));
    mesh.cli(["memory", "import", &format!("{folder}/memories.jsonl")]).await.ok();
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn the_manuals_grpcurl_commands_list_the_api_and_run_the_demos_agent() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("On Tuesday.")]);
    let agent = include_str!("../../../examples/demo/scheduler.yaml");
    mesh.apply(&format!("{agent}{}", fake.model("main"))).await;

    let manual = include_str!("../../../docs/api.md");
    let commands = manual.split("```").find_map(|block| block.strip_prefix("sh\n")).unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", commands]).env("REINS_HOME", mesh.home.root());
    let printed = Process::start(shell, std::process::Stdio::null()).exit().await.ok();
    assert!(printed.contains("\nreins.v1.RunService\n"), "{printed}");
    assert!(printed.contains(r#""output": "On Tuesday.""#), "{printed}");
}
