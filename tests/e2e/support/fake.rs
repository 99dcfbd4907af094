//! A programmable HTTP server that plays the model and the tools, and records what it is sent.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Reply, eventually, within};

/// Where an `openai-chat` model is asked.
pub const MODEL_PATH: &str = "/v1/chat/completions";

type Handler = Arc<dyn Fn(&Received) -> Reply + Send + Sync>;

#[derive(Default)]
struct Shared {
    handlers: Mutex<HashMap<String, Handler>>,
    received: Mutex<Vec<Received>>,
}

/// A server on a loopback port. A path with no handler answers 404.
pub struct Fake {
    pub address: std::net::SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Fake {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::<Shared>::default();
        let app = axum::Router::new().fallback(handle).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { address, shared, server }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Answers requests for `path`, in place of any earlier handler.
    pub fn on(&self, path: &str, handler: impl Fn(&Received) -> Reply + Send + Sync + 'static) {
        self.shared.handlers.lock().insert(path.into(), Arc::new(handler));
    }

    pub fn on_model(&self, handler: impl Fn(&Received) -> Reply + Send + Sync + 'static) {
        self.on(MODEL_PATH, handler);
    }

    /// Has the model give these replies, one for each step of every turn; the last one repeats.
    /// The step is read off the request, so a request that is sent again gets the same reply.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        let replies: Vec<Reply> = replies.into_iter().collect();
        self.on_model(move |request| replies[request.step().min(replies.len() - 1)].clone());
    }

    /// The requests that `path` has received, oldest first, those still held included.
    pub fn requests(&self, path: &str) -> Vec<Received> {
        self.shared.received.lock().iter().filter(|got| got.path == path).cloned().collect()
    }

    pub fn model_requests(&self) -> Vec<Received> {
        self.requests(MODEL_PATH)
    }

    /// Waits until `path` has received at least `count` requests.
    pub async fn received(&self, path: &str, count: usize) -> Vec<Received> {
        let enough = async || Some(self.requests(path)).filter(|got| got.len() >= count);
        eventually(&format!("{count} requests for {path}"), enough).await
    }

    /// The YAML document of a Model that this server plays. More keys may be appended.
    pub fn model(&self, name: &str) -> String {
        let url = self.url("/v1");
        format!("---\nkind: Model\nname: {name}\napi: openai-chat\nbase_url: {url}\nmodel: fake\n")
    }

    /// The YAML document of a Tool at `/tools/NAME` that takes any object. More keys may be
    /// appended. Until it has a handler of its own, it answers `{"echo": ARGUMENTS}`.
    pub fn tool(&self, name: &str, effect: &str) -> String {
        let path = format!("/tools/{name}");
        let url = self.url(&path);
        let echo = |request: &Received| Reply::json(json!({"echo": request.json()}));
        self.shared.handlers.lock().entry(path).or_insert(Arc::new(echo));
        format!(
            "---\nkind: Tool\nname: {name}\ndescription: Does what {name} does, for a test\n\
             parameters: {{type: object}}\neffect: {effect}\nhttp: {{method: POST, url: '{url}'}}\n"
        )
    }

    /// The YAML of a Model `main`, these tools by name and effect, and last an Agent `assistant`
    /// that has them. More keys of the agent may be appended.
    pub fn assistant(&self, tools: &[(&str, &str)]) -> String {
        let documents: String =
            tools.iter().map(|(name, effect)| self.tool(name, effect)).collect();
        let names = json!(tools.iter().map(|(name, _)| name).collect::<Vec<_>>());
        format!(
            "{}{documents}---\nkind: Agent\nname: assistant\nmodel: main\n\
             instructions: You help.\ntools: {names}\n",
            self.model("main")
        )
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let received = Received {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: head.headers,
        body: String::from_utf8_lossy(&body).into_owned(),
    };
    shared.received.lock().push(received.clone());
    let handler = shared.handlers.lock().get(&received.path).cloned();
    let reply =
        handler.map_or_else(|| Reply::status(404, "no handler"), |answer| answer(&received));
    reply.send().await
}

/// A recorded request.
#[derive(Debug, Clone)]
pub struct Received {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The messages of a request to the model.
    pub fn messages(&self) -> Vec<Value> {
        self.json()["messages"].as_array().cloned().unwrap_or_default()
    }

    /// The text of each message that has this role.
    pub fn texts(&self, role: &str) -> Vec<String> {
        let of_role = self.messages().into_iter().filter(|message| message["role"] == role);
        of_role.map(|message| message["content"].as_str().unwrap_or_default().into()).collect()
    }

    /// How many replies the model has given since the last user message.
    pub fn step(&self) -> usize {
        let turn =
            self.messages().into_iter().rev().take_while(|message| message["role"] != "user");
        turn.filter(|message| message["role"] == "assistant").count()
    }
}

/// Holds replies back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate {
    open: watch::Sender<bool>,
    arrivals: watch::Sender<usize>,
}

impl Gate {
    /// Lets every held reply go, and all later ones.
    pub fn open(&self) {
        self.open.send_replace(true);
    }

    /// Waits until `count` replies have come to the gate.
    pub async fn reached(&self, count: usize) {
        let mut arrivals = self.arrivals.subscribe();
        within("replies at the gate", arrivals.wait_for(|arrived| *arrived >= count))
            .await
            .unwrap();
    }

    pub(super) async fn pass(&self) {
        self.arrivals.send_modify(|arrived| *arrived += 1);
        self.open.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
