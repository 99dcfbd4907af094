//! A run's journal drawn as a tree, with what went wrong marked.

use std::collections::HashMap;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    Attachment, CallFinished, CallState, CallStatus, CallSummary, ContextReport, ModelReplied, Run,
    RunEvent, RunState, Usage,
};

use crate::attachment;
use crate::output::{self, Style, enum_word, took, unescape};

const WIDTH: usize = 100;

/// A run, its events, and those of its children.
pub struct Journal {
    pub run: Run,
    pub events: Vec<RunEvent>,
    pub children: Vec<Journal>,
}

/// One line: the branches that lead to it, and its text.
pub type Line = (String, Style, String);

/// Draws the tree. Unless it is to be `full`, long texts are cut to one line.
pub fn draw(journal: &Journal, full: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    TreeBuilder { full }.run(journal).draw("", "", &mut lines);
    lines
}

/// The agent, or the tool of a single call.
pub fn subject(run: &Run) -> &String {
    if run.agent.is_empty() { &run.tool } else { &run.agent }
}

/// A run's input or output. Those of a single call are its arguments and its result.
pub fn readable(run: &Run, text: &str) -> String {
    if run.tool.is_empty() { text.to_owned() } else { unescape(text) }
}

pub fn state(run: &Run) -> String {
    match run.state() {
        RunState::Failed => format!("failed ({})", enum_word(run.ending())),
        state => enum_word(state),
    }
}

struct Branch {
    style: Style,
    text: String,
    twigs: Vec<Branch>,
}

impl Branch {
    fn new(style: Style, text: impl Into<String>) -> Self {
        let mark = if style == Style::Bad { "✗ " } else { "" };
        Self { style, text: format!("{mark}{}", text.into()), twigs: Vec::new() }
    }

    fn with(mut self, attachments: &[Attachment]) -> Self {
        let line = |it| Self::new(Style::Faint, format!("attached  {}", attachment::describe(it)));
        self.twigs.extend(attachments.iter().map(line));
        self
    }

    /// `first` leads to the branch's first line, and `rest` to everything below it.
    fn draw(self, first: &str, rest: &str, lines: &mut Vec<Line>) {
        for (at, text) in self.text.lines().enumerate() {
            lines.push((if at == 0 { first } else { rest }.into(), self.style, text.into()));
        }
        let count = self.twigs.len();
        for (at, twig) in self.twigs.into_iter().enumerate() {
            let (fork, stem) =
                if at + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            twig.draw(&format!("{rest}{fork}"), &format!("{rest}{stem}"), lines);
        }
    }
}

struct TreeBuilder {
    full: bool,
}

impl TreeBuilder {
    fn run(&self, journal: &Journal) -> Branch {
        let mut root = Branch::new(Style::Strong, heading(&journal.run));
        let mut calls = HashMap::new();
        for kind in journal.events.iter().filter_map(|event| event.kind.as_ref()) {
            if let Kind::CallOpened(call) = kind {
                calls.insert(call.call_id.as_str(), root.twigs.len());
            }
            root.twigs
                .extend(self.step(kind, &journal.run).map(|step| step.with(attachments_in(kind))));
            if let Some((call, twig)) = self.part_of_call(kind, journal)
                && let Some(at) = calls.get(call)
            {
                root.twigs[*at].twigs.push(twig);
            }
        }
        // An open call has no result to end its branch, and a write that was sent again shows only here.
        for call in &journal.run.calls {
            if let Some(at) = calls.get(call.id.as_str()) {
                let (twigs, sends) = (&mut root.twigs[*at].twigs, call.sends);
                twigs.extend(
                    (sends > 1)
                        .then(|| Branch::new(Style::Attention, format!("sent {sends} times"))),
                );
                let is_open = call.status() == CallStatus::Unspecified
                    && call.state() != CallState::Unspecified;
                twigs.extend(
                    is_open
                        .then(|| Branch::new(Style::Attention, format!("now {}", state_of(call)))),
                );
            }
        }
        let warning = |warning| Branch::new(Style::Attention, format!("warning  {warning}"));
        root.twigs.extend(journal.run.warnings.iter().map(warning));
        root.twigs.extend(journal.run.feedback.iter().map(|feedback| {
            let text = format!("feedback {} from {}", feedback.score, feedback.user);
            self.quoting(Style::Plain, &text, &feedback.comment)
        }));
        root
    }

