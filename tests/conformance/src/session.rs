//! How a check talks to a service: as one of its peers, for a user of a tenant made for the check.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use reins_mesh::{Channel, Encoded, MAX_MESSAGE, Service};
use reins_proto::v1::Caller;
use serde_json::{Value, json};
use tonic::client::Grpc;
use tonic::{Code, Request, Status, Streaming};
use uuid::Uuid;

use crate::answer::Answer;
use crate::rig::Rig;
use crate::wire::{Method, code_name};
use crate::witness::Tools;

/// How long a check waits for any one thing.
const PATIENCE: Duration = Duration::from_secs(60);

/// A call that ended with an error status.
#[derive(Debug, thiserror::Error)]
#[error("{method} answered {}: {:.300}", code_name(.status.code()), .status.message())]
pub struct Refusal {
    pub method: String,
    pub status: Status,
}

#[derive(Clone)]
pub struct Session {
    pub rig: Rc<Rig>,
    pub server: Service,
    /// Without a tenant, requests carry no Caller.
    pub caller: Caller,
    /// The HTTP tools of this check alone.
    pub tools: Tools,
    /// Whose certificate to present. The default is the first that the access table allows.
    speaker: Option<Service>,
    /// By speaker and server. No check shares them, so a lost connection fails only its own.
    channels: Rc<RefCell<HashMap<(Service, Service), Channel>>>,
}

impl Session {
    pub fn new(rig: Rc<Rig>) -> Self {
        let (user, roles) = ("li".into(), vec!["user".into()]);
        Self {
            server: rig.target.service,
            caller: Caller { tenant: new_tenant(), user, roles, ..Default::default() },
            tools: rig.witness.tools(),
            speaker: None,
            channels: Rc::default(),
            rig,
        }
    }

    /// Another user of the same tenant.
    pub fn as_user(&self, user: &str) -> Self {
        Self { caller: Caller { user: user.into(), ..self.caller.clone() }, ..self.clone() }
    }

    pub fn with_role(&self, role: &str) -> Self {
        let mut session = self.clone();
        session.caller.roles.push(role.into());
        session
    }

    /// A user with the same name in another tenant.
    pub fn elsewhere(&self) -> Self {
        Self { caller: Caller { tenant: new_tenant(), ..self.caller.clone() }, ..self.clone() }
    }

    /// Those who must see nothing of this user's, each with a word on who they are.
    pub fn strangers(&self) -> [(Self, &'static str); 2] {
        [
            (self.as_user("wang"), "as another user of the tenant"),
            (self.elsewhere().with_role("admin"), "as a namesake who is another tenant's admin"),
        ]
    }

    /// The same user at another service.
    pub fn at(&self, server: Service) -> Self {
        Self { server, speaker: None, ..self.clone() }
    }

    pub fn speaking_as(&self, speaker: Service) -> Self {
        Self { speaker: Some(speaker), ..self.clone() }
    }

    /// Makes a call that must succeed.
    pub async fn call(&self, method: &str, request: Value) -> Result<Answer> {
        let method = Method::named(self.server, method)?;
        let response = self.send(&method, method.encode(request)?).await;
        let response = response.map_err(|status| refusal(&method, status))?;
        Ok(Answer::new(method.name(), method.decode(response)?))
    }

    /// Makes a call that must fail with `code`.
    pub async fn refuses(&self, method: &str, request: Value, code: Code) -> Result<Status> {
        let wanted = format!("{:.200} should get {}", request.to_string(), code_name(code));
        let error = match self.call(method, request).await {
            Ok(_) => bail!("{wanted}: {method} succeeded"),
            Err(error) => error,
        };
        match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.status.code() == code => Ok(refusal.status.clone()),
            _ => Err(error.context(wanted)),
        }
    }

    /// The items under `field` of a list that is read in pages of two.
    pub async fn list(&self, method: &str, mut request: Value, field: &str) -> Result<Answer> {
        let mut items = Vec::new();
        request["page_size"] = json!(2);
        for _ in 0..100 {
            let page = self.call(method, request.clone()).await?;
            let found = page.items(field);
            ensure!(found.len() <= 2, "{method} gave {} items for a page_size of 2", found.len());
            items.extend(found.into_iter().map(|item| item.json));
            match page.text("next_page_token") {
                Ok(token) => request["page_token"] = json!(token),
                Err(_) => return Ok(Answer::new(&format!("{method}.{field}"), json!(items))),
            }
        }
        bail!("the pages of {method} do not end")
    }

    /// Repeats a call until its response has what is `expected`.
    pub async fn until(&self, method: &str, request: Value, expected: Value) -> Result<Answer> {
        eventually(async || self.call(method, request.clone()).await?.has(expected.clone())).await
    }

    pub async fn stream(&self, method: &str, request: Value) -> Result<Updates> {
        let method = Method::named(self.server, method)?;
        let (mut grpc, request) = self.prepare(&method, method.encode(request)?);
        let opened = grpc.server_streaming(request, method.path().parse()?, Encoded).await;
        let stream = opened.map_err(|status| refusal(&method, status))?.into_inner();
        Ok(Updates { method, stream })
    }

    /// Makes a call with a request that is encoded already.
    pub async fn send(&self, method: &Method, request: Bytes) -> Result<Bytes, Status> {
        let (mut grpc, request) = self.prepare(method, request);
        let path = method.path().parse().expect("a method's name is a valid path");
        Ok(grpc.unary(request, path, Encoded).await?.into_inner())
    }

    fn prepare(&self, method: &Method, message: Bytes) -> (Grpc<Channel>, Request<Bytes>) {
        let speaker = self.speaker.unwrap_or(method.callers[0]);
        let mut channels = self.channels.borrow_mut();
        let channel = channels
            .entry((speaker, self.server))
            .or_insert_with(|| self.rig.channel(speaker, self.server));
        // An executor is told whom it acts for in the request itself.
        let has_caller = !self.caller.tenant.is_empty() && self.server != Service::ToolExecutor;
        let mut request = match has_caller {
            true => reins_mesh::request(&self.caller, message),
            false => Request::new(message),
        };
        request.set_timeout(PATIENCE);
        (Grpc::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE), request)
    }
}

/// The responses of a streaming call.
pub struct Updates {
    method: Method,
    stream: Streaming<Bytes>,
}

impl Updates {
    pub async fn next(&mut self) -> Result<Option<Answer>> {
        let name = self.method.name();
        let message = tokio::time::timeout(PATIENCE, self.stream.message()).await;
        let message = message.ok().with_context(|| format!("{name} fell silent"))?;
        let message = message.map_err(|status| refusal(&self.method, status))?;
        message.map(|bytes| Ok(Answer::new(name, self.method.decode(bytes)?))).transpose()
    }
}

fn refusal(method: &Method, status: Status) -> Refusal {
    Refusal { method: method.name().to_owned(), status }
}

fn new_tenant() -> String {
    format!("conformance-{:.12}", unique())
}

/// An id that nothing else has.
pub fn unique() -> String {
    Uuid::new_v4().simple().to_string()
}

/// The timestamp of a time to come or, for a negative number, of one that has passed.
pub fn in_seconds(seconds: i64) -> String {
    let mut time = prost_types::Timestamp::from(SystemTime::now());
    time.seconds += seconds;
    time.to_string()
}

/// Tries until `attempt` succeeds, and gives its last failure if it never does.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => {}
            outcome => return outcome.with_context(|| format!("after {PATIENCE:?}")),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
