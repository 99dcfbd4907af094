//! The least that any harness could cost: the same HTTP calls, with no storage, checks or hops.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::agent::{INSTRUCTIONS, Outcome, lookup};

pub struct Floor {
    http: reqwest::Client,
    server: String,
}

#[derive(Default)]
struct Reply {
    text: String,
    call_id: String,
    arguments: String,
    first_token: Option<Instant>,
}

impl Floor {
    pub fn new(server: &str) -> Result<Self> {
        reins_mesh::tls::install_provider();
        Ok(Self { http: reqwest::Client::builder().no_proxy().build()?, server: server.into() })
    }

    pub async fn run(&self, prompt: &str) -> Result<Outcome> {
        let start = Instant::now();
        let mut request = json!({
            "model": "gpt-4o-mini", "stream": true, "stream_options": {"include_usage": true},
            "tools": [{"type": "function", "function": lookup()}],
            "messages": [
                {"role": "system", "content": INSTRUCTIONS},
                {"role": "user", "content": prompt},
            ],
        });
        loop {
            let Reply { text, call_id, arguments, first_token } = self.ask(&request).await?;
            if call_id.is_empty() {
                let first_token = first_token.context("the answer is empty")? - start;
                return Ok(Outcome { answer: text, first_token, time: start.elapsed() });
            }
            let call = self.http.post(format!("{}/tools/lookup", self.server));
            let result = call.body(arguments.clone()).send().await?.error_for_status()?;
            let function = json!({"name": "lookup", "arguments": arguments});
            let call = json!({"id": call_id, "type": "function", "function": function});
            request["messages"].as_array_mut().context("no messages")?.extend([
                json!({"role": "assistant", "tool_calls": [call]}),
                json!({"role": "tool", "tool_call_id": call_id, "content": result.text().await?}),
            ]);
        }
    }

    async fn ask(&self, request: &Value) -> Result<Reply> {
        let url = format!("{}/v1/chat/completions", self.server);
        let mut response = self.http.post(url).json(request).send().await?.error_for_status()?;
        let (mut reply, mut unread) = (Reply::default(), Vec::new());
        while let Some(chunk) = response.chunk().await? {
            unread.extend(chunk);
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for line in str::from_utf8(&unread[..whole])?.lines() {
                if let Some(data) = line.strip_prefix("data: ").filter(|data| *data != "[DONE]") {
                    reply.add(&serde_json::from_str::<Value>(data)?["choices"][0]["delta"]);
                }
            }
            unread.drain(..whole);
        }
        Ok(reply)
    }
}

impl Reply {
    fn add(&mut self, delta: &Value) {
        let call = &delta["tool_calls"][0];
        self.text.extend(delta["content"].as_str());
        self.call_id.extend(call["id"].as_str());
        self.arguments.extend(call["function"]["arguments"].as_str());
        if !self.text.is_empty() {
            self.first_token.get_or_insert_with(Instant::now);
        }
    }
}
