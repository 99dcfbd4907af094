//! When discovery may change the tools that the model is offered.

use super::*;

fn offer(name: &str, searchable: bool) -> Input {
    let tools = vec![ResolvedTool { name: name.into(), ..ResolvedTool::default() }];
    Input::Tools(Arc::new(ResolveToolsResponse { tools, searchable, ..Default::default() }))
}

fn compact(harness: &mut Harness) {
    assert_eq!(harness.machine.effects(), [EffectId::AssembleContext]);
    let Input::Context(mut context) = harness.context(1000) else { unreachable!() };
    let report = ContextReport { compacted: true, ..ContextReport::default() };
    context.record.as_mut().unwrap().report = Some(report);
    harness.give(Input::Context(context));
}

#[test]
fn a_compaction_has_the_tools_chosen_anew_once_even_across_a_crash() {
    for crashes in [false, true] {
        let mut harness = Harness::accepted(v1::Agent::default());
        harness.give(offer("old", true));
        compact(&mut harness);
        if crashes {
            harness.crash();
        }
        assert_eq!(harness.machine.effects(), [EffectId::ResolveTools]);
        assert!(harness.machine.state.context.pinned_tools().is_none());

        harness.give(offer("new", true));
        compact(&mut harness);
        assert_eq!(harness.machine.effects(), [EffectId::CallModel]);
        harness.crash();
        assert_eq!(harness.machine.state.context.pinned_tools().unwrap().offered, ["new"]);
    }
}

#[test]
fn a_compaction_leaves_a_whole_list_alone() {
    let mut harness = Harness::accepted(v1::Agent::default());
    harness.give(offer("all", false));
    compact(&mut harness);
    assert_eq!(harness.machine.effects(), [EffectId::CallModel]);
}
