//! `reins models test`: the two steps that every agent needs from a model.

use reins_proto::v1::{self, Role, TestModelResponse, ToolCall, ToolOffer, Usage};

use crate::Message;
use crate::model::Backend;
use crate::{Candidate, Client, Prompt, Reply, json};

const TOOL: &str = "weather";
const INSTRUCTIONS: &str =
    "Call the weather tool once. When you have its result, answer in one short sentence.";
const QUESTION: &str = "What is the weather in Paris?";
const PARAMETERS: &str =
    r#"{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}"#;
const RESULT: &str = "Sun, 21 degrees.";
const QUOTED_CHARS: usize = 200;

impl Client {
    /// Asks for a tool call, returns a result and asks for the answer.
    pub async fn probe(&self, candidate: Candidate<'_>) -> TestModelResponse {
        let mut usage = Usage::default();
        let outcome = match candidate.model.backend {
            Backend::Server(_) => self.converse(candidate, &mut usage).await,
            Backend::Script(_) => Ok("The script is valid. It has no server to test.".into()),
        };
        let passed = outcome.is_ok();
        let (Ok(detail) | Err(detail)) = outcome;
        TestModelResponse { passed, detail, usage: Some(usage) }
    }

    async fn converse(
        &self,
        candidate: Candidate<'_>,
        usage: &mut Usage,
    ) -> Result<String, String> {
        let mut messages = vec![message(Role::User, QUESTION)];
        let mut first = self.ask(candidate, &messages, usage).await?;
        let mut caveat = "";
        // An example tells a weak model from a server that cannot do tools at all.
        if first.message.tool_calls.is_empty() && !looks_like_a_call(&first.message.text) {
            messages.splice(..0, example());
            first = self.ask(candidate, &messages, usage).await?;
            caveat = " It called the tool only after an example, so it may choose tools poorly.";
        }
        check_call(&first.message)?;
        messages.push(Message::from(&first.message));
        messages.extend(first.message.tool_calls.iter().map(|call| result(call, RESULT)));

        let second = self.ask(candidate, &messages, usage).await?;
        if !second.message.tool_calls.is_empty() {
            return Err("The model called the tool, but then called it again and gave no answer. \
                        Check that the server's chat template shows tool results, or use a more \
                        capable model."
                .into());
        }
        if second.message.text.is_empty() {
            return Err(
                "The model called the tool, and then said nothing. Check that the server's \
                        chat template shows tool results."
                    .into(),
            );
        }
        Ok(format!(
            "The model called a tool, with its first token after {} ms, and then answered {}.{caveat}",
            first.first_token.as_millis(),
            quote(&second.message.text),
        ))
    }

    async fn ask(
        &self,
        candidate: Candidate<'_>,
        messages: &[Message],
        usage: &mut Usage,
    ) -> Result<Reply, String> {
        let tools = &[ToolOffer {
            name: TOOL.into(),
            description: "The current weather in a city".into(),
            parameters: PARAMETERS.into(),
        }];
        let prompt = Prompt { instructions: INSTRUCTIONS, messages, tools, ..Prompt::default() };
        let outcome = self.complete(&[candidate], &prompt, usage, &mut |_, _, _| {}).await;
        outcome.map_err(|failure| failure.message)
    }
}

fn message(role: Role, text: &str) -> Message {
    Message { role, content: text.into(), ..Default::default() }
}

fn result(call: &ToolCall, text: &str) -> Message {
    Message { call_id: call.id.as_str().into(), ..message(Role::Tool, text) }
}

/// An earlier turn, which the server renders in whatever form its model makes calls.
fn example() -> [Message; 4] {
    let call = ToolCall {
        id: "example01".into(),
        name: TOOL.into(),
        arguments: r#"{"city":"Rome"}"#.into(),
    };
    [
        message(Role::User, "What is the weather in Rome?"),
        Message { tool_calls: [call.clone()].into(), ..message(Role::Assistant, "") },
        result(&call, "Rain, 12 degrees."),
        message(Role::Assistant, "It is raining in Rome, at 12 degrees."),
    ]
}

fn looks_like_a_call(text: &str) -> bool {
    text.contains("<tool_call>") || text.contains("\"arguments\"")
}

fn check_call(message: &v1::Message) -> Result<(), String> {
    let text = &message.text;
    match message.tool_calls.first() {
        Some(call) if call.name == TOOL && json::object(&call.arguments).is_some() => Ok(()),
        Some(call) => Err(format!(
            "The model made a malformed call: {} with {}. Use a more capable model.",
            quote(&call.name),
            quote(&call.arguments),
        )),
        None if looks_like_a_call(text) => Err(format!(
            "The model wrote its tool call as text: {}. Check the server's tool parser: \
             --enable-auto-tool-choice and --tool-call-parser for vLLM, --jinja for llama.cpp.",
            quote(text),
        )),
        None => Err(format!(
            "The server works, but the model answered {} and called no tool. Use a model that \
             supports tools.",
            quote(text),
        )),
    }
}

fn quote(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(QUOTED_CHARS).collect::<String>())
}
