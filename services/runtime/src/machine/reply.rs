//! A model's reply: calls to open, or an answer to check.

use reins_proto::v1::resolved_tool::Performer;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{AnswerRejected, Builtin, CallOpened, Ending, ModelReplied, ToolCall};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Machine, plan};

/// A run's owner holds its whole history in memory.
const MAX_HISTORY_BYTES: usize = 256 << 20;

impl Machine {
    pub(super) fn check_limits_before_model(&mut self) {
        let (state, limits) = (&self.state, &self.agent.limits);
        if state.history.repeats > limits.repeats {
            let tool = state.calls.all.last().map_or("", |call| &call.tool);
            let times = state.history.repeats;
            let error = format!(
                "the model called `{tool}` {times} times in a row with the same arguments and \
                 result; if that is intended, raise `limits.max_repeats`"
            );
            self.end(Ending::RepeatedCalls, error);
        } else if state.history.bytes > MAX_HISTORY_BYTES {
            let error = "the run's replies and results have reached 256 MiB; split the work among child runs";
            self.end(Ending::SizeLimit, error.into());
        } else if state.history.steps >= limits.steps {
            let error =
                format!("no answer after {} turns; raise `limits.max_turns`", state.history.steps);
            self.end(Ending::TurnLimit, error);
        }
    }

    pub(super) fn take_reply(&mut self, mut reply: ModelReplied) {
        let Some(message) = &mut reply.message else { return };
        // Some servers start their ids afresh once earlier calls have left the context.
        for (number, call) in (self.state.calls.all.len() + 1..).zip(&mut message.tool_calls) {
            if self.state.calls.get(&call.id).is_some() {
                call.id = format!("{}_{number}", call.id);
            }
        }
        let calls: Vec<_> = message.tool_calls.iter().map(|call| self.interpret(call)).collect();
        let answer = calls.is_empty().then(|| self.check_answer(&message.text));
        reply.cut_call_ids = self.prompt.newly_cut(&self.state);
        self.record(Kind::ModelReplied(reply));
        let first = self.state.calls.all.len();
        calls.into_iter().for_each(|call| self.record(Kind::CallOpened(call)));
        for index in first..self.state.calls.all.len() {
            if !self.replay(index, None) {
                self.ask_caller(index);
            }
        }

        match answer {
            None => {}
            // The user has said more, which the answer does not know of.
            Some(Ok(_)) if !self.state.history.inbox.is_empty() => {}
            Some(Ok(answer)) => self.end(Ending::Answered, answer),
            Some(Err(problem))
                if self.state.history.rejected_answers < self.agent.limits.output_retries =>
            {
                let feedback = format!(
                    "That answer is invalid: {problem}\nReply with only the corrected JSON."
                );
                self.record(Kind::AnswerRejected(AnswerRejected { feedback }));
            }
            Some(Err(problem)) => {
                let tries = self.state.history.rejected_answers + 1;
                self.end(
                    Ending::InvalidOutput,
                    format!("no valid answer in {tries} tries: {problem}"),
                );
            }
        }
    }

    /// The call that the model means: under the tool's own name, and out of its `call_tool`.
    fn interpret(&self, call: &ToolCall) -> CallOpened {
        #[derive(Deserialize)]
        struct Wrapped<'a> {
            name: String,
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
        }

        let tool = self
            .offered_tools()
            .find(|tool| tool.offer.as_ref().is_some_and(|it| it.name == call.name));
        let wrapper = Some(Performer::Builtin(Builtin::CallTool.into()));
        let wrapped = match tool {
            Some(tool) if tool.performer == wrapper => serde_json::from_str(&call.arguments).ok(),
            _ => None,
        };
        let (tool, arguments) = match wrapped {
            // Some models write the inner arguments as a string of JSON.
            Some(Wrapped { name, arguments }) => {
                let text = arguments.map_or("{}", RawValue::get);
                (name, serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()))
            }
            None => (tool.map_or(&call.name, |tool| &tool.name).clone(), call.arguments.clone()),
        };
        CallOpened { call_id: call.id.clone(), tool, arguments }
    }

    /// The run's output, or what is wrong with the answer.
    fn check_answer(&self, text: &str) -> Result<String, String> {
        let mut schemas = self.agent.output.iter().chain(&self.briefing.output).peekable();
        if schemas.peek().is_none() {
            return Ok(text.to_owned());
        }
        let json = unfence(text);
        let value: Value =
            serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
        schemas.try_for_each(|schema| schema.check(&value))?;
        if self.metadata.plans {
            plan::parse(json)?;
        }
        Ok(json.to_owned())
    }
}

/// The inside of a Markdown code block, in which models like to put JSON.
fn unfence(text: &str) -> &str {
    let text = text.trim();
    let inside = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside).trim())
}