    fn step(&self, kind: &Kind, run: &Run) -> Option<Branch> {
        Some(match kind {
            Kind::RunAccepted(accepted) => self.quoting(
                Style::Plain,
                "input  ",
                &readable(run, &accepted.spec.as_ref()?.input),
            ),
            Kind::MessageReceived(it) => {
                self.quoting(Style::Plain, "message", &it.message.as_ref()?.text)
            }
            Kind::Forked(it) => {
                Branch::new(Style::Plain, format!("fork     of {} at step {}", it.run_id, it.step))
            }
            Kind::HandedOver(it) => {
                let when = if it.resumed { " in an earlier turn" } else { "" };
                Branch::new(
                    Style::Plain,
                    format!("handed over to {} v{}{when}", it.agent, it.agent_version),
                )
            }
            Kind::ContextAssembled(context) => context_of(context.report.as_ref()?),
            Kind::SummaryWritten(summary) if summary.error.is_empty() => {
                let text = format!("summary  {}, {}", took(summary.duration), usage(summary.usage));
                self.quoting(Style::Plain, &text, &summary.text)
            }
            Kind::SummaryWritten(summary) => self.quoting(Style::Bad, "summary", &summary.error),
            Kind::ModelReplied(reply) => self.reply(reply),
            Kind::JournalRewound(_) => self.quoting(
                Style::Bad,
                "the database went back in time",
                "later events may be lost",
            ),
            Kind::ContextOverflowed(why) => self.quoting(Style::Bad, "prompt too long", &why.error),
            Kind::AnswerRejected(why) => self.quoting(Style::Bad, "answer rejected", &why.feedback),
            Kind::CallOpened(call) => {
                let label = format!("tool     {}", call.tool);
                self.quoting(Style::Plain, &label, &unescape(&call.arguments))
            }
            Kind::RunResumed(resumed) if resumed.taken_over => {
                Branch::new(Style::Attention, "taken over by another runtime")
            }
            Kind::CancelRequested(cancel) => {
                let who = if cancel.requested_by.is_empty() {
                    "its parent"
                } else {
                    &cancel.requested_by
                };
                Branch::new(Style::Attention, format!("cancelled by {who}"))
            }
            Kind::RunEnded(end) => match end.state() {
                RunState::Succeeded => {
                    self.quoting(Style::Good, "answer ", &readable(run, &end.output))
                }
                // The cause and the remedy are what the reader came for, so they are never cut.
                _ => Branch::new(Style::Bad, format!("{}  {}", enum_word(end.ending()), end.error)),
            },
            _ => return None,
        })
    }

    /// The id of the call that an event belongs under, and how it is drawn there.
    fn part_of_call<'a>(&self, kind: &'a Kind, journal: &Journal) -> Option<(&'a str, Branch)> {
        Some(match kind {
            Kind::ApprovalRequested(asked) => {
                let call = asked.pending.as_ref()?;
                (&call.call_id, self.quoting(Style::Attention, "asked for approval", &call.reason))
            }
            Kind::ApprovalDecided(decided) => {
                let refused = if decided.withdrawn { "withdrawn" } else { "denied" };
                let mut text = String::from(if decided.approved { "approved" } else { refused });
                if !decided.decided_by.is_empty() {
                    text += &format!(" by {}", decided.decided_by);
                }
                (&decided.call_id, self.quoting(Style::Plain, &text, &decided.comment))
            }
            Kind::InputRequested(asked) => {
                let call = asked.pending.as_ref()?;
                (&call.call_id, self.quoting(Style::Attention, "waits", &call.reason))
            }
            Kind::ConsentDecided(decided) => {
                let text = format!(
                    "consent {} by {}",
                    if decided.granted { "given" } else { "declined" },
                    decided.decided_by
                );
                (&decided.call_id, Branch::new(Style::Plain, &text))
            }
            Kind::CallClaimed(claimed) => (
                &claimed.pending.as_ref()?.call_id,
                Branch::new(Style::Plain, "claimed by the caller"),
            ),
            Kind::OutcomeLost(lost) => {
                let call = lost.pending.as_ref()?;
                (&call.call_id, self.quoting(Style::Bad, "outcome unknown", &call.reason))
            }
            Kind::SettlingStarted(started) => {
                (&started.call_id, self.quoting(Style::Attention, "in doubt", &started.reason))
            }
            Kind::SettlingRead(read) => {
                let label = format!("read {}: {}", read.tool, enum_word(read.finding()));
                let text = format!("{} {}", read.error, read.result);
                (&read.call_id, self.quoting(Style::Plain, &label, text.trim()))
            }
            Kind::ChildStarted(started) => {
                let child = journal.children.iter().find(|child| child.run.id == started.run_id);
                (&started.call_id, self.run(child?))
            }
            Kind::CallFinished(call) => (&call.call_id, self.result(call, &journal.run)),
            _ => return None,
        })
    }

    fn reply(&self, reply: &ModelReplied) -> Branch {
        let ModelReplied { model, step, duration, .. } = reply;
        let text =
            format!("model    {model}, step {step}, {}, {}", took(*duration), usage(reply.usage));
        let mut branch = Branch::new(Style::Plain, text);
        let failed = |why: &String| self.quoting(Style::Attention, "failed attempt", why);
        branch.twigs.extend(reply.failed_attempts.iter().map(failed));
        let cut = |id| {
            Branch::new(Style::Attention, format!("read only the start of the result of {id}"))
        };
        branch.twigs.extend(reply.cut_call_ids.iter().map(cut));
        // The text of a reply without calls is the answer, which has its own line.
        let aside = reply.message.iter().filter(|m| !m.tool_calls.is_empty() && !m.text.is_empty());
        branch.twigs.extend(aside.map(|message| self.quoting(Style::Faint, "said", &message.text)));
        branch
    }

    fn result(&self, call: &CallFinished, run: &Run) -> Branch {
        let summary = run.calls.iter().find(|it| it.id == call.call_id && it.status == call.status);
        let state = summary.filter(|it| it.state() != CallState::Unspecified).map(state_of);
        let state = state.unwrap_or_else(|| enum_word(call.status()));
        let mut facts = vec![format!("{state} in {}", took(call.duration))];
        facts.extend(
            (!call.replayed_from.is_empty())
                .then(|| format!("not sent again after {}", call.replayed_from)),
        );
        facts.extend(call.simulated.then(|| "simulated".into()));
        facts.extend((!call.resolved_by.is_empty()).then(|| format!("says {}", call.resolved_by)));
        facts.extend(
            (!call.settled_by.is_empty()).then(|| format!("settled by {}", call.settled_by)),
        );
        facts.extend(
            call.filter_hits
                .iter()
                .map(|h| format!("filter {}: {}", h.rule, enum_word(h.action()))),
        );
        let style = match call.status() {
            CallStatus::Succeeded => Style::Faint,
            CallStatus::Deferred => Style::Attention,
            _ => Style::Bad,
        };
        self.quoting(style, &facts.join(", "), &unescape(&call.output)).with(&call.attachments)
    }

    fn quoting(&self, style: Style, label: &str, text: &str) -> Branch {
        let text = if self.full { text.to_owned() } else { output::line(text, WIDTH) };
        Branch::new(style, format!("{label}  {text}").trim_end())
    }
}

