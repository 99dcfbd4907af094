//! Calls, approvals and writes.

use super::*;

#[test]
fn parallel_results_reach_the_model_in_the_order_of_their_calls() {
    let mut bench = Bench::with(Limits { max_parallel_calls: Some(2), ..Limits::default() });
    bench.reply("", &[("a", "read"), ("b", "read"), ("c", "read")]);
    assert_eq!(bench.machine.effects(), ["a", "b"].map(|id| EffectId::Attempt(bench.at(id))));
    bench.answer("b", ok("B"));
    assert_eq!(bench.machine.effects(), ["a", "c"].map(|id| EffectId::Attempt(bench.at(id))));
    bench.answer("c", ok("C"));
    bench.answer("a", ok("A"));

    assert_eq!(bench.results(), ["A", "B", "C"]);
    assert_eq!(**bench.machine.prompt.window.as_ref().unwrap(), bench.machine.prompt.own);
    assert_eq!(bench.machine.effects(), [EffectId::CallModel]);
}

#[test]
fn a_call_id_that_the_model_uses_again_is_made_unique() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "read")]);
    bench.answer("a", ok("first"));
    bench.reply("", &[("a", "read")]);
    bench.answer("a_2", ok("second"));
    assert_valid(&bench.machine.prompt.own);
}

#[test]
fn a_write_is_sent_only_by_the_machine_that_recorded_its_dispatch() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "pay")]);
    bench.answer("a", WRITE);
    assert!(matches!(bench.journal.last().unwrap().kind, Some(Kind::CallDispatched(_))));
    assert_eq!(bench.machine.effects(), [EffectId::Send(bench.at("a"))]);

    bench.crash();
    assert_eq!(bench.machine.effects(), []);
    assert_eq!(bench.run().state(), RunState::Waiting);
    assert_eq!(bench.run().pending_calls[0].kind(), PendingKind::UnknownOutcome);
}

#[test]
fn an_unknown_outcome_can_be_settled_only_after_the_deadline_and_only_one_way() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "pay")]);
    bench.answer("a", WRITE);
    bench.answer("a", Outcome::Unknown("the connection broke".into()));
    assert_eq!(bench.decide("a", &HAPPENED), Err(Refusal::TooEarly(30_000)));
    assert_eq!(bench.decide("a", &APPROVE), Err(Refusal::NotPending));

    bench.wait(30);
    assert_eq!(bench.decide("a", &HAPPENED), Ok(()));
    assert_eq!(bench.decide("a", &HAPPENED), Ok(()));
    let denial = Decision::Outcome { happened: false, output: String::new() };
    assert!(matches!(bench.decide("a", &denial), Err(Refusal::Conflict(_))));
    assert_eq!(bench.statuses(), [CallStatus::Succeeded]);
}

#[test]
fn an_idempotent_write_is_sent_three_times_and_then_held() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "upsert")]);
    bench.answer("a", write(true));
    for _ in 0..3 {
        assert_eq!(bench.machine.effects(), [EffectId::Send(bench.at("a"))]);
        bench.answer("a", Outcome::Unknown("timed out".into()));
    }
    assert_eq!(bench.run().state(), RunState::Waiting);
}

#[test]
fn a_lost_write_is_settled_by_the_role_that_approved_it_or_else_by_that_of_its_tool() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("allowed", "pay"), ("approved", "pay")]);
    let need = ApprovalNeeded { approver_role: "finance".into(), ..ApprovalNeeded::default() };
    bench.answer("approved", Outcome::NeedsApproval(need));
    bench.decide("approved", &APPROVE).unwrap();
    for id in ["allowed", "approved"] {
        bench.answer(
            id,
            Outcome::Write(Write { approver_role: "supervisor".into(), ..Write::default() }),
        );
    }
    bench.crash();
    let roles = bench.run().pending_calls.into_iter().map(|call| call.approver_role);
    assert_eq!(Vec::from_iter(roles), ["supervisor", "finance"]);
}

#[test]
fn an_answer_to_an_earlier_phase_of_a_call_is_ignored() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "pay")]);
    let open = bench.at("a");
    bench.answer("a", WRITE);
    let before = bench.journal.len();
    bench.give(Input::Call(open, WRITE));
    assert_eq!(bench.journal.len(), before);
}

#[test]
fn a_run_pauses_only_once_its_other_calls_are_done_and_an_approval_lapses_into_a_denial() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "pay"), ("b", "read")]);
    bench.answer("a", ask(3600));
    assert_eq!(bench.run().state(), RunState::Running);
    bench.answer("b", ok("B"));
    assert_eq!(bench.run().state(), RunState::Waiting);
    assert_eq!(bench.machine.next_tick(), Some(3_600_000));

    bench.wait(3600);
    assert_eq!(bench.statuses(), [CallStatus::Denied, CallStatus::Succeeded]);
    assert_eq!(bench.decide("a", &APPROVE), Err(Refusal::Expired));
    assert_eq!(bench.machine.effects(), [EffectId::CallModel]);
}

#[test]
fn a_long_result_is_cut_on_a_character_boundary_and_says_how_to_read_on() {
    let mut bench = Bench::with(Limits { max_result_bytes: Some(256), ..Limits::default() });
    bench.reply("", &[("a", "read")]);
    bench.answer("a", ok(&"张".repeat(100)));
    let expected =
        r#"[Cut at byte 255 of 300. For more, call read_result with {"call_id":"a","offset":255}]"#;
    assert_eq!(bench.results(), [format!("{}\n{expected}", "张".repeat(85))]);
}

#[test]
fn memory_is_asked_again_when_the_allowance_is_spent_and_not_before() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "read")]);
    bench.answer("a", ok(&"x".repeat(1000)));
    bench.reply("", &[("b", "read")]);
    bench.answer("b", ok(&"y".repeat(1000)));
    assert_eq!(bench.machine.effects(), [EffectId::AssembleContext]);

    bench.give(bench.context(0));
    bench.reply("", &[("c", "read")]);
    bench.answer("c", ok(""));
    assert_eq!(bench.machine.effects(), [EffectId::AssembleContext]);
}

#[test]
fn children_are_bounded_in_number_and_in_depth() {
    let mut bench = Bench::with(Limits { max_children: Some(1), ..Limits::default() });
    bench.reply("", &[("a", "helper"), ("b", "helper")]);
    ["a", "b"].iter().for_each(|id| bench.answer(id, Outcome::Delegate("helper".into())));
    assert_eq!(bench.statuses(), [CallStatus::Unspecified, CallStatus::Denied]);
    assert_eq!(bench.run().calls[0].child_run_id, "run.1");

    let mut bench = Bench::with(Limits { max_depth: Some(0), ..Limits::default() });
    bench.reply("", &[("a", "helper")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    assert!(bench.results()[0].contains("max_depth"));
}

#[test]
fn a_report_that_a_child_waits_is_outdated_by_a_decision_on_its_call() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "helper")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    let report = Input::Call(bench.at("a"), Outcome::ChildPaused(vec![PendingCall::default()]));
    bench.machine.state.wake_child("run.1", 0);
    bench.give(report);
    assert_eq!(bench.machine.effects(), [EffectId::RunChild(0)]);
}

#[test]
fn the_context_is_fetched_again_once_the_run_has_forgotten_a_memory() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "forget")]);
    bench.answer("a", ok("Forgotten."));
    assert_eq!(bench.machine.effects(), [EffectId::AssembleContext]);
}
