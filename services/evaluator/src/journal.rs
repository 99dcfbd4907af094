//! Reading finished runs, and their children, into a [`Trace`].

use std::collections::HashMap;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{self, Caller, Passage, Pins, Run, ToolInfo, ToolSource};
use serde_json::Value;
use tonic::Status;

use crate::peers::Peers;
use crate::scoring::trace::{Call, Effect, Trace, Turn};
use crate::text::{check_name, cut};

/// How much of a tool's result checks can see.
pub const SCORED_RESULT_BYTES: usize = 16 * 1024;

pub struct Journal<'a> {
    pub peers: &'a Peers,
    pub caller: &'a Caller,
    /// Results are cut to this length.
    pub result_bytes: usize,
}

/// How long a run took, from its acceptance to its end.
pub fn millis(run: &Run) -> i64 {
    let span = run.create_time.zip(run.end_time);
    span.map_or(0, |(start, end)| (time::millis(&end) - time::millis(&start)).max(0))
}

impl Journal<'_> {
    /// Adds `run` to `trace` as its next turn.
    pub async fn read(&self, run: &Run, trace: &mut Trace) -> Result<(), Status> {
        if !run.calls.is_empty() {
            let mut steps = trace.calls.iter().map(|call| call.step).max().unwrap_or(0);
            self.read_calls(&run.id, &mut steps, trace).await?;
        }
        trace.replies += run.turns;
        trace.usage += run.usage.unwrap_or_default();
        trace.millis += millis(run);
        let later_agents = run.earlier_agents.iter().chain([&run.agent]).skip(1);
        let without_text = |passage: &Passage| Passage { text: String::new(), ..passage.clone() };
        // A turn that begins with the agent that took over in an earlier one is no new handover.
        let holder = trace.turns.last().map(|turn| &turn.agent);
        let handovers = later_agents.skip_while(|agent| Some(*agent) == holder).cloned().collect();
        trace.turns.push(Turn {
            agent: run.agent.clone(),
            handovers,
            sources: run.sources.iter().map(without_text).collect(),
            input: run.input.clone(),
            output: run.output.clone(),
            ending: run.ending(),
            error: run.error.clone(),
            blocked: false,
            filter_hits_so_far: trace.filter_hits.len(),
        });
        Ok(())
    }

    fn read_calls<'a>(
        &'a self,
        run_id: &'a str,
        steps: &'a mut usize,
        trace: &'a mut Trace,
    ) -> BoxFuture<'a, Result<(), Status>> {
        Box::pin(async move {
            let mut calls = Calls::default();
            let mut token = String::new();
            loop {
                let page = self.peers.events(self.caller, run_id, token).await?;
                for kind in page.events.into_iter().filter_map(|event| event.kind) {
                    match kind {
                        Kind::ModelReplied(_) => *steps += 1,
                        Kind::ChildStarted(child) => {
                            calls.update(trace, &child.call_id, |call| call.delegated = true);
                            self.read_calls(&child.run_id, steps, trace).await?;
                        }
                        kind => calls.apply(kind, *steps, self.result_bytes, trace),
                    }
                }
                token = page.next_page_token;
                if token.is_empty() {
                    return Ok(());
                }
            }
        })
    }
}

/// Where each call of one run is in the trace.
#[derive(Default)]
struct Calls(HashMap<String, usize>);

impl Calls {
    fn apply(&mut self, event: Kind, step: usize, result_bytes: usize, trace: &mut Trace) {
        match event {
            Kind::CallOpened(v1::CallOpened { call_id, tool, arguments, .. }) => {
                let arguments =
                    serde_json::from_str(&arguments).unwrap_or(Value::String(arguments));
                let turn = trace.turns.len();
                self.0.insert(call_id, trace.calls.len());
                trace.calls.push(Call { tool, arguments, step, turn, ..Call::default() });
            }
            Kind::ApprovalRequested(request) => {
                let pending = request.pending.unwrap_or_default();
                self.update(trace, &pending.call_id, |call| {
                    call.asked = true;
                    call.approver_role = pending.approver_role;
                });
            }
            Kind::ApprovalDecided(decision) => {
                self.update(trace, &decision.call_id, |call| call.refused = !decision.approved);
            }
            // This holds even if the tool has since left the catalogue.
            Kind::CallDispatched(write) => {
                self.update(trace, &write.call_id, |call| call.effect = Effect::Write);
            }
            Kind::CallFinished(finished) => {
                self.update(trace, &finished.call_id, |call| {
                    call.status = finished.status();
                    call.result = cut(&finished.output, result_bytes);
                });
                trace.filter_hits.extend(finished.filter_hits);
            }
            _ => {}
        }
    }

    fn update(&self, trace: &mut Trace, call_id: &str, change: impl FnOnce(&mut Call)) {
        if let Some(&index) = self.0.get(call_id) {
            change(&mut trace.calls[index]);
        }
    }
}

/// What the tools that have been seen so far do, according to the registry.
#[derive(Default)]
pub struct Effects(Mutex<HashMap<String, Effect>>);

impl Effects {
    /// Fills in the effect of each call.
    pub async fn label(
        &self,
        peers: &Peers,
        caller: &Caller,
        pins: Option<Pins>,
        trace: &mut Trace,
    ) -> Result<(), Status> {
        let names = trace.calls.iter().map(|call| &call.tool);
        let unseen =
            |name: &&String| check_name(name).is_ok() && !self.0.lock().contains_key(*name);
        let mut unseen: Vec<_> = names.filter(unseen).cloned().collect();
        unseen.sort();
        unseen.dedup();
        let found = peers.tools(caller, &unseen, pins).await?.tools;

        let mut known = self.0.lock();
        known.extend(found.iter().map(|tool| (tool.name.clone(), effect(tool))));
        for call in trace.calls.iter_mut().filter(|call| call.effect == Effect::None) {
            call.effect = known.get(&call.tool).copied().unwrap_or_default();
        }
        Ok(())
    }
}

fn effect(tool: &ToolInfo) -> Effect {
    match (tool.source(), tool.effect()) {
        (ToolSource::Builtin | ToolSource::Agent, _) => Effect::None,
        (_, v1::Effect::Read) => Effect::Read,
        _ => Effect::Write,
    }
}
