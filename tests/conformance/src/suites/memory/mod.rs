//! The memory service, with the checks in the part of the runtime and of the gateway.

mod branches;
mod context;
mod conversations;
mod erasure;
mod knowledge;
mod long_term;
mod recall;

use super::prelude::*;

pub const GROUPS: &[Group] = &[
    context::CHECKS,
    conversations::CHECKS,
    long_term::CHECKS,
    recall::CHECKS,
    erasure::CHECKS,
    recall::EPISODES,
    recall::SEARCH,
    knowledge::CHECKS,
    branches::CHECKS,
    branches::APPENDING,
    erasure::EXPORT,
];

/// A run, as the runtime presents it to memory.
#[derive(Clone)]
struct Run {
    turn: Value,
    messages: Vec<Value>,
    window: usize,
    reference: Value,
}

impl Run {
    /// A turn of the conversation `chat`.
    fn new(input: &str) -> Self {
        let turn = json!({
            "run_id": unique(),
            "conversation_id": "chat",
            "agent": "clerk",
            "start_time": in_seconds(0),
        });
        let messages = vec![json!({"role": "ROLE_USER", "text": input})];
        Self { turn, messages, window: 100_000, reference: json!("") }
    }

    /// With other fields in its `Turn`.
    fn with(self, turn: Value) -> Self {
        Self { turn: with(self.turn, turn), ..self }
    }

    /// Adds a reply that makes two calls, and their results.
    fn step(&mut self, result: &str) {
        let ids = [unique(), unique()];
        let calls = ids.each_ref().map(|id| json!({"id": id, "name": "look", "arguments": "{}"}));
        self.messages.push(json!({"role": "ROLE_ASSISTANT", "tool_calls": calls}));
        let results = ids.map(|id| json!({"role": "ROLE_TOOL", "call_id": id, "text": result}));
        self.messages.extend(results);
    }

    fn request(&self) -> Value {
        json!({
            "turn": self.turn,
            "messages": self.messages,
            "instructions": "You help customers with their orders.",
            "context_window": self.window,
            "reference": self.reference,
        })
    }

    async fn assemble(&mut self, cx: &Session) -> Result<Answer> {
        self.assemble_with(cx, json!({})).await
    }

    /// Returns the `Context`, once it has written any summary that memory asks for.
    async fn assemble_with(&mut self, cx: &Session, more: Value) -> Result<Answer> {
        let mut request = with(self.request(), more);
        let mut response = cx.call("AssembleContext", request.clone()).await?;
        if response.is_set("summarize") && request["restore"] != true {
            request["summary"] = json!({"text": "They talked about orders."});
            response = cx.call("AssembleContext", request).await?;
        }
        let context = response.has(json!({"context": {"record": {}}}))?.at("context");
        self.reference = context.text("record.reference")?.into();
        check_history(&context.items("messages"))?;
        Ok(context)
    }

    /// The request that stores the run, once the model has given `answer`.
    fn ending(&self, answer: &str) -> Value {
        let mut messages = self.messages.clone();
        messages.push(json!({"role": "ROLE_ASSISTANT", "text": answer}));
        let run = json!({
            "id": self.turn["run_id"],
            "agent": "clerk",
            "origin": "ORIGIN_USER",
            "state": "RUN_STATE_SUCCEEDED",
            "ending": "ENDING_ANSWERED",
            "input": messages[0]["text"],
            "output": answer,
            "create_time": self.turn["start_time"],
        });
        json!({"turn": self.turn, "messages": messages, "reference": self.reference, "run": run})
    }

    /// Goes through the whole turn, and returns its context.
    async fn complete(mut self, cx: &Session, answer: &str) -> Result<Answer> {
        let context = self.assemble(cx).await?;
        cx.call("StoreTurn", self.ending(answer)).await?;
        Ok(context)
    }
}

/// Whether a model API would take these messages.
fn check_history(messages: &[Answer]) -> Result<()> {
    let starts_well = messages.first().is_some_and(|first| first.json["role"] == "ROLE_USER");
    ensure!(starts_well, "the context does not start with a user's message");
    let mut open = Vec::new();
    for (position, message) in messages.iter().enumerate() {
        if message.json["role"] == "ROLE_TOOL" {
            let call = open.iter().position(|id| *id == message.json["call_id"]);
            let call =
                call.with_context(|| format!("messages[{position}] answers no open call"))?;
            open.remove(call);
        } else {
            ensure!(open.is_empty(), "a call before messages[{position}] has no result");
            open.extend(message.items("tool_calls").iter().map(|call| call.json["id"].clone()));
        }
    }
    ensure!(open.is_empty(), "the context ends with a call that has no result");
    Ok(())
}

/// Stores a long-term memory, and returns its id.
async fn create(cx: &Session, text: &str) -> Result<String> {
    cx.call("CreateMemory", json!({"memory": {"text": text}})).await?.text("memory.id")
}

async fn search(cx: &Session, query: &str) -> Result<Answer> {
    Ok(cx.call("SearchMemories", json!({"query": query})).await?.at("memories"))
}

const FACT: &str = "Zhang San prefers afternoons for meetings";
const QUESTION: &str = "When does Zhang San like to have meetings?";
