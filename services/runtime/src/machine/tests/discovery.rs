//! When discovery may change the tools that the model is offered.

use super::*;

fn offer(name: &str, searchable: bool) -> Input {
    let tools = vec![ResolvedTool { name: name.into(), ..ResolvedTool::default() }];
    Input::Tools(Arc::new(ResolveToolsResponse { tools, searchable, ..Default::default() }))
}

fn compact(bench: &mut Bench) {
    assert_eq!(bench.machine.effects(), [EffectId::AssembleContext]);
    let Input::Context(mut context) = bench.context(1000) else { unreachable!() };
    let report = ContextReport { compacted: true, ..ContextReport::default() };
    context.record.as_mut().unwrap().report = Some(report);
    bench.give(Input::Context(context));
}

#[test]
fn a_compaction_has_the_tools_chosen_anew_once_even_across_a_crash() {
    for crashes in [false, true] {
        let mut bench = Bench::accepted(v1::Agent::default());
        bench.give(offer("old", true));
        compact(&mut bench);
        if crashes {
            bench.crash();
        }
        assert_eq!(bench.machine.effects(), [EffectId::ResolveTools]);
        assert!(bench.machine.state.context.pinned_tools().is_none());

        bench.give(offer("new", true));
        compact(&mut bench);
        assert_eq!(bench.machine.effects(), [EffectId::CallModel]);
        bench.crash();
        assert_eq!(bench.machine.state.context.pinned_tools().unwrap().offered, ["new"]);
    }
}

#[test]
fn a_compaction_leaves_a_whole_list_alone() {
    let mut bench = Bench::accepted(v1::Agent::default());
    bench.give(offer("all", false));
    compact(&mut bench);
    assert_eq!(bench.machine.effects(), [EffectId::CallModel]);
}
