//! Calls, approvals and writes.

use super::*;

#[test]
fn parallel_results_reach_the_model_in_the_order_of_their_calls() {
    let mut harness = Harness::with(Limits { max_parallel_calls: Some(2), ..Limits::default() });
    harness.reply("", &[("a", "read"), ("b", "read"), ("c", "read")]);
    assert_eq!(harness.machine.effects(), ["a", "b"].map(|id| EffectId::Attempt(harness.at(id))));
    harness.answer("b", ok("B"));
    assert_eq!(harness.machine.effects(), ["a", "c"].map(|id| EffectId::Attempt(harness.at(id))));
    harness.answer("c", ok("C"));
    harness.answer("a", ok("A"));

    assert_eq!(harness.results(), ["A", "B", "C"]);
    assert_eq!(**harness.machine.prompt.window.as_ref().unwrap(), harness.machine.prompt.own);
    assert_eq!(harness.machine.effects(), [EffectId::CallModel]);
}

#[test]
fn a_call_id_that_the_model_uses_again_is_made_unique() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "read")]);
    harness.answer("a", ok("first"));
    harness.reply("", &[("a", "read")]);
    harness.answer("a_2", ok("second"));
    assert_valid(&harness.machine.prompt.own);
}

#[test]
fn a_write_is_sent_only_by_the_machine_that_recorded_its_dispatch() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "pay")]);
    harness.answer("a", WRITE);
    assert!(matches!(harness.journal.last().unwrap().kind, Some(Kind::CallDispatched(_))));
    assert_eq!(harness.machine.effects(), [EffectId::Send(harness.at("a"))]);

    harness.crash();
    assert_eq!(harness.machine.effects(), []);
    assert_eq!(harness.run().state(), RunState::Waiting);
    assert_eq!(harness.run().pending_calls[0].kind(), PendingKind::UnknownOutcome);
}

#[test]
fn an_unknown_outcome_can_be_settled_only_after_the_deadline_and_only_one_way() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "pay")]);
    harness.answer("a", WRITE);
    harness.answer("a", Outcome::Unknown("the connection broke".into()));
    assert_eq!(harness.decide("a", &HAPPENED), Err(Refusal::TooEarly(30_000)));
    assert_eq!(harness.decide("a", &APPROVE), Err(Refusal::NotPending));

    harness.wait(30);
    assert_eq!(harness.decide("a", &HAPPENED), Ok(()));
    assert_eq!(harness.decide("a", &HAPPENED), Ok(()));
    let denial = Decision::Outcome { happened: false, output: String::new() };
    assert!(matches!(harness.decide("a", &denial), Err(Refusal::Conflict(_))));
    assert_eq!(harness.statuses(), [CallStatus::Succeeded]);
}

#[test]
fn an_idempotent_write_is_sent_three_times_and_then_held() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "upsert")]);
    harness.answer("a", write(true));
    for _ in 0..3 {
        assert_eq!(harness.machine.effects(), [EffectId::Send(harness.at("a"))]);
        harness.answer("a", Outcome::Unknown("timed out".into()));
    }
    assert_eq!(harness.run().state(), RunState::Waiting);
}

#[test]
fn a_lost_write_is_settled_by_the_role_that_approved_it_or_else_by_that_of_its_tool() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("allowed", "pay"), ("approved", "pay")]);
    let need = ApprovalNeeded { approver_role: "finance".into(), ..ApprovalNeeded::default() };
    harness.answer("approved", Outcome::NeedsApproval(need));
    harness.decide("approved", &APPROVE).unwrap();
    for id in ["allowed", "approved"] {
        harness.answer(
            id,
            Outcome::Write(Write { approver_role: "supervisor".into(), ..Write::default() }),
        );
    }
    harness.crash();
    let roles = harness.run().pending_calls.into_iter().map(|call| call.approver_role);
    assert_eq!(Vec::from_iter(roles), ["supervisor", "finance"]);
}

#[test]
fn an_answer_to_an_earlier_phase_of_a_call_is_ignored() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "pay")]);
    let open = harness.at("a");
    harness.answer("a", WRITE);
    let before = harness.journal.len();
    harness.give(Input::Call(open, WRITE));
    assert_eq!(harness.journal.len(), before);
}

#[test]
fn a_run_pauses_only_once_its_other_calls_are_done_and_an_approval_lapses_into_a_denial() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "pay"), ("b", "read")]);
    harness.answer("a", ask(3600));
    assert_eq!(harness.run().state(), RunState::Running);
    harness.answer("b", ok("B"));
    assert_eq!(harness.run().state(), RunState::Waiting);
    assert_eq!(harness.machine.next_tick(), Some(3_600_000));

    harness.wait(3600);
    assert_eq!(harness.statuses(), [CallStatus::Denied, CallStatus::Succeeded]);
    assert_eq!(harness.decide("a", &APPROVE), Err(Refusal::Expired));
    assert_eq!(harness.machine.effects(), [EffectId::CallModel]);
}

#[test]
fn a_long_result_is_cut_on_a_character_boundary_and_says_how_to_read_on() {
    let mut harness = Harness::with(Limits { max_result_bytes: Some(256), ..Limits::default() });
    harness.reply("", &[("a", "read")]);
    harness.answer("a", ok(&"张".repeat(100)));
    let expected =
        r#"[Cut at byte 255 of 300. For more, call read_result with {"call_id":"a","offset":255}]"#;
    assert_eq!(harness.results(), [format!("{}\n{expected}", "张".repeat(85))]);
}

#[test]
fn memory_is_asked_again_when_the_allowance_is_spent_and_not_before() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "read")]);
    harness.answer("a", ok(&"x".repeat(1000)));
    harness.reply("", &[("b", "read")]);
    harness.answer("b", ok(&"y".repeat(1000)));
    assert_eq!(harness.machine.effects(), [EffectId::AssembleContext]);

    harness.give(harness.context(0));
    harness.reply("", &[("c", "read")]);
    harness.answer("c", ok(""));
    assert_eq!(harness.machine.effects(), [EffectId::AssembleContext]);
}

#[test]
fn children_are_bounded_in_number_and_in_depth() {
    let mut harness = Harness::with(Limits { max_children: Some(1), ..Limits::default() });
    harness.reply("", &[("a", "helper"), ("b", "helper")]);
    ["a", "b"].iter().for_each(|id| harness.answer(id, Outcome::Delegate("helper".into())));
    assert_eq!(harness.statuses(), [CallStatus::Unspecified, CallStatus::Denied]);
    assert_eq!(harness.run().calls[0].child_run_id, "run.1");

    let mut harness = Harness::with(Limits { max_depth: Some(0), ..Limits::default() });
    harness.reply("", &[("a", "helper")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    assert!(harness.results()[0].contains("max_depth"));
}

#[test]
fn a_report_that_a_child_waits_is_outdated_by_a_decision_on_its_call() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "helper")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    let report = Input::Call(harness.at("a"), Outcome::ChildPaused(vec![PendingCall::default()]));
    harness.machine.state.wake_child("run.1", 0);
    harness.give(report);
    assert_eq!(harness.machine.effects(), [EffectId::RunChild(0)]);
}

#[test]
fn the_context_is_fetched_again_once_the_run_has_forgotten_a_memory() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "forget")]);
    harness.answer("a", ok("Forgotten."));
    assert_eq!(harness.machine.effects(), [EffectId::AssembleContext]);
}
