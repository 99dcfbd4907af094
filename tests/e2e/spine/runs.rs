//! `reins run`, `chat` and `runs`.

use serde_json::json;

use crate::support::*;

/// A mesh whose `assistant` has the read tool `lookup`, and whose model gives these replies.
async fn scripted(replies: impl IntoIterator<Item = Reply>) -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script(replies);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    (fake, mesh)
}

async fn only_run(mesh: &Mesh) -> String {
    let listed = mesh.cli(["runs", "list"]).json().await;
    assert_eq!(listed["runs"].as_array().unwrap().len(), 1, "{listed}");
    listed["runs"][0]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_run_shows_its_tool_steps_and_prints_only_the_answer_on_standard_output() {
    let (fake, mesh) =
        scripted([Reply::call("lookup", json!({"who": "张三"})), Reply::text("张三 is free")])
            .await;
    let output = mesh.cli(["run", "assistant", "张三有空吗"]).env("TZ", "Asia/Shanghai").await;
    assert!(output.stderr.contains(r#"→ lookup {"who":"张三"}"#), "{output}");
    assert!(output.stderr.contains("← lookup"), "{output}");
    assert_eq!(output.ok(), "张三 is free\n");

    let last = fake.model_requests().pop().unwrap();
    assert!(last.texts("tool")[0].contains(r#"{"echo":{"who":"张三"}}"#));
    let (turn, year) = (&last.texts("user")[0], jiff::ZonedDateTime::now().year());
    assert!(turn.contains("Asia/Shanghai") && turn.ends_with("张三有空吗"), "{turn}");
    assert!((year - 1..=year + 1).any(|year| turn.contains(&format!("{year}-"))), "{turn}");

    let id = only_run(&mesh).await;
    let run = mesh.cli(["runs", "show", &id]).json().await;
    assert_eq!(
        (&run["state"], &run["output"]),
        (&json!("RUN_STATE_SUCCEEDED"), &json!("张三 is free"))
    );
    assert_eq!(mesh.cli(["runs", "watch", &id]).await.ok(), "张三 is free\n");
    assert_eq!(
        mesh.cli(["runs", "feedback", &id, "--good"]).json().await["feedback"]["score"],
        1.0
    );
}

#[tokio::test]
async fn an_answer_streams_and_survives_a_crash_of_the_gateway_without_repeating() {
    let (gate, words) = (Gate::default(), "word ".repeat(400));
    let reply = Reply::pieces(["begun ", &words, "ended"]).held_after(2, &gate);
    let (fake, mesh) = scripted([reply]).await;
    let mut run = mesh.cli(["run", "assistant", "hi"]).spawn();
    run.printed("begun word").await;
    mesh.crash("gateway", Signal::KILL).await;
    gate.open();
    assert_eq!(run.exit().await.ok(), format!("begun {words}ended\n"));
    assert_eq!(fake.model_requests().len(), 1);
}

#[tokio::test]
async fn a_followed_run_is_found_again_after_the_whole_mesh_is_killed_and_started_anew() {
    let gate = Gate::default();
    let (fake, mut mesh) =
        scripted([Reply::call("lookup", json!({})), Reply::text("done").held(&gate)]).await;
    let mut run = mesh.cli(["run", "assistant", "hi"]).spawn();
    gate.reached(1).await;
    mesh.launcher.kill();
    run.printed("trying again").await;
    gate.open();
    mesh.restart().await;

    let output = run.exit().await;
    assert_eq!(output.stderr.matches("→ lookup").count(), 1, "{output}");
    assert_eq!(output.ok(), "done\n");
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
}

#[tokio::test]
async fn an_interrupt_leaves_the_run_going_and_only_cancel_stops_it() {
    let gate = Gate::default();
    let (_fake, mesh) =
        scripted([Reply::call("lookup", json!({})), Reply::text("late").held(&gate)]).await;
    let mut run = mesh.cli(["run", "assistant", "hi"]).spawn();
    run.printed("← lookup").await;
    run.signal(Signal::INT);
    run.exit().await.fails(130, "reins runs watch");

    let id = only_run(&mesh).await;
    assert_eq!(mesh.cli(["runs", "show", &id]).json().await["state"], "RUN_STATE_RUNNING");
    mesh.cli(["runs", "cancel", &id]).await.ok();
    mesh.cli(["runs", "watch", &id]).await.fails(1, "cancelled");
    assert!(mesh.cli(["runs", "list", "--state", "cancelled"]).await.ok().contains(&id));
}

#[tokio::test]
async fn a_detached_run_with_a_request_id_is_started_once() {
    let (_fake, mesh) = scripted([Reply::text("done")]).await;
    let start =
        || mesh.cli(["run", "assistant", "-", "--detach", "--request-id", "r1"]).stdin("hi\n");
    assert_eq!(start().await.ok(), start().await.ok());
    assert_eq!(mesh.cli(["runs", "watch", &only_run(&mesh).await]).json().await["input"], "hi");
}

#[tokio::test]
async fn the_list_of_runs_is_narrowed_by_agent_and_time() {
    let (_fake, mesh) = scripted([Reply::text("done")]).await;
    mesh.apply("kind: Agent\nname: other\nmodel: main\n").await;
    let (first, second) = (mesh.run("assistant", "hi").await, mesh.run("other", "hi").await);
    for (flags, expected) in [
        (["--since", "1h"], [true, true]),
        (["--agent", "other"], [false, true]),
        (["--since", "1ms"], [false, false]),
    ] {
        let listed = mesh.cli([["runs", "list"], flags].concat()).await.ok();
        assert_eq!([&first, &second].map(|run| listed.contains(&run.id)), expected, "{listed}");
    }
}

#[tokio::test]
async fn chat_and_session_carry_the_conversation_for_one_user_only() {
    let (fake, mesh) = scripted([]).await;
    fake.on_model(|request| Reply::text(&format!("turn {}", request.texts("user").len())));
    let chat = mesh.cli(["chat", "assistant", "--session", "s", "--user", "li"]);
    assert_eq!(chat.stdin("one\n\ntwo\n").await.ok(), "turn 1\nturn 2\n");
    let run_as = |user| mesh.cli(["run", "assistant", "more", "--session", "s", "--user", user]);
    assert_eq!(run_as("li").await.ok(), "turn 3\n");
    assert_eq!(run_as("wang").await.ok(), "turn 1\n");
}

#[tokio::test]
async fn the_trace_marks_the_calls_that_failed_and_includes_children() {
    let (fake, mesh) = scripted([]).await;
    fake.on("/tools/lookup", |_| Reply::status(400, "no such record"));
    fake.on_model(|request| match (request.body.contains("You dig."), request.step()) {
        (false, 0) => Reply::calls([("invented", json!({})), ("ask", json!({"task": "dig"}))]),
        (true, 0) => Reply::call("lookup", json!({})),
        _ => Reply::text("gave up"),
    });
    mesh.apply(
        "- {kind: Agent, name: digger, model: main, instructions: You dig., tools: [lookup]}\n\
         - {kind: Tool, name: ask, description: Asks the digger, agent: digger, effect: read}\n\
         - {kind: Agent, name: boss, model: main, tools: [ask]}",
    )
    .await;
    let run = mesh.run("boss", "go").await;
    let trace = mesh.cli(["runs", "show", &run.id]).await.ok();
    let line = |with: &str| {
        trace.lines().find(|line| line.contains(with)).unwrap_or_else(|| panic!("{with}:\n{trace}"))
    };
    assert!(line("boss v1").contains("400 tokens in, 40 out"), "{trace}");
    assert!(line("✗ invalid").starts_with("│  └─ "), "{trace}");
    assert!(line("digger v1").starts_with("│  ├─ run "), "{trace}");
    assert!(line("no such record").starts_with("│  │  │  └─ ✗ failed"), "{trace}");
}

#[tokio::test]
async fn chinese_that_json_escapes_is_shown_as_characters() {
    let arguments = json!(r#"{"who": "\u5f20\u4e09\u202e\u001b"}"#);
    let (fake, mesh) = scripted([Reply::call("lookup", arguments), Reply::text("done")]).await;
    fake.on("/tools/lookup", |_| Reply::status(200, r#"{"free": "\u5468\u4e8c"}"#));
    let steps = mesh.cli(["run", "assistant", "hi"]).await.stderr;
    let id = only_run(&mesh).await;
    for shown in [steps, mesh.cli(["runs", "show", &id]).await.ok()] {
        assert!(shown.contains(r"张三\u202e\u001b") && shown.contains("周二"), "{shown}");
    }
}

#[tokio::test]
async fn a_model_cannot_steer_the_terminal() {
    let text = "a\u{1b}[2J\u{9b}\u{202e}b";
    let (_fake, mesh) = scripted([Reply::call("lookup", json!(text)), Reply::text(text)]).await;
    let mut shown = mesh.cli(["run", "assistant", text]).await.to_string();
    let id = only_run(&mesh).await;
    for args in [&["runs", "list"][..], &["runs", "show", &id], &["runs", "show", &id, "--json"]] {
        shown += &mesh.cli(args).await.ok();
    }
    assert!(
        shown.contains(r"a\u{1b}[2J") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
        "{shown:?}"
    );
    assert_eq!(mesh.cli(["runs", "show", &id]).json().await["output"], text);
}

#[tokio::test]
async fn an_unknown_agent_or_run_is_bad_input() {
    let mesh = Mesh::start().await;
    mesh.cli(["run", "nobody", "hi"]).await.fails(2, "nobody");
    mesh.cli(["runs", "show", "nothing"]).await.fails(2, "nothing");
    mesh.cli(["runs", "watch", "nothing"]).await.fails(2, "nothing");
}

#[tokio::test]
async fn an_unreachable_model_fails_the_run_and_says_where_it_looked() {
    let mesh = Mesh::start().await;
    // Bound and not listening, so that the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    mesh.apply(&format!(
        "- {{kind: Model, name: m, api: openai-chat, model: x, max_retries: 0, base_url: 'http://{address}'}}\n\
         - {{kind: Agent, name: a, model: m}}"
    ))
    .await;
    let output = mesh.cli(["run", "a", "hi", "--json"]).await;
    output.fails(1, &address);
    assert_eq!(output.json()["ending"], "ENDING_MODEL_ERROR");
    let tested = mesh.cli(["models", "test", "m"]).await;
    assert!(tested.code == 1 && tested.stdout.contains(&address), "{tested}");
}
