//! The scripted model. It keeps no state: the prompt alone decides the reply, so a run that is
//! resumed, or many runs at once, get the replies that they should.

mod request;
mod template;
mod turn;

use std::time::Duration;

use regex::{Regex, RegexBuilder};
use reins_proto::time;
use reins_proto::v1::{self, ScriptError, ToolCall};

pub(crate) use self::request::request;
use self::template::Template;
use self::turn::Turn;
use crate::fault::Fault;
use crate::model::Problems;
use crate::partial::PartialReply;
use crate::stop::Stop;
use crate::{FailureKind, OnText, Prompt, Size};

const MAX_RULES: usize = 256;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// Text streams word by word, and what is left after this many words comes at once.
const MAX_DELTAS: usize = 256;

#[derive(Debug)]
pub(crate) struct Script {
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    input: Option<Regex>,
    note: Option<Regex>,
    instructions: Option<Regex>,
    result: Option<Regex>,
    history: Option<Regex>,
    replies: Vec<Reply>,
}

#[derive(Debug)]
struct Reply {
    text: Template,
    calls: Vec<(String, Template)>,
    delay: Duration,
    error: ScriptError,
}

impl Script {
    pub fn new(rules: &[v1::ScriptRule], problems: &mut Problems) -> Script {
        if !(1..=MAX_RULES).contains(&rules.len()) {
            let example = "such as [{replies: [{text: Hello}]}]";
            problems.add("script", format!("must have from 1 to {MAX_RULES} rules, {example}"));
            return Script { rules: Vec::new() };
        }
        let rule = |(position, rule)| Rule::new(rule, &format!("script[{position}]"), problems);
        Script { rules: rules.iter().enumerate().map(rule).collect() }
    }

    pub async fn play(
        &self,
        prompt: &Prompt<'_>,
        output_limit: Option<i64>,
        partial: &mut PartialReply,
        on_text: OnText<'_>,
    ) -> Result<(), Fault> {
        let turn = Turn::new(prompt);
        let Some((rule, reply)) = self.rules.iter().find_map(|r| Some((r, r.reply(&turn)?))) else {
            return Err(Fault::lasting("no rule of the script matches this message")
                .remedy("End the script with a rule that has no patterns"));
        };
        if !reply.delay.is_zero() {
            tokio::time::sleep(reply.delay).await;
        }
        let groups = rule.input.as_ref().and_then(|pattern| pattern.captures(turn.input));
        let text = reply.text.render(&turn, groups.as_ref())?;
        if let Some(fault) = scripted_fault(reply.error, &text) {
            return Err(fault);
        }

        for (name, arguments) in &reply.calls {
            let arguments = arguments.render(&turn, groups.as_ref())?;
            partial.calls.push(ToolCall { id: String::new(), name: name.clone(), arguments });
            partial.check()?;
        }
        if let Some(limit) = output_limit
            && Size::of_reply(&text, &partial.calls).likely_tokens as i64 > limit
        {
            partial.stop = Some(Stop::OutputLimit);
            partial.usage.output_tokens = limit;
            return Ok(());
        }
        for word in text.split_inclusive(' ').take(MAX_DELTAS) {
            partial.text.push_str(word);
            partial.check()?;
            partial.deliver_text(on_text);
            tokio::task::yield_now().await;
        }
        partial.text = text;
        partial.check()?;
        partial.deliver_text(on_text);
        partial.stop = Some(Stop::Finished);
        if partial.calls.is_empty() && partial.text.trim().is_empty() {
            // The same script would give the same again, so this is not worth a retry.
            return Err(Fault::lasting("the reply is empty").remedy("Give it `text` or `calls`"));
        }
        Ok(())
    }
}

fn scripted_fault(error: ScriptError, text: &str) -> Option<Fault> {
    let cause = if text.is_empty() { "the script fails here" } else { text };
    let fault = match error {
        ScriptError::Unspecified => return None,
        ScriptError::Failed => Fault::lasting(cause),
        ScriptError::Overflow => Fault::ending(FailureKind::Overflow, cause),
        ScriptError::Refused => Fault::ending(FailureKind::Refused, cause),
        ScriptError::OutputLimit => Fault::ending(FailureKind::OutputLimit, cause),
    };
    Some(fault.remedy("The script's `error` asks for this"))
}

impl Rule {
    fn new(rule: &v1::ScriptRule, path: &str, problems: &mut Problems) -> Rule {
        let mut pattern = |field: &str, text: &str| {
            let compiled = (!text.is_empty()).then(|| compile(text))?;
            problems.take(format!("{path}.{field}"), compiled)
        };
        let mut checked = Rule {
            input: pattern("input", &rule.input),
            note: pattern("note", &rule.note),
            instructions: pattern("instructions", &rule.instructions),
            result: pattern("result", &rule.result),
            history: pattern("history", &rule.history),
            replies: Vec::new(),
        };
        if rule.replies.is_empty() {
            problems.add(format!("{path}.replies"), "needs a reply, such as [{text: Hello}]");
        }
        let groups = checked.input.as_ref().map_or(0, Regex::captures_len);
        for (position, reply) in rule.replies.iter().enumerate() {
            let path = format!("{path}.replies[{position}]");
            checked.replies.push(Reply::new(reply, groups, &path, problems));
        }
        checked
    }

    fn reply(&self, turn: &Turn<'_>) -> Option<&Reply> {
        let matches = |pattern: &Option<Regex>, text| pattern.iter().all(|p| p.is_match(text));
        let applies = matches(&self.input, turn.input)
            && matches(&self.note, turn.note)
            && matches(&self.instructions, turn.prompt.instructions)
            && self.result.iter().all(|p| turn.result().is_some_and(|text| p.is_match(text)))
            && self.history.iter().all(|p| p.is_match(&turn.history()));
        applies.then(|| self.replies.get(turn.step()).or(self.replies.last()))?
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().map_err(|error| {
        // The lines before the last draw the pattern with a pointer into it.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("is not a usable regular expression: {reason}")
    })
}

impl Reply {
    fn new(reply: &v1::ScriptReply, groups: usize, path: &str, problems: &mut Problems) -> Reply {
        let text = problems.take(format!("{path}.text"), Template::text(&reply.text, groups));
        let mut calls = Vec::new();
        for (position, call) in reply.calls.iter().enumerate() {
            let path = format!("{path}.calls[{position}]");
            if call.name.is_empty() {
                problems.add(format!("{path}.name"), "is required: the tool to call");
            }
            let (field, arguments) = match (&*call.arguments, &*call.raw_arguments) {
                (json, "") => ("arguments", Template::json(json, groups)),
                ("", raw) => ("raw_arguments", Template::text(raw, groups)),
                _ => ("raw_arguments", Err("replaces `arguments`; give only one".into())),
            };
            let arguments = problems.take(format!("{path}.{field}"), arguments);
            calls.push((call.name.clone(), arguments.unwrap_or_default()));
        }
        let delay = time::duration(reply.delay).filter(|delay| *delay <= MAX_DELAY);
        if reply.delay.is_some() && delay.is_none() {
            problems.add(format!("{path}.delay"), "must be from zero to 1h");
        }
        let (text, delay) = (text.unwrap_or_default(), delay.unwrap_or_default());
        Reply { text, calls, delay, error: reply.error() }
    }
}
