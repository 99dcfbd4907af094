//! The tools that Reins itself performs.

use std::sync::{Arc, LazyLock};

use reins_catalog::Report;
use reins_proto::v1::{self, ApprovalPolicy, Builtin, Effect, ToolScope};
use serde_json::{Value, json};

use crate::definition;
use crate::tool::{Performer, Tool};

pub const REMEMBER: &str = "remember";
pub const FORGET: &str = "forget";
pub const READ_RESULT: &str = "read_result";
pub const SEARCH_TOOLS: &str = "search_tools";
pub const SEARCH_KNOWLEDGE: &str = "search_knowledge";
pub const CALL_TOOL: &str = "call_tool";

/// An agent gets these only by listing their names. The others come when they are needed.
pub const OPTIONAL: [&str; 2] = [FORGET, REMEMBER];

static TOOLS: LazyLock<[Arc<Tool>; 5]> =
    LazyLock::new(|| [remember(), forget(), read_result(), search_tools(), call_tool()]);

pub fn get(name: &str) -> Option<&'static Arc<Tool>> {
    TOOLS.iter().find(|tool| tool.name == name)
}

/// The tools with unreserved names that an agent has asked for. A tenant's own tool may have had
/// such a name first, and then takes the place of the built-in one.
pub fn unreserved(scope: &ToolScope) -> impl Iterator<Item = &'static Arc<Tool>> + use<> {
    static UNRESERVED: LazyLock<[Arc<Tool>; 3]> =
        LazyLock::new(|| [ask_user(), search_memory(), search_knowledge()]);
    let [ask, memory, knowledge] = &*UNRESERVED;
    let listed = [ask, memory].map(|tool| scope.patterns.contains(&tool.name).then_some(tool));
    listed.into_iter().flatten().chain(scope.knowledge.then_some(knowledge))
}

/// Stands for an MCP server's tools until the user has given access to it.
pub fn request_access(server: &str, roles: &[String]) -> Arc<Tool> {
    let description = format!(
        "Ask the user for access to `{server}`. Its tools are offered once they have given it. Use it when you need them."
    );
    let spec = v1::Tool {
        roles: roles.to_vec(),
        effect: Effect::Read.into(),
        ..spec(&description, json!({}), &[])
    };
    build(&format!("{server}_request_access"), &spec, Performer::Access)
}

fn ask_user() -> Arc<Tool> {
    let spec = spec(
        "Ask the user a question, and wait for the answer. Use it when you cannot go on without.",
        json!({
            "question": text("The question, in the user's language."),
            "choices": {
                "type": "array",
                "items": {"type": "string", "minLength": 1},
                "maxItems": 50,
                "description": "The answers to choose from, if there are only a few.",
            },
            "schema": {
                "type": "object",
                "description": "In place of choices, a JSON Schema of the answer, for a form.",
            },
        }),
        &["question"],
    );
    build("ask_user", &spec, Performer::Builtin(Builtin::AskUser))
}

fn search_memory() -> Arc<Tool> {
    let spec = spec(
        "Search long-term memory for facts about the user and earlier conversations, beyond those \
         that you were shown.",
        search_parameters("Default 10."),
        &["query"],
    );
    build("search_memory", &spec, Performer::Builtin(Builtin::SearchMemory))
}

fn search_knowledge() -> Arc<Tool> {
    let spec = spec(
        "Search the documents for passages. Use it when those that you were shown do not answer \
         the question.",
        search_parameters("Default 5."),
        &["query"],
    );
    build(SEARCH_KNOWLEDGE, &spec, Performer::Builtin(Builtin::SearchKnowledge))
}

fn search_parameters(default_limit: &str) -> Value {
    json!({
        "query": text("What to look for, as a question or a few words that stand alone."),
        "limit": {"type": "integer", "minimum": 1, "maximum": 50, "description": default_limit},
    })
}

fn remember() -> Arc<Tool> {
    let mut spec = spec(
        "Save a lasting fact or preference about the user, to be recalled in later conversations.",
        json!({
            "text": text("The fact, as one sentence that is clear on its own."),
            "replaces": {"type": "string", "description": "The id of a memory that this corrects."},
        }),
        &["text"],
    );
    // A memory written from untrusted content stays marked as untrusted.
    spec.set_effect(Effect::IdempotentWrite);
    build(REMEMBER, &spec, Performer::Builtin(Builtin::Remember))
}

fn forget() -> Arc<Tool> {
    let mut spec = spec(
        "Delete a saved memory that the user wants forgotten.",
        json!({"id": text("The id of the memory.")}),
        &["id"],
    );
    spec.set_effect(Effect::IdempotentWrite);
    spec.set_approval(ApprovalPolicy::IfUntrusted);
    build(FORGET, &spec, Performer::Builtin(Builtin::Forget))
}

fn read_result() -> Arc<Tool> {
    let spec = spec(
        "Read on in a tool result that was cut.",
        json!({
            "call_id": text("As the marker at the cut gives it."),
            "offset": {"type": "integer", "minimum": 0, "description": "As the marker gives it."},
        }),
        &["call_id", "offset"],
    );
    build(READ_RESULT, &spec, Performer::Builtin(Builtin::ReadResult))
}

fn search_tools() -> Arc<Tool> {
    let spec = spec(
        "Find more tools. There are many besides those listed, so search before you say that \
         something cannot be done. Run what you find with call_tool.",
        json!({
            "query": text("What you need to do, in a few words."),
            "limit": {"type": "integer", "minimum": 1, "maximum": 20, "description": "Default 5."},
        }),
        &["query"],
    );
    build(SEARCH_TOOLS, &spec, Performer::Search)
}

fn call_tool() -> Arc<Tool> {
    let spec = spec(
        "Run a tool that search_tools found.",
        json!({
            "name": text("The tool's name, exactly as found."),
            "arguments": {"type": "object", "description": "Arguments that fit its parameters."},
        }),
        &["name", "arguments"],
    );
    build(CALL_TOOL, &spec, Performer::Builtin(Builtin::CallTool))
}

fn text(description: &str) -> Value {
    json!({"type": "string", "minLength": 1, "description": description})
}

fn spec(description: &str, properties: Value, required: &[&str]) -> v1::Tool {
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    v1::Tool {
        description: description.into(),
        parameters: parameters.to_string(),
        effect: Effect::Read.into(),
        approval: ApprovalPolicy::Never.into(),
        trusted_output: true,
        ..Default::default()
    }
}

fn build(name: &str, spec: &v1::Tool, performer: Performer) -> Arc<Tool> {
    Arc::new(definition::tool(name, 1, spec, performer, &mut Report::default()))
}
