//! Every way in which the machine itself ends a run.

use super::*;

fn within(seconds: u64) -> Harness {
    let timeout = time::duration_field(Duration::from_secs(seconds));
    Harness::with(Limits { timeout, ..Limits::default() })
}

#[test]
fn the_turn_limit_is_checked_before_the_next_model_call() {
    let mut harness = Harness::with(Limits { max_turns: Some(2), ..Limits::default() });
    for id in ["a", "b"] {
        harness.reply("", &[(id, "read")]);
        harness.answer(id, ok(id));
    }
    assert_eq!((harness.run().ending(), harness.run().turns), (Ending::TurnLimit, 2));
    assert_valid(&harness.machine.prompt.own);
}

#[test]
fn the_same_call_with_the_same_result_ends_the_run_and_with_another_result_does_not() {
    let mut harness = Harness::with(Limits { max_repeats: Some(2), ..Limits::default() });
    for (id, result) in [("a", "1"), ("b", "1"), ("c", "2"), ("d", "2"), ("e", "2")] {
        harness.reply("", &[(id, "poll")]);
        harness.answer(id, ok(result));
    }
    assert_eq!(harness.run().ending(), Ending::RepeatedCalls);
}

#[test]
fn the_time_limit_closes_open_calls_and_says_what_the_run_waited_for() {
    let mut harness = within(10);
    harness.reply("", &[("a", "slow"), ("b", "pay")]);
    harness.answer("b", ask(3600));
    assert_eq!(harness.machine.next_tick(), Some(10_000));
    harness.wait(10);

    assert_eq!(harness.run().ending(), Ending::TimeLimit);
    assert!(harness.run().error.contains("10s, waiting for `slow`"), "{}", harness.run().error);
    assert_eq!(harness.statuses(), [CallStatus::Cancelled; 2]);
    assert_valid(&harness.machine.prompt.own);
}

#[test]
fn the_clock_stops_while_a_run_waits_for_a_person_or_has_no_owner() {
    let mut harness = within(10);
    harness.reply("", &[("a", "pay")]);
    harness.now += 4000;
    harness.answer("a", ask(3600));
    harness.wait(1000);
    harness.decide("a", &APPROVE).unwrap();
    harness.now += 500_000;
    harness.crash();
    assert_eq!(harness.machine.next_tick(), Some(harness.now + 6000));
}

#[test]
fn the_time_limit_waits_for_a_write_and_then_for_a_person_to_settle_it() {
    let mut harness = within(10);
    harness.reply("", &[("a", "pay")]);
    harness.answer("a", WRITE);
    harness.wait(30);
    assert_eq!(harness.machine.effects(), [EffectId::Send(harness.at("a"))]);
    harness.answer("a", Outcome::Unknown("timed out".into()));
    assert_eq!(harness.run().state(), RunState::Waiting);

    harness.decide("a", &HAPPENED).unwrap();
    assert_eq!(harness.run().ending(), Ending::TimeLimit);
}

#[test]
fn a_cancelled_run_starts_no_write_and_gives_those_under_way_a_moment() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("quick", "pay"), ("stuck", "pay"), ("unsent", "pay")]);
    harness.answer("quick", WRITE);
    harness.answer("stuck", WRITE);
    harness.cancel();
    harness.answer("unsent", WRITE);
    harness.answer("quick", ok("paid"));
    assert_eq!(harness.machine.effects(), [EffectId::Send(harness.at("stuck"))]);

    harness.wait(2);
    assert_eq!(harness.run().state(), RunState::Cancelled);
    assert_eq!(
        harness.statuses(),
        [CallStatus::Succeeded, CallStatus::Unknown, CallStatus::Cancelled]
    );
    let warning = "a call to `pay` may have taken effect; its idempotency key is run-2";
    assert_eq!(harness.run().warnings, [warning]);
    assert_valid(&harness.machine.prompt.own);
}

#[test]
fn a_cancelled_run_ends_only_after_its_children() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "helper")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    harness.answer("a", Outcome::ChildPaused(vec![PendingCall::default()]));
    harness.cancel();
    assert_eq!(harness.machine.effects(), [EffectId::RunChild(0)]);
    harness.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(harness.run().ending(), Ending::Cancelled);
}

