//! Working, long-term and episodic memory.

mod episodes;
mod erasure;
mod import;
mod knowledge;
mod knowledge_files;
mod long_term;
mod recall;
mod vectors;
mod working;

use serde_json::Value;

use crate::support::*;

/// A mesh with an agent `assistant` that answers "Noted", and has these further keys.
async fn assistant(keys: &str) -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("Noted")]);
    mesh.apply(&(fake.assistant(&[("lookup", "read")]) + keys)).await;
    (fake, mesh)
}

/// One field of each item of a list, which JSON leaves out when it is empty.
fn each(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

/// Adds a memory, and returns its id.
async fn add(mesh: &Mesh, text: &str, flags: &[&str]) -> String {
    let added = mesh.cli([&["memory", "add", text], flags].concat()).json().await;
    added["id"].as_str().unwrap().to_owned()
}

/// The texts that a search finds.
async fn search(mesh: &Mesh, query: &str, flags: &[&str]) -> Vec<String> {
    each(&mesh.cli([&["memory", "search", query], flags].concat()).json().await["memories"], "text")
}

/// Runs `assistant`, and returns its run.
async fn ask(mesh: &Mesh, input: &str, flags: &[&str]) -> Value {
    mesh.cli([&["run", "assistant", input], flags].concat()).json().await
}

/// The last user message that the model was sent, with its note.
fn last_request(fake: &Fake) -> String {
    fake.model_requests().pop().unwrap().texts("user").pop().unwrap()
}

/// Everything that the model was last sent.
fn last_prompt(fake: &Fake) -> String {
    let request = fake.model_requests().pop().unwrap();
    [request.texts("user"), request.texts("tool")].concat().join("\n")
}

/// Gives the user more memories than a prompt has room for.
async fn add_many(mesh: &Mesh) {
    let line = |n| format!("{{\"text\": \"Parcel {n} was weighed and then sent by lorry\"}}\n");
    mesh.cli(["memory", "import", "-"]).stdin(String::from_iter((0..300).map(line))).await.ok();
}

/// Waits for a list that a finished run adds to, just after its answer.
async fn listed(mesh: &Mesh, args: &[&str], key: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} {key}"), async || {
        mesh.cli(args).json().await[key].as_array().filter(|list| list.len() == count).cloned()
    })
    .await
}
