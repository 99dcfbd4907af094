//! Every way in which the machine itself ends a run.

use super::*;

fn within(seconds: u64) -> Bench {
    let timeout = time::duration_field(Duration::from_secs(seconds));
    Bench::with(Limits { timeout, ..Limits::default() })
}

#[test]
fn the_turn_limit_is_checked_before_the_next_model_call() {
    let mut bench = Bench::with(Limits { max_turns: Some(2), ..Limits::default() });
    for id in ["a", "b"] {
        bench.reply("", &[(id, "read")]);
        bench.answer(id, ok(id));
    }
    assert_eq!((bench.run().ending(), bench.run().turns), (Ending::TurnLimit, 2));
    assert_valid(&bench.machine.prompt.own);
}

#[test]
fn the_same_call_with_the_same_result_ends_the_run_and_with_another_result_does_not() {
    let mut bench = Bench::with(Limits { max_repeats: Some(2), ..Limits::default() });
    for (id, result) in [("a", "1"), ("b", "1"), ("c", "2"), ("d", "2"), ("e", "2")] {
        bench.reply("", &[(id, "poll")]);
        bench.answer(id, ok(result));
    }
    assert_eq!(bench.run().ending(), Ending::RepeatedCalls);
}

#[test]
fn the_time_limit_closes_open_calls_and_says_what_the_run_waited_for() {
    let mut bench = within(10);
    bench.reply("", &[("a", "slow"), ("b", "pay")]);
    bench.answer("b", ask(3600));
    assert_eq!(bench.machine.next_tick(), Some(10_000));
    bench.wait(10);

    assert_eq!(bench.run().ending(), Ending::TimeLimit);
    assert!(bench.run().error.contains("10s, waiting for `slow`"), "{}", bench.run().error);
    assert_eq!(bench.statuses(), [CallStatus::Cancelled; 2]);
    assert_valid(&bench.machine.prompt.own);
}

#[test]
fn the_clock_stops_while_a_run_waits_for_a_person_or_has_no_owner() {
    let mut bench = within(10);
    bench.reply("", &[("a", "pay")]);
    bench.now += 4000;
    bench.answer("a", ask(3600));
    bench.wait(1000);
    bench.decide("a", &APPROVE).unwrap();
    bench.now += 500_000;
    bench.crash();
    assert_eq!(bench.machine.next_tick(), Some(bench.now + 6000));
}

#[test]
fn the_time_limit_waits_for_a_write_and_then_for_a_person_to_settle_it() {
    let mut bench = within(10);
    bench.reply("", &[("a", "pay")]);
    bench.answer("a", WRITE);
    bench.wait(30);
    assert_eq!(bench.machine.effects(), [EffectId::Send(bench.at("a"))]);
    bench.answer("a", Outcome::Unknown("timed out".into()));
    assert_eq!(bench.run().state(), RunState::Waiting);

    bench.decide("a", &HAPPENED).unwrap();
    assert_eq!(bench.run().ending(), Ending::TimeLimit);
}

#[test]
fn a_cancelled_run_starts_no_write_and_gives_those_under_way_a_moment() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("quick", "pay"), ("stuck", "pay"), ("unsent", "pay")]);
    bench.answer("quick", WRITE);
    bench.answer("stuck", WRITE);
    bench.cancel();
    bench.answer("unsent", WRITE);
    bench.answer("quick", ok("paid"));
    assert_eq!(bench.machine.effects(), [EffectId::Send(bench.at("stuck"))]);

    bench.wait(2);
    assert_eq!(bench.run().state(), RunState::Cancelled);
    assert_eq!(
        bench.statuses(),
        [CallStatus::Succeeded, CallStatus::Unknown, CallStatus::Cancelled]
    );
    let warning = "a call to `pay` may have taken effect; its idempotency key is run-2";
    assert_eq!(bench.run().warnings, [warning]);
    assert_valid(&bench.machine.prompt.own);
}

