//! Conversations, and fitting them into the window.

use std::sync::atomic::{AtomicUsize, Ordering};

use reins_proto::v1::{Ending, RunState};
use serde_json::json;

use super::*;

const SESSION: [&str; 2] = ["--session", "chat"];

/// An `assistant` whose model has a small window.
async fn narrow(fake: &Fake, window: usize) -> Mesh {
    let mesh = Mesh::start().await;
    mesh.apply(&(fake.assistant(&[("lookup", "read")]) + "limits: {max_turns: 200}\n")).await;
    mesh.apply(&format!("{}context_window: {window}\n", fake.model("main"))).await;
    mesh
}

fn is_summary(request: &Received) -> bool {
    request.texts("system").concat().starts_with("Summarize")
}

/// Has the model look something up `steps` times, then give `last`. Each result has 1 KB.
fn look_up(fake: &Fake, steps: usize, last: Reply) {
    let step = AtomicUsize::new(0);
    fake.on_model(move |request| match is_summary(request) {
        true => Reply::text("Many pages were read."),
        false => match step.fetch_add(1, Ordering::SeqCst) {
            step if step < steps => Reply::call("lookup", json!({"page": step})),
            _ => last.clone(),
        },
    });
    fake.on("/tools/lookup", |request| {
        Reply::json(json!({"of": request.json(), "text": "Some words on a page. ".repeat(46)}))
    });
}

#[tokio::test]
async fn nine_in_ten_prompts_of_a_long_run_extend_the_one_before() {
    let fake = Fake::start().await;
    let mesh = narrow(&fake, 8192).await;
    look_up(&fake, 100, Reply::text("Done"));
    let run = mesh.run("assistant", "Read every page").await;
    assert_eq!(run.output, "Done", "{}", run.error);

    let (summaries, steps): (Vec<_>, Vec<_>) =
        fake.model_requests().into_iter().partition(is_summary);
    let prompts: Vec<_> = steps.iter().map(Received::messages).collect();
    let extending = prompts.windows(2).filter(|pair| pair[1].starts_with(&pair[0])).count();
    println!("{extending} of 100 steps extend the prompt, with {} summaries", summaries.len());
    assert!((90..100).contains(&extending) && !summaries.is_empty());
    assert!(steps.iter().all(|step| step.texts("user").concat().ends_with("Read every page")));
    let trace = mesh.cli(["runs", "show", &run.id]).await.ok();
    assert!(trace.contains("summar"), "{trace}");
}

#[tokio::test]
async fn a_result_with_a_token_in_every_byte_does_not_overrun_the_window() {
    let fake = Fake::start().await;
    let mesh = narrow(&fake, 4000).await;
    fake.script([Reply::call("lookup", json!({})), Reply::text("Done")]);
    fake.on("/tools/lookup", |_| Reply::json(json!(vec![7; 2200])));
    assert_eq!(mesh.run("assistant", "Read the numbers").await.output, "Done");
    let result = fake.model_requests().pop().unwrap().texts("tool").concat();
    assert!(result.starts_with("[7,7,") && result.len() < 3000, "{} bytes", result.len());
}

#[tokio::test]
async fn a_compacted_context_is_the_same_after_a_crash() {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = narrow(&fake, 3000).await;
    add(&mesh, "Every page is numbered", &[]).await;
    look_up(&fake, 30, Reply::text("Done").held(&gate));
    let run = ask(&mesh, "Read every page", &["--detach"]).await;
    gate.reached(1).await;
    add(&mesh, "A page may be missing", &[]).await;
    mesh.crash("memory", Signal::KILL).await;
    mesh.crash("runtime", Signal::KILL).await;
    gate.reached(2).await;
    gate.open();
    mesh.run_reaches(run["id"].as_str().unwrap(), RunState::Succeeded).await;

    let [.., before, after] = &fake.model_requests()[..] else { panic!("too few requests") };
    assert_eq!(before.messages(), after.messages());
    assert!(after.body.contains("Many pages were read.") && after.body.contains("is numbered"));
}

#[tokio::test]
async fn the_next_turn_extends_the_prompt_with_what_was_recalled() {
    let (fake, mesh) = assistant("").await;
    add(&mesh, "Zhang San prefers afternoons", &[]).await;
    ask(&mesh, "Is Zhang San free?", &SESSION).await;
    ask(&mesh, "Thanks", &SESSION).await;
    let [first, second] = &fake.model_requests()[..] else { panic!("not two requests") };
    assert!(first.body.contains("prefers afternoons"));
    assert!(second.messages().starts_with(&first.messages()));
}

#[tokio::test]
async fn old_turns_become_a_summary_or_are_trimmed_if_that_fails() {
    let fake = Fake::start().await;
    let mesh = narrow(&fake, 2000).await;
    for (session, summary, expected) in [
        ("works", Reply::text("They spoke of 张三."), "They spoke of 张三."),
        ("fails", Reply::status(400, "no"), "left out"),
    ] {
        fake.on_model(move |request| match is_summary(request) {
            true => summary.clone(),
            false => Reply::text(&"很长的回答。".repeat(60)),
        });
        for turn in 0..5 {
            ask(&mesh, &format!("Question {turn}"), &["--session", session]).await;
        }
        let prompt = fake.model_requests().pop().unwrap().texts("user").concat();
        assert!(prompt.contains(expected) && !prompt.contains("Question 0"), "{prompt}");
        listed(&mesh, &["conversations", "show", session], "messages", 10).await;
    }
}

#[tokio::test]
async fn a_message_that_cannot_fit_is_refused_before_any_model_call() {
    let fake = Fake::start().await;
    let mesh = narrow(&fake, 2000).await;
    let run = mesh.run("assistant", &"请把会议纪要整理成摘要。".repeat(200)).await;
    assert_eq!(run.ending(), Ending::ContextOverflow);
    assert!(run.error.contains("shorten the message"), "{}", run.error);
    assert!(fake.model_requests().is_empty());
}

#[tokio::test]
async fn a_conversation_has_state_and_can_be_listed_read_and_deleted() {
    let (fake, mesh) = assistant("").await;
    mesh.cli(["conversations", "state", "chat", "order=A=17", "lang=中文"]).await.ok();
    ask(&mesh, "Where is it?", &SESSION).await;
    assert!(last_request(&fake).contains(r#"{"lang":"中文","order":"A=17"}"#));
    listed(&mesh, &["conversations", "show", "chat"], "messages", 2).await;
    let state = mesh.cli(["conversations", "state", "chat", "--remove", "lang"]).await.ok();
    assert_eq!(state, "order=A=17\n");
    let too_much = format!("more={}", "x".repeat(9000));
    mesh.cli(["conversations", "state", "chat", &too_much]).await.fails(2, "8 KiB");

    assert!(mesh.cli(["conversations", "list"]).await.ok().contains("Where is it?"));
    let shown = mesh.cli(["conversations", "show", "chat"]).await.ok();
    assert_eq!(shown, "user: Where is it?\nassistant: Noted\n");
    for action in ["show", "state", "delete"] {
        mesh.cli(["conversations", action, "chat", "--user", "bob"])
            .await
            .fails(2, "no conversation");
    }

    mesh.cli(["conversations", "delete", "chat"]).await.ok();
    ask(&mesh, "Hello", &SESSION).await;
    let prompt = fake.model_requests().pop().unwrap().body;
    assert!(!prompt.contains("Where is it?") && !prompt.contains("A=17"));
}
