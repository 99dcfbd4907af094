//! What a product needs of a conversation. Each scenario runs on one runtime, and again on two that
//! are killed in the middle of it.

mod attachments;
mod callers;
mod deferrals;
mod export;
mod forks;
mod grants;
mod handover;
mod lookups;
mod prompts;
mod steering;
mod variables;

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_proto::v1::RunState;
use serde_json::{Value, json};

use crate::support::*;

/// Makes the two tests of a scenario.
macro_rules! scenarios {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            #[tokio::test]
            async fn on_one_runtime() {
                super::$scenario(&mut super::Shop::open().await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn on_two_runtimes_on_postgres() {
                let (mesh, second) = super::two_runtimes().await;
                super::$scenario(&mut super::Shop::on(mesh, Some(second)).await).await;
            }
        }
    )*};
}
use scenarios;

/// A mesh whose model does as it is told. For the message `do A {} | B {}` it calls `A`, then `B`,
/// and then answers with the last result. It answers any other message with `OK`.
struct Shop {
    mesh: Mesh,
    fake: Fake,
    /// Holds the model's replies to messages that have the word `slowly`.
    gate: Gate,
    second: Option<SecondRuntime>,
}

impl Shop {
    async fn open() -> Self {
        Self::on(Mesh::start().await, None).await
    }

    async fn on(mesh: Mesh, second: Option<SecondRuntime>) -> Self {
        let (fake, gate) = (Fake::start().await, Gate::default());
        let held = gate.clone();
        fake.on_model(move |request| {
            let message = request.texts("user").pop().unwrap_or_default();
            let message = message.lines().last().unwrap_or_default();
            let mut calls = message.split_once("do ").into_iter().flat_map(|it| it.1.split(" | "));
            let reply = match calls.nth(request.step()).and_then(|call| call.split_once(' ')) {
                Some((tool, arguments)) => Reply::call(tool, arguments.into()),
                None if request.step() > 0 => Reply::text(&request.texts("tool").pop().unwrap()),
                None => Reply::text("OK"),
            };
            if message.contains("slowly") { reply.held(&held) } else { reply }
        });
        Self { mesh, fake, gate, second }
    }

    /// Kills the runtimes, if there are two.
    async fn upset(&mut self) {
        if let Some(second) = &mut self.second {
            second.kill_both(&self.mesh).await;
        }
    }

    /// A command for the end user `alice`.
    fn cli(&self, args: &[&str]) -> Cli {
        self.mesh.cli(args).arg("--user=alice")
    }

    /// A turn of her conversation `chat`.
    fn turn(&self, input: &str) -> Cli {
        self.cli(&["run", "assistant", input, "--session=chat"])
    }

    /// Starts a run, and returns its id.
    async fn start(&self, command: Cli) -> String {
        text(&command.arg("--detach").json().await["id"])
    }

    /// Starts a run, and returns its id once it waits.
    async fn start_to_wait(&self, command: Cli) -> String {
        let id = self.start(command).await;
        self.mesh.run_reaches(&id, RunState::Waiting).await;
        id
    }

    async fn output_of(&self, id: &str) -> String {
        self.mesh.run_reaches(id, RunState::Succeeded).await.output
    }

    /// The latest request to the model.
    fn prompt(&self) -> Received {
        self.fake.model_requests().pop().unwrap()
    }

    /// What the conversation shows, once that has `part` in it.
    async fn transcript(&self, part: &str) -> String {
        eventually(part, async || {
            Some(self.cli(&["conversations", "show", "chat"]).await.stdout)
                .filter(|it| it.contains(part))
        })
        .await
    }

    async fn key(&self, user: &str, role: &str) -> String {
        self.mesh.create_key("default", user, &[role]).await
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The frame of a PNG of 56 by 56 pixels, around `bytes` of content that `seed` determines.
fn png(seed: u64, bytes: usize) -> Vec<u8> {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut content);
    [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x38\0\0\0\x38\x08\x02\0\0\0"[..], &content, b"IEND____"]
        .concat()
}

fn data_url(png: &[u8]) -> String {
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png))
}

/// Lets the Model of [`Fake::assistant`] take images.
fn with_eyes(resources: String) -> String {
    resources.replace("model: fake\n", "model: fake\naccepts: [image]\n")
}

fn tool_names(request: &Received) -> Vec<String> {
    let tools = request.json()["tools"].as_array().cloned().unwrap_or_default();
    tools.iter().map(|tool| text(&tool["function"]["name"])).collect()
}
