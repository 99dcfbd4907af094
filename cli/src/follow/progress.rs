//! Prints a run as it goes: the model's text on standard output, and its steps on standard error.

use std::collections::HashMap;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallFinished, CallStatus, RunState};

use super::answer::{Answer, Edit};
use super::stream::Update;
use crate::attachment;
use crate::output::{self, Style, unescape};

const WIDTH: usize = 120;

#[derive(Default)]
pub struct Progress {
    answer: Answer,
    last_reply: String,
    in_mid_line: bool,
    /// Whether reasoning has left a line of standard error open.
    is_reasoning: bool,
    /// The tool of each open call.
    tools: HashMap<String, String>,
}

impl Progress {
    pub fn show(&mut self, update: &Update) {
        let is_reasoning = matches!(update, Update::Reasoning(_));
        if self.is_reasoning && !is_reasoning {
            output::note(Style::Plain, "");
        }
        self.is_reasoning = is_reasoning;
        match update {
            // The filter may hold back the end of the reasoning until the answer has begun.
            Update::Reasoning(delta) => {
                self.end_line();
                output::prompt(Style::Faint, &delta.text);
            }
            Update::Event(event) => event.kind.iter().for_each(|kind| self.event(kind)),
            Update::Delta(delta) => {
                let edit = self.answer.add(delta);
                self.write(edit);
            }
            Update::Reconnected => self.answer.rewind(),
        }
    }

    fn event(&mut self, kind: &Kind) {
        match kind {
            Kind::ToolsResolved(tools) => self.warn(&tools.warnings),
            Kind::ContextAssembled(context) => {
                context.report.iter().for_each(|report| self.warn(&report.warnings));
            }
            Kind::ModelReplied(reply) => {
                self.reply(reply.message.as_ref().map_or("", |message| &message.text));
            }
            Kind::AnswerRejected(rejected) => {
                self.step(Style::Attention, &format!("! sent back: {}", rejected.feedback));
            }
            Kind::CallOpened(call) => {
                self.tools.insert(call.call_id.clone(), call.tool.clone());
                self.step(Style::Faint, &format!("→ {} {}", call.tool, unescape(&call.arguments)));
            }
            Kind::ChildStarted(child) => {
                self.step(Style::Faint, &format!("  {} runs as {}", child.agent, child.run_id));
            }
            Kind::HandedOver(handover) if !handover.resumed => {
                self.step(Style::Faint, &format!("{} takes the conversation over", handover.agent));
            }
            Kind::SettlingStarted(started) => {
                let text = format!(
                    "? the write is in doubt, and a read will settle it: {}",
                    started.reason
                );
                self.step(Style::Attention, &text);
            }
            Kind::CallFinished(call) => self.call_finished(call),
            Kind::RunResumed(resumed) if resumed.taken_over => {
                self.step(Style::Faint, "another runtime has taken the run over");
            }
            // A plan, or a single tool call, has an output that no reply of its own holds.
            Kind::RunEnded(end)
                if end.state() == RunState::Succeeded && end.output != self.last_reply =>
            {
                self.reply(&end.output);
            }
            Kind::RunEnded(_) | Kind::RunPaused(_) => self.end_line(),
            _ => {}
        }
    }

    fn call_finished(&mut self, call: &CallFinished) {
        let tool = self.tools.remove(&call.call_id).unwrap_or_default();
        let took = output::took(call.duration);
        let result = unescape(&call.output);
        match call.status() {
            CallStatus::Succeeded => {
                self.step(Style::Faint, &format!("← {tool} ({took}) {result}"));
            }
            status => {
                let status = output::enum_word(status);
                let result = result.strip_prefix("the call is denied: ").unwrap_or(&result);
                self.step(Style::Attention, &format!("← {tool} {status}: {result}"));
            }
        }
        for attached in &call.attachments {
            self.step(Style::Faint, &format!("  {}", attachment::describe(attached)));
        }
        self.warn(&call.warnings);
    }

    fn reply(&mut self, text: &str) {
        let edit = self.answer.finish(text);
        self.write(edit);
        self.end_line();
        text.clone_into(&mut self.last_reply);
    }

    fn write(&mut self, edit: Edit) {
        let text = match edit {
            Edit::Append(text) => text,
            Edit::Replace(text) => {
                self.step(Style::Attention, "! the reply above was withdrawn");
                text
            }
        };
        if !text.is_empty() {
            output::print(Style::Plain, &text);
            self.in_mid_line = !text.ends_with('\n');
        }
    }

    fn warn(&mut self, warnings: &[String]) {
        if !warnings.is_empty() {
            self.end_line();
            output::warn(warnings);
        }
    }

    fn step(&mut self, style: Style, text: &str) {
        self.end_line();
        output::note(style, &output::line(text, WIDTH));
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.in_mid_line) {
            outln!();
        }
    }
}