#[test]
fn a_cancelled_run_ends_only_after_its_children() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "helper")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    bench.answer("a", Outcome::ChildPaused(vec![PendingCall::default()]));
    bench.cancel();
    assert_eq!(bench.machine.effects(), [EffectId::RunChild(0)]);
    bench.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(bench.run().ending(), Ending::Cancelled);
}

#[test]
fn a_failure_ends_a_run_only_after_its_children_and_its_lost_writes() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "helper"), ("b", "pay")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    bench.answer("b", WRITE);
    bench.crash();
    assert_eq!(bench.machine.effects(), [EffectId::ResolveTools]);
    let (ending, error) = (Ending::ServiceError, "no tools".to_owned());
    bench.give(Input::Failed(Failure { ending, error, usage: Usage::default() }));
    assert_eq!(bench.machine.effects(), [EffectId::RunChild(0)]);
    bench.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(bench.run().state(), RunState::Waiting);

    bench.wait(30);
    bench.decide("b", &HAPPENED).unwrap();
    assert_eq!((bench.run().ending(), bench.run().error.as_str()), (ending, "no tools"));
}

#[test]
fn a_parent_is_blamed_for_deaths_only_while_no_child_of_its_is_at_work() {
    let mut bench = Bench::with(Limits::default());
    bench.reply("", &[("a", "helper"), ("b", "read")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    (0..9).for_each(|_| bench.crash());
    assert_eq!(bench.machine.stop(), None);

    bench.answer("a", Outcome::ChildPaused(vec![PendingCall::default()]));
    (0..5).for_each(|_| bench.crash());
    bench.answer("a", Outcome::finished(CallStatus::Cancelled, ""));
    assert_eq!(bench.run().ending(), Ending::CrashLoop);
}

#[test]
fn a_run_that_kills_five_owners_without_progress_is_failed_with_that_reason() {
    let mut bench = Bench::with(Limits::default());
    (0..4).for_each(|_| bench.crash());
    bench.prepare();
    bench.reply("", &[("a", "read")]);
    (0..4).for_each(|_| bench.crash());
    assert_eq!(bench.run().state(), RunState::Running);
    bench.crash();
    assert_eq!(bench.run().ending(), Ending::CrashLoop);
}

#[test]
fn an_overflow_is_compacted_once_for_each_step() {
    let usage = Some(Usage { output_tokens: 10, ..Usage::default() });
    let overflow = ContextOverflowed { error: "too long".into(), usage };
    let mut bench = Bench::with(Limits::default());
    bench.give(Input::Overflowed(overflow.clone()));
    assert_eq!(bench.machine.effects(), [EffectId::AssembleContext]);
    bench.prepare();
    bench.reply("", &[("a", "read")]);
    bench.answer("a", ok(""));
    for _ in 0..2 {
        assert_eq!(bench.run().state(), RunState::Running);
        bench.give(Input::Overflowed(overflow.clone()));
        bench.prepare();
    }
    assert_eq!(bench.run().ending(), Ending::ContextOverflow);
    assert_eq!(bench.run().usage.unwrap().output_tokens, 30);
}

#[test]
fn an_answer_that_breaks_the_schema_goes_back_a_bounded_number_of_times() {
    let output_schema = r#"{"type": "object", "required": ["city"]}"#.to_owned();
    let agent = v1::Agent { output_schema, ..v1::Agent::default() };
    let mut bench = Bench::new(agent.clone());
    bench.reply("Rome", &[]);
    bench.reply("{}", &[]);
    assert!(bench.machine.prompt.own.last().unwrap().content.text().contains("city"));
    bench.reply("```json\n{\"city\": \"Rome\"}\n```", &[]);
    assert_eq!(bench.run().output, r#"{"city": "Rome"}"#);

    let mut bench = Bench::new(agent);
    (0..3).for_each(|_| bench.reply("Rome", &[]));
    assert_eq!(bench.run().ending(), Ending::InvalidOutput);
}
