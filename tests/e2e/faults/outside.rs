//! An unreliable model, and tools that keep their own count.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

/// Every run calls these in order. Each has its effect and its approval.
pub const TOOLS: [(&str, &str, &str); 4] = [
    ("lookup", "read", "never"),
    ("send", "write", "never"),
    ("upsert", "idempotent-write", "never"),
    ("refund", "write", "always"),
];

/// How the names of the tenants start whose writes have `settle`. Their `send` fails now and then, with
/// or without effect, so that even a short test has both findings.
pub const SETTLING: &str = "settling";

/// Replies take up to this long, so that faults find calls in flight.
const SLOWEST_REPLY: Duration = Duration::from_millis(600);

/// The idempotency key of each request, by the run's input and the tool.
type Tally = HashMap<(String, &'static str), Vec<String>>;

pub struct Outside {
    fake: Fake,
    tally: Arc<Mutex<Tally>>,
}

impl Outside {
    pub async fn start(seed: u64) -> Self {
        let (fake, tally) = (Fake::start().await, Arc::<Mutex<Tally>>::default());
        let rng = Mutex::new(Rng::with_seed(seed));
        fake.on_model(move |request| unreliable(next_step(request), &mut rng.lock()));
        for (tool, ..) in TOOLS {
            let (tally, rng) = (tally.clone(), Mutex::new(Rng::with_seed(seed)));
            fake.on(&format!("/tools/{tool}"), move |call| {
                let input = call.json()["input"].as_str().unwrap_or_default().to_owned();
                let key = call.header("idempotency-key").unwrap().to_owned();
                let may_fail =
                    tool == "send" && call.header("x-reins-tenant").unwrap().starts_with(SETTLING);
                let lot = if may_fail { rng.lock().u8(..10) } else { u8::MAX };
                if lot != 0 {
                    tally.lock().entry((input, tool)).or_default().push(key);
                }
                if lot <= 1 {
                    return Reply::status(502, "bad gateway");
                }
                slow(Reply::json(json!({"done": tool})), &mut rng.lock())
            });
        }
        let known = tally.clone();
        fake.on("/tools/find", move |read| {
            let (input, key) =
                (read.json()["input"].as_str().unwrap().to_owned(), read.json()["key"].clone());
            let has =
                |tool| known.lock().get(&(input.clone(), tool)).is_some_and(|keys| key == keys[0]);
            Reply::json(json!({"found": TOOLS.iter().any(|(tool, ..)| has(tool))}))
        });
        Self { fake, tally }
    }

    pub fn resources(&self, tenant: &str) -> String {
        let mut yaml = self.fake.assistant(&TOOLS.map(|(tool, effect, _)| (tool, effect)));
        for (tool, effect, approval) in TOOLS {
            let settle = match effect != "read" && tenant.starts_with(SETTLING) {
                true => {
                    "settle: {tool: find, arguments: {input: '{{args.input}}', key: '{{idempotency_key}}'}, \
                         happened: result.found, not_happened: '!result.found'}\n"
                }
                false => "",
            };
            let name = format!("name: {tool}\n");
            yaml =
                yaml.replace(&name, &format!("{name}approval: {approval}\ntimeout: 10s\n{settle}"));
        }
        yaml + &self.fake.tool("find", "read")
    }

    /// The idempotency key of each request that `tool` has had from the run with this input.
    pub fn keys(&self, input: &str, tool: &'static str) -> Vec<String> {
        self.tally.lock().get(&(input.to_owned(), tool)).cloned().unwrap_or_default()
    }
}

/// The model never repeats a call, whatever its result, so any second write is the mesh's.
fn next_step(request: &Received) -> Reply {
    let asked = request.texts("user").pop().unwrap_or_default();
    let input = asked.split_whitespace().find(|word| word.starts_with("order-"));
    match TOOLS.get(request.step()) {
        Some((tool, ..)) => Reply::call(tool, json!({ "input": input })),
        None => Reply::text("All four are done"),
    }
}

fn unreliable(reply: Reply, rng: &mut Rng) -> Reply {
    match rng.u8(..30) {
        0 => Reply::status(429, "slow down").header("retry-after", "1"),
        1 => Reply::status(500, "internal error"),
        2 => reply.cut_after(1),
        _ => slow(reply, rng),
    }
}

fn slow(reply: Reply, rng: &mut Rng) -> Reply {
    let (gate, delay) = (Gate::default(), SLOWEST_REPLY.mul_f64(rng.f64()));
    let reply = reply.held(&gate);
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        gate.open();
    });
    reply
}