#[test]
fn a_failure_ends_a_run_only_after_its_children_and_its_lost_writes() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "helper"), ("b", "pay")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    harness.answer("b", WRITE);
    harness.crash();
    assert_eq!(harness.machine.effects(), [EffectId::ResolveTools]);
    let (ending, error) = (Ending::ServiceError, "no tools".to_owned());
    harness.give(Input::Failed(Failure { ending, error, usage: Usage::default() }));
    assert_eq!(harness.machine.effects(), [EffectId::RunChild(0)]);
    harness.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(harness.run().state(), RunState::Waiting);

    harness.wait(30);
    harness.decide("b", &HAPPENED).unwrap();
    assert_eq!((harness.run().ending(), harness.run().error.as_str()), (ending, "no tools"));
}

#[test]
fn a_parent_is_blamed_for_deaths_only_while_no_child_of_its_is_at_work() {
    let mut harness = Harness::with(Limits::default());
    harness.reply("", &[("a", "helper"), ("b", "read")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    (0..9).for_each(|_| harness.crash());
    assert_eq!(harness.machine.stop(), None);

    harness.answer("a", Outcome::ChildPaused(vec![PendingCall::default()]));
    (0..5).for_each(|_| harness.crash());
    harness.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(harness.run().ending(), Ending::CrashLoop);
}

#[test]
fn a_run_that_kills_five_owners_without_progress_is_failed_with_that_reason() {
    let mut harness = Harness::with(Limits::default());
    (0..4).for_each(|_| harness.crash());
    harness.prepare();
    harness.reply("", &[("a", "read")]);
    (0..4).for_each(|_| harness.crash());
    assert_eq!(harness.run().state(), RunState::Running);
    harness.crash();
    assert_eq!(harness.run().ending(), Ending::CrashLoop);
}

#[test]
fn an_overflow_is_compacted_once_for_each_step() {
    let usage = Some(Usage { output_tokens: 10, ..Usage::default() });
    let overflow = ContextOverflowed { error: "too long".into(), usage };
    let mut harness = Harness::with(Limits::default());
    harness.give(Input::Overflowed(overflow.clone()));
    assert_eq!(harness.machine.effects(), [EffectId::AssembleContext]);
    harness.prepare();
    harness.reply("", &[("a", "read")]);
    harness.answer("a", ok(""));
    for _ in 0..2 {
        assert_eq!(harness.run().state(), RunState::Running);
        harness.give(Input::Overflowed(overflow.clone()));
        harness.prepare();
    }
    assert_eq!(harness.run().ending(), Ending::ContextOverflow);
    assert_eq!(harness.run().usage.unwrap().output_tokens, 30);
}

#[test]
fn an_answer_that_breaks_the_schema_goes_back_a_bounded_number_of_times() {
    let output_schema = r#"{"type": "object", "required": ["city"]}"#.to_owned();
    let agent = v1::Agent { output_schema, ..v1::Agent::default() };
    let mut harness = Harness::new(agent.clone());
    harness.reply("Rome", &[]);
    harness.reply("{}", &[]);
    assert!(harness.machine.prompt.own.last().unwrap().content.text().contains("city"));
    harness.reply("```json\n{\"city\": \"Rome\"}\n```", &[]);
    assert_eq!(harness.run().output, r#"{"city": "Rome"}"#);

    let mut harness = Harness::new(agent);
    (0..3).for_each(|_| harness.reply("Rome", &[]));
    assert_eq!(harness.run().ending(), Ending::InvalidOutput);
}

#[test]
fn a_run_says_so_if_its_memory_service_has_ignored_its_documents() {
    for (has_knowledge, warnings) in [(true, 0), (false, 1)] {
        let mut harness =
            Harness::accepted(v1::Agent { knowledge: vec!["faq".into()], ..Default::default() });
        harness.give(Input::Tools(Arc::default()));
        let Input::Context(mut context) = harness.context(1000) else { unreachable!() };
        context.record.as_mut().unwrap().has_knowledge = has_knowledge;
        harness.give(Input::Context(context));
        assert_eq!(harness.machine.state.warnings.len(), warnings);
    }
}