fn state_of(call: &CallSummary) -> String {
    enum_word(call.state()).replace('-', " ")
}

fn attachments_in(kind: &Kind) -> &[Attachment] {
    match kind {
        Kind::RunAccepted(it) => it.spec.as_ref().map_or(&[], |spec| &spec.attachments),
        Kind::MessageReceived(it) => {
            it.message.as_ref().map_or(&[], |message| &message.attachments)
        }
        _ => &[],
    }
}

fn heading(run: &Run) -> String {
    let mut facts = vec![state(run)];
    facts.extend(time::duration(run.running_time).map(output::duration));
    facts.push(usage(run.usage));
    let version =
        if run.agent_version > 0 { format!(" v{}", run.agent_version) } else { "".into() };
    let mut text = format!("run {}  {}{version}  {}", run.id, subject(run), facts.join(", "));
    if run.parent_id.is_empty() {
        let release = run.release.as_ref().map(|it| it.number).filter(|number| *number != 0);
        let about = [
            ("user", &run.user),
            ("session", &run.conversation_id),
            ("branch", &run.branch),
            ("release", &release.map(|number| number.to_string()).unwrap_or_default()),
            ("trace", &run.trace_id),
        ];
        text += &format!("\n{}", output::time(run.create_time));
        for (label, value) in about.iter().filter(|(_, value)| !value.is_empty()) {
            text += &format!("  {label} {value}");
        }
    }
    text
}

fn context_of(report: &ContextReport) -> Branch {
    let mut parts: Vec<_> = report.tokens.iter().filter(|(_, tokens)| **tokens > 0).collect();
    parts.sort();
    let total: i64 = report.tokens.values().sum();
    let parts: Vec<_> = parts.iter().map(|(part, tokens)| format!("{part} {tokens}")).collect();
    let mut text = format!("context  {total} of {} tokens ({})", report.budget, parts.join(", "));
    for (what, count) in [
        ("memories recalled", report.memory_ids.len()),
        ("passages recalled", report.sources.len()),
        ("past runs shown", report.episode_ids.len()),
        ("results shortened", report.shrunk_results as usize),
        ("messages summarised", report.summarized_messages as usize),
        ("messages dropped", report.dropped_messages as usize),
    ] {
        text.extend((count > 0).then(|| format!(", {what}: {count}")));
    }
    Branch::new(Style::Plain, text)
}

fn usage(usage: Option<Usage>) -> String {
    let Usage { input_tokens, output_tokens, cache_read_tokens, cost, .. } =
        usage.unwrap_or_default();
    let mut text = format!("{input_tokens} tokens in, {output_tokens} out");
    text.extend((cache_read_tokens > 0).then(|| format!(", {cache_read_tokens} cached")));
    text.extend((cost > 0.0).then(|| format!(", cost {cost:.4}")));
    text
}
