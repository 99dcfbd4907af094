//! A request of either API, and the parameters that the two have in common.

use std::collections::HashMap;
use std::time::Duration;

use http::HeaderMap;
use reins_mesh::error::invalid;
use reins_proto::time;
use reins_proto::v1::{ClientTool, EarlierMessage, Effect, Role, RunSpec, Sampling, ToolCall};
use serde_json::{Map, Value, json};
use tonic::Status;

use super::content::{Content, append};
use super::ids::ResponseId;
use super::params::Params;
use crate::protocol::header;

/// OpenAI's calls never lapse, so these wait for as long as Reins lets them.
const FUNCTION_TIMEOUT: Duration = Duration::from_hours(24);
/// These only tune how a provider bills, caches or keeps a request.
const WITHOUT_EFFECT: [&str; 6] = [
    "store",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prediction",
];

#[derive(Default)]
pub(super) struct Request {
    /// All of the run but its messages.
    pub spec: RunSpec,
    pub input: Vec<Input>,
    pub previous: Option<ResponseId>,
    pub is_streamed: bool,
    /// Whether a stream of chat chunks ends with the usage.
    pub streams_usage: bool,
    pub is_background: bool,
}

pub(super) enum Input {
    Message(EarlierMessage),
    /// The id of an item of an earlier response.
    Reference(String),
    Approval {
        id: String,
        approve: bool,
        reason: String,
    },
}

impl Request {
    /// Takes the common parameters. Chat Completions puts a function under the key `function`.
    pub fn take(headers: &HeaderMap, params: &mut Params) -> Result<Self, Status> {
        let ignored =
            header::text(headers, "x-reins-ignore").unwrap_or_default().split(',').map(str::trim);
        ignored.chain(WITHOUT_EFFECT).for_each(|name| drop(params.value(name)));
        params.allow_only("parallel_tool_calls", &[json!(true)])?;
        params.allow_only("top_logprobs", &[json!(0)])?;
        let mut spec = RunSpec {
            agent: params.require("model")?,
            labels: params.take("metadata")?.unwrap_or_default(),
            variables: variables(headers, params)?,
            time_zone: header::text(headers, "x-reins-time-zone").unwrap_or_default().into(),
            client_tools: params
                .objects("tools")?
                .into_iter()
                .map(function)
                .collect::<Result<_, _>>()?,
            sampling: sampling(params)?,
            ..RunSpec::default()
        };
        spec.without_tools = match params.value("tool_choice").as_ref().map(Value::as_str) {
            None | Some(Some("auto")) => false,
            Some(Some("none")) => true,
            _ => {
                return Err(params.unsupported(
                    "tool_choice",
                    "must be `auto` or `none`, since the agent chooses",
                ));
            }
        };
        Ok(Self { spec, is_streamed: params.take("stream")?.unwrap_or(false), ..Self::default() })
    }

    /// Takes `response_format` or `text.format`.
    pub fn set_format(&mut self, format: Option<Params>) -> Result<(), Status> {
        let Some(mut format) = format else { return Ok(()) };
        let schema = match format.require::<String>("type")?.as_str() {
            "text" => return Ok(()),
            "json_object" => json!({"type": "object"}),
            "json_schema" => format.object("json_schema")?.unwrap_or(format).require("schema")?,
            _ => {
                return Err(
                    format.unsupported("type", "must be `text`, `json_object` or `json_schema`")
                );
            }
        };
        self.spec.output_schema = schema.to_string();
        Ok(())
    }

    /// Takes a message of a user, of the assistant or of the system.
    pub fn add_message(&mut self, role: &str, message: &mut Params) -> Result<(), Status> {
        let Content { mut text, attachments } = Content::take(message, "content")?;
        append(&mut text, &message.text("refusal").unwrap_or_default());
        let role = match role {
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "system" | "developer" if attachments.is_empty() => {
                append(&mut self.spec.instructions, &text);
                return Ok(());
            }
            "system" | "developer" => {
                return Err(message.unsupported("content", "instructions can be only text"));
            }
            _ => return Err(message.unsupported("role", "Reins knows no such role")),
        };
        // Chat UIs keep an empty message for a reply that has failed.
        if !text.trim().is_empty() || !attachments.is_empty() {
            self.input.push(Input::Message(EarlierMessage {
                role: role.into(),
                text,
                attachments,
                ..Default::default()
            }));
        }
        Ok(())
    }

    pub fn add_call(&mut self, id: String, function: &mut Params) -> Result<(), Status> {
        let call = ToolCall {
            id,
            name: function.require("name")?,
            arguments: function.require("arguments")?,
        };
        self.input.push(Input::Message(EarlierMessage {
            role: Role::Assistant.into(),
            tool_calls: vec![call],
            ..Default::default()
        }));
        Ok(())
    }

    pub fn add_result(&mut self, call_id: String, Content { text: output, attachments }: Content) {
        let result = EarlierMessage {
            role: Role::Tool.into(),
            call_id,
            output,
            attachments,
            ..Default::default()
        };
        self.input.push(Input::Message(result));
    }
}

fn function(mut tool: Params) -> Result<ClientTool, Status> {
    if tool.require::<String>("type")? != "function" {
        return Err(tool.unsupported(
            "type",
            "must be `function`; give the agent any other tool as a resource",
        ));
    }
    let mut function = tool.object("function")?.unwrap_or(tool);
    let effect = match function.take::<String>("effect")?.as_deref() {
        None | Some("write") => Effect::Write,
        Some("read") => Effect::Read,
        Some(_) => return Err(invalid(&function.path("effect"), "must be `read` or `write`")),
    };
    Ok(ClientTool {
        name: function.require("name")?,
        description: function.take("description")?.unwrap_or_default(),
        parameters: function
            .value("parameters")
            .map(|schema| schema.to_string())
            .unwrap_or_default(),
        effect: effect.into(),
        timeout: time::duration_field(FUNCTION_TIMEOUT),
    })
}

/// Chat UIs send OpenAI's defaults with every request, and these ask for nothing.
fn sampling(params: &mut Params) -> Result<Option<Sampling>, Status> {
    let mut unless =
        |name, default: f64| Ok::<_, Status>(params.take(name)?.filter(|value| *value != default));
    let mut sampling = Sampling {
        temperature: unless("temperature", 1.0)?,
        top_p: unless("top_p", 1.0)?,
        presence_penalty: unless("presence_penalty", 0.0)?,
        frequency_penalty: unless("frequency_penalty", 0.0)?,
        max_output_tokens: None,
    };
    for name in ["max_tokens", "max_completion_tokens", "max_output_tokens"] {
        sampling.max_output_tokens = params.take(name)?.or(sampling.max_output_tokens);
    }
    Ok((sampling != Sampling::default()).then_some(sampling))
}

/// The header is set by whoever configures a client, and so goes before the body.
fn variables(headers: &HeaderMap, params: &mut Params) -> Result<HashMap<String, String>, Status> {
    const HEADER: &str = "x-reins-variables";
    let mut values: Map<String, Value> = params.take("variables")?.unwrap_or_default();
    if let Some(json) = header::text(headers, HEADER) {
        let more: Map<_, _> =
            serde_json::from_str(json).map_err(|_| invalid(HEADER, "must be a JSON object"))?;
        values.extend(more);
    }
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(values.into_iter().map(|(name, value)| (name, as_text(value))).collect())
}
