use reins_proto::v1::{Message, RunPaused, TextDelta};

use super::*;

fn output(after: i64, answered: usize) -> Output {
    let id = ResponseId { after, answered, ..ResponseId::default() };
    let mut output = Output { wants_deltas: true, ..Output::new(id, String::new()) };
    record(
        &mut output,
        Kind::RunAccepted(RunAccepted { run_id: "run".into(), ..Default::default() }),
    );
    output
}

fn record(output: &mut Output, kind: Kind) {
    output.take(Update::Event(RunEvent {
        sequence: output.cursor + 1,
        time: None,
        kind: Some(kind),
    }));
}

fn write(output: &mut Output, attempt: i32, pieces: &[&str]) {
    for piece in pieces {
        output.take(Update::Delta(TextDelta { step: 1, attempt, text: (*piece).into() }));
    }
}

fn reply(output: &mut Output, text: &str) {
    let message = Some(Message { text: text.into(), ..Default::default() });
    record(output, Kind::ModelReplied(ModelReplied { step: 1, message, ..Default::default() }));
}

fn pause(output: &mut Output, calls: &[&str]) {
    let call = |id: &&str| PendingCall {
        call_id: (*id).into(),
        kind: PendingKind::Result.into(),
        ..Default::default()
    };
    record(output, Kind::RunPaused(RunPaused { pending_calls: calls.iter().map(call).collect() }));
}

/// The pieces as a client gets them, with `|` where a message ends.
fn sent(output: &Output) -> String {
    let piece = |change: &Change| match change {
        Change::Grew(_, text) => text.clone(),
        Change::Closed(_) => "|".into(),
        _ => String::new(),
    };
    output.changes.iter().map(piece).collect()
}

#[test]
fn text_that_comes_again_is_sent_once() {
    let mut output = output(0, 0);
    write(&mut output, 0, &["你好", " there"]);
    output.rewind();
    write(&mut output, 0, &["你", "好 th"]);
    write(&mut output, 1, &["你好 there, Li"]);
    reply(&mut output, "你好 there, Li.");
    assert_eq!(sent(&output), "你好 there, Li.|");
}

#[test]
fn an_attempt_that_departs_gets_a_message_of_its_own() {
    let mut output = output(0, 0);
    write(&mut output, 0, &["It is ", "red"]);
    write(&mut output, 1, &["It is ", "blue"]);
    reply(&mut output, "No.");
    assert_eq!(sent(&output), "It is red|It is blue|No.|");
    let ids = Vec::from_iter(output.items.iter().map(Item::id));
    assert_eq!(ids, ["msg_run_1", "msg_run_1_2", "msg_run_1_3"]);
    let is_answer = |item: &Item| matches!(item, Item::Message { phase: Phase::Answer, .. });
    assert_eq!(Vec::from_iter(output.items.iter().map(is_answer)), [false, false, true]);
}

#[test]
fn a_response_ends_only_at_a_pause_that_is_news() {
    for (answered, last) in [(2, &["c"][..]), (1, &["b"]), (2, &["b", "c"])] {
        let mut output = output(2, answered);
        pause(&mut output, &["a", "b"]);
        pause(&mut output, &["a", "b"]);
        if answered == 2 {
            pause(&mut output, &["b"]);
        }
        assert!(output.has_begun() && output.outcome.is_none());
        pause(&mut output, last);
        assert!(output.outcome.is_some() && output.items.len() == last.len());
    }
}
