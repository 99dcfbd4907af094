//! The agent that every peer has, and its runs through the gateway.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::stream_run_response::Update;
use reins_proto::v1::{RunSpec, RunState, StreamRunRequest};
use serde_json::{Value, json};

use crate::mesh::Mesh;

pub const INSTRUCTIONS: &str = "You are a helpful assistant.";

pub struct Setup {
    pub reins: PathBuf,
    pub server: String,
    pub postgres: Option<String>,
}

/// One finished run.
pub struct Outcome {
    pub answer: String,
    pub first_token: Duration,
    pub time: Duration,
}

impl Setup {
    /// Starts a mesh with the agent and default settings, under the working folder.
    pub async fn mesh(&self) -> Result<Mesh> {
        let database = self.postgres.as_deref().map(|url| ("REINS_DATABASE", url));
        let resources = Some(resources(&self.server));
        Mesh::start_in(".".as_ref(), &self.reins, database.as_slice(), resources).await
    }
}

impl Mesh {
    /// Streams one run of the agent, in a new conversation.
    pub async fn run(&self, prompt: &str) -> Result<Outcome> {
        let (start, mut first_token, mut streamed) = (Instant::now(), None, String::new());
        let request = StreamRunRequest { spec: Some(spec(prompt)), ..Default::default() };
        let mut updates = self.runs().stream_run(request).await?.into_inner();
        let mut ending = None;
        while let Some(response) = updates.message().await? {
            match response.update.context("an empty update")? {
                Update::Reasoning(_) => {}
                Update::Delta(delta) => {
                    first_token.get_or_insert_with(|| start.elapsed());
                    streamed += &delta.text;
                }
                Update::Event(event) => {
                    if let Some(Kind::RunEnded(end)) = event.kind {
                        ending = Some(end);
                    }
                }
            }
        }
        let (end, time) = (ending.context("a stream ended before its run")?, start.elapsed());
        ensure!(end.state() == RunState::Succeeded, "a run failed: {}", end.error);
        // Deltas are best effort, and the event has whatever they left out.
        ensure!(end.output.starts_with(&streamed), "the streamed text is wrong: {streamed}");
        Ok(Outcome { answer: end.output, first_token: first_token.unwrap_or(time), time })
    }
}

pub fn spec(prompt: &str) -> RunSpec {
    RunSpec { agent: "assistant".into(), input: prompt.into(), ..RunSpec::default() }
}

pub fn lookup() -> Value {
    json!({
        "name": "lookup", "description": "Look up a record by key.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
    })
}

/// The model, tool and instructions that every peer has. The window and the limits only make room
/// for long runs, whose whole history the model server wants to see.
fn resources(server: &str) -> Value {
    let mut tool = lookup();
    tool["kind"] = json!("Tool");
    tool["effect"] = json!("read");
    tool["http"] = json!({"url": format!("{server}/tools/lookup")});
    json!([
        {
            "kind": "Model", "name": "main", "api": "openai-chat", "model": "gpt-4o-mini",
            "base_url": format!("{server}/v1"), "context_window": 2_000_000,
        },
        tool,
        {
            "kind": "Agent", "name": "assistant", "model": "main", "tools": ["lookup"],
            "instructions": INSTRUCTIONS, "limits": {"max_turns": 1001},
        },
    ])
}
