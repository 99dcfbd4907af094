//! A mesh with the benchmark's agent, as a child of this process, and runs through its gateway.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use reins::client::{Connection, Context};
use reins::home::Home;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::stream_run_response::Update;
use reins_proto::v1::{RunSpec, RunState, StreamRunRequest};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Outcome;

pub const INSTRUCTIONS: &str = "You are a helpful assistant.";

pub struct Setup {
    pub reins: PathBuf,
    pub server: String,
    pub postgres: Option<String>,
}

pub struct Mesh {
    pub launcher: Child,
    pub home: Home,
    gateway: Connection,
    _dir: TempDir,
}

impl Mesh {
    /// Starts a mesh with default settings, under the working folder.
    pub async fn start(setup: &Setup) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("bench-").tempdir_in(".")?;
        let (home, file) = (dir.path().join("home"), dir.path().join("resources.json"));
        fs::write(&file, resources(&setup.server).to_string())?;

        let mut up = Command::new(&setup.reins);
        up.args(["up", "--json", "--listen", "127.0.0.1:0", "-f"]).arg(file);
        up.env("REINS_HOME", &home).envs(setup.postgres.iter().map(|it| ("REINS_DATABASE", it)));
        let launcher = up.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut launcher = launcher.context(format!("cannot run {}", setup.reins.display()))?;
        let mut output = BufReader::new(launcher.stdout.as_mut().context("no output")?).lines();
        output.next_line().await?.context("the mesh did not start")?;

        let client = Context { home: Some(home), ..Context::default() };
        Ok(Self { launcher, home: client.home()?, gateway: client.connect().await?, _dir: dir })
    }

    pub fn runs(&self) -> RunServiceClient<Connection> {
        RunServiceClient::new(self.gateway.clone())
    }

    /// Streams one run, in a new conversation.
    pub async fn run(&self, prompt: &str) -> Result<Outcome> {
        let (start, mut first_token, mut streamed) = (Instant::now(), None, String::new());
        let request = StreamRunRequest { spec: Some(spec(prompt)), ..Default::default() };
        let mut updates = self.runs().stream_run(request).await?.into_inner();
        let mut ending = None;
        while let Some(response) = updates.message().await? {
            match response.update.context("an empty update")? {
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
