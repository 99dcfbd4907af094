//! A response and its items as JSON.

use reins_proto::v1::{ClientTool, Usage};
use serde_json::{Value, json};

use crate::protocol::openai::output::{Item, Outcome, Output, Phase, failure_code};
use crate::protocol::openai::turn::PREVIOUS_LABEL;

/// The server of every call that Reins makes itself.
const SERVER_LABEL: &str = "reins";

/// The response as it stands.
pub(super) fn response(output: &Output) -> Value {
    let mut body = beginning(output);
    body["output"] = output.items.iter().map(item).collect();
    body["status"] = match &output.outcome {
        None if output.is_queued => "queued",
        None => "in_progress",
        Some(Outcome::Completed) => {
            body["completed_at"] = output.ended_at.into();
            "completed"
        }
        Some(Outcome::Incomplete(reason)) => {
            body["incomplete_details"] = json!({"reason": reason});
            "incomplete"
        }
        Some(Outcome::Failed { ending, message }) => {
            body["error"] = json!({"code": failure_code(*ending), "message": message});
            "failed"
        }
        Some(Outcome::Cancelled) => "cancelled",
    }
    .into();
    if output.outcome.is_some() {
        body["usage"] = usage(output.usage);
    }
    body
}

/// The response as it was when it began.
pub(super) fn beginning(output: &Output) -> Value {
    let (spec, sampling) = (&output.spec, output.spec.sampling.unwrap_or_default());
    let mut metadata = spec.labels.clone();
    let previous = metadata.remove(PREVIOUS_LABEL);
    let format = match spec.output_schema.as_str() {
        "" => json!({"type": "text"}),
        // Open Responses does not echo the schema.
        _ => {
            json!({"type": "json_schema", "name": "answer", "description": null, "schema": null, "strict": true})
        }
    };
    json!({
        "id": output.id.to_string(),
        "object": "response",
        "created_at": output.created_at,
        "completed_at": null,
        "status": "in_progress",
        "incomplete_details": null,
        "error": null,
        "model": spec.agent,
        "output": [],
        "usage": null,
        "previous_response_id": previous,
        "conversation": {"id": spec.conversation_id},
        "instructions": Some(&spec.instructions).filter(|text| !text.is_empty()),
        "tools": Vec::from_iter(spec.client_tools.iter().map(tool)),
        "tool_choice": if spec.without_tools { "none" } else { "auto" },
        "parallel_tool_calls": true,
        "max_tool_calls": null,
        "text": {"format": format},
        "temperature": sampling.temperature.unwrap_or(1.0),
        "top_p": sampling.top_p.unwrap_or(1.0),
        "presence_penalty": sampling.presence_penalty.unwrap_or(0.0),
        "frequency_penalty": sampling.frequency_penalty.unwrap_or(0.0),
        "max_output_tokens": sampling.max_output_tokens,
        "top_logprobs": 0,
        "reasoning": null,
        "truncation": "auto",
        "store": true,
        "background": output.id.is_background,
        "service_tier": "default",
        "metadata": metadata,
        "safety_identifier": null,
        "prompt_cache_key": null,
    })
}

pub(super) fn item(item: &Item) -> Value {
    match item {
        Item::Message { id, text, phase } => json!({
            "type": "message",
            "id": id,
            "role": "assistant",
            "status": if *phase == Phase::CutShort { "incomplete" } else { "completed" },
            "phase": if *phase == Phase::Commentary { "commentary" } else { "final_answer" },
            "content": [text_part(text)],
        }),
        Item::Reasoning { id, text } => {
            json!({"type": "reasoning", "id": id, "summary": [summary_part(text)]})
        }
        Item::Call { id, name, arguments, result, approval_id } => json!({
            "type": "mcp_call",
            "id": id,
            "server_label": SERVER_LABEL,
            "name": name,
            "arguments": arguments,
            "status": if result.is_ok() { "completed" } else { "failed" },
            "output": result.as_ref().ok(),
            "error": result.as_ref().err().map(|text| json!({"type": "mcp_tool_execution_error", "content": text})),
            "approval_request_id": approval_id,
        }),
        Item::Function { id, call_id, name, arguments } => json!({
            "type": "function_call",
            "id": id,
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
            "status": "completed",
        }),
        Item::Approval { id, name, arguments } => json!({
            "type": "mcp_approval_request",
            "id": id,
            "server_label": SERVER_LABEL,
            "name": name,
            "arguments": arguments,
        }),
    }
}

pub(super) fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

pub(super) fn summary_part(text: &str) -> Value {
    json!({"type": "summary_text", "text": text})
}

fn tool(tool: &ClientTool) -> Value {
    let parameters = serde_json::from_str::<Value>(&tool.parameters).ok();
    json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": parameters, "strict": true})
}

fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.tokens(),
        "input_tokens_details": {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    })
}
