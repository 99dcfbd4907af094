//! Commands at a real pseudo-terminal.

use serde_json::json;

use super::waiting::sender;
use crate::support::*;

#[tokio::test]
async fn chat_asks_before_each_write_and_takes_nothing_typed_earlier_for_the_answer() {
    let (fake, mesh) = sender().await;
    let mut terminal = Terminal::start(mesh.cli(["chat", "assistant"]));
    terminal.answer("> ", "mail him\nyes, the one in sales\n").await;
    terminal.answer("Approve?", "\n").await;
    terminal.answer("Approve?", "n wrong person\n").await;
    terminal.expect("Result: ").await;
    terminal.expect("wrong person").await;
    assert!(fake.requests("/tools/send").is_empty());

    terminal.answer("> ", "mail him now\n").await;
    terminal.answer("Approve?", "y\n").await;
    terminal.expect("Result: ").await;
    assert_eq!(fake.requests("/tools/send")[0].json(), json!({"to": "zhang"}));
    terminal.answer("> ", "/exit\n").await;
    assert_eq!(terminal.exit().await, 0);
}

#[tokio::test]
async fn an_interrupt_in_chat_cancels_the_turn_and_the_chat_goes_on() {
    let ((fake, mesh), never) = (sender().await, Gate::default());
    fake.script([Reply::call("absent", json!({})), Reply::text("late").held(&never)]);
    let mut terminal = Terminal::start(mesh.cli(["chat", "assistant"]));
    terminal.answer("> ", "think\n").await;
    terminal.expect("← absent").await;
    signal(terminal.pid(), Signal::INT);
    terminal.expect("was cancelled").await;
    fake.script([Reply::text("back again")]);
    terminal.answer("> ", "hello\n").await;
    terminal.expect("back again").await;
}

#[tokio::test]
async fn a_secret_that_is_typed_is_not_echoed() {
    let mesh = Mesh::start().await;
    let mut terminal = Terminal::start(mesh.cli(["secrets", "set", "key", "--host", "a.invalid"]));
    terminal.answer("Value of key: ", "hush-hush\n").await;
    assert!(!terminal.expect("is set").await.contains("hush"));
}
