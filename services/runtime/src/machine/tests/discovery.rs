//! A run keeps the tools that discovery chose for it.

use super::*;
use crate::machine::Effect as Work;

#[test]
fn neither_a_compaction_nor_a_crash_changes_the_tools() {
    let mut harness = Harness::accepted(v1::Agent::default());
    let tools = vec![ResolvedTool { name: "chosen".into(), ..ResolvedTool::default() }];
    harness.give(Input::Tools(Arc::new(ResolveToolsResponse {
        tools,
        searchable: true,
        ..Default::default()
    })));
    let Input::Context(mut context) = harness.context(1000) else { unreachable!() };
    context.record.as_mut().unwrap().report =
        Some(ContextReport { compacted: true, ..Default::default() });
    harness.give(Input::Context(context));
    assert_eq!(harness.machine.effects(), [EffectId::CallModel]);

    harness.crash();
    let Work::ResolveTools(again) = harness.machine.effect(EffectId::ResolveTools) else {
        unreachable!()
    };
    assert_eq!(
        (again.request.offered, again.follows_last_turn),
        (vec!["chosen".to_owned()], false)
    );
}
