//! One HTTP request as a client of the public API. Each of its calls passes the whole pipeline.

use std::collections::HashMap;
use std::sync::Arc;

use axum::RequestExt;
use axum::extract::{Path, Request};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::request::Parts;
use parking_lot::Mutex;
use prost::{Message, Name};
use reins_mesh::error::invalid;
use reins_proto::role;
use reins_proto::v1::{Caller, ListRunEventsRequest, ListRunEventsResponse, OnBehalfOf, RunEvent};
use ring::digest::{Context, SHA256};
use tonic::Status;

use super::params::Params;
use crate::gateway::Gateway;
use crate::limits::{Admission, Lifetime};
use crate::message::unreadable;
use crate::methods;
use crate::pipeline::{self, Identified, Messages, Payload};
use crate::protocol::body::Whole;
use crate::protocol::header::{self, bearer};
use crate::protocol::loopback::Transport;

/// Open WebUI sends this with `ENABLE_FORWARD_USER_INFO_HEADERS`.
pub(super) const OPEN_WEBUI_USER: &str = "x-openwebui-user-id";

pub(super) struct Client {
    gateway: Arc<Gateway>,
    head: Parts,
    /// The `{id}` in the route.
    pub id: String,
    /// The same for every repeat of the request.
    pub fingerprint: String,
    pub holder: Caller,
    named: Option<OnBehalfOf>,
    /// The admission of the HTTP request, which its first call takes over.
    identified: Mutex<Option<Identified>>,
}

/// A message that was translated from a body for which there is room already.
struct Translated(Bytes);

impl Payload for Translated {
    async fn read(self, _: &mut Admission) -> Result<Bytes, Status> {
        Ok(self.0)
    }
}

impl Client {
    pub async fn open(
        gateway: Arc<Gateway>,
        action: &str,
        mut request: Request,
    ) -> Result<(Arc<Self>, Params), Status> {
        let path = request.extract_parts::<Path<HashMap<String, String>>>().await;
        let id = path.ok().and_then(|mut path| path.remove("id")).unwrap_or_default();
        let (head, body) = request.into_parts();
        let mut identified =
            Identified::new(gateway.clone(), bearer(&head.headers), action, Lifetime::Open).await?;
        let holder = identified.holder().clone();
        let body = identified.read(Whole::new(body, &head.headers)).await;
        let read = body.and_then(|body| {
            let mut params = Params::parse(&body)?;
            let named = end_user(&holder, &head, &mut params)?;
            Ok((fingerprint(&head, &body), named, params))
        });
        let (fingerprint, named, params) = match read {
            Ok(read) => read,
            Err(status) => return Err(identified.refuse(status)),
        };
        let identified = Mutex::new(Some(identified));
        Ok((Arc::new(Self { gateway, head, id, fingerprint, holder, named, identified }), params))
    }

    /// Records the failure of a request that has made no call.
    pub fn refuse(&self, status: Status) -> Status {
        match self.identified.lock().take() {
            Some(identified) => identified.refuse(status),
            None => status,
        }
    }

    pub fn headers(&self) -> &http::HeaderMap {
        &self.head.headers
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header::text(&self.head.headers, name)
    }

    pub fn idempotency_key(&self) -> Option<&str> {
        self.header("idempotency-key").filter(|key| !key.is_empty())
    }

    /// Whether a chat UI asks for something of its own, such as a title. That quotes the chat, and is
    /// no part of it.
    pub fn is_task(&self) -> bool {
        self.header("x-reins-task").is_some_and(|task| !task.is_empty())
    }

    pub fn uri(&self) -> &http::Uri {
        &self.head.uri
    }

    /// The address of this gateway, as the client knows it.
    pub fn origin(&self) -> String {
        let is_plain = self.head.extensions.get() == Some(&Transport::Loopback);
        let host = self.head.uri.authority().cloned().or_else(|| self.header("host")?.parse().ok());
        host.map(|host| format!("{}://{host}", if is_plain { "http" } else { "https" }))
            .unwrap_or_default()
    }

    /// Whether a backend calls for someone whom it does not name.
    pub fn is_anonymous(&self) -> bool {
        self.named.is_none() && self.holder.has_role(role::DELEGATE)
    }

    /// A key that has no role to run agents by itself gets that of an end user, under its own name.
    pub fn on_behalf_of(&self) -> Option<OnBehalfOf> {
        let may_run = self.holder.has_role(role::USER) || self.holder.has_role(role::ADMIN);
        if self.is_anonymous() && !may_run {
            return Some(OnBehalfOf { user: self.holder.user.clone(), roles: Vec::new() });
        }
        self.named.clone()
    }

    /// Calls the unary method that takes `request`.
    pub async fn call<R: Message + Default>(&self, request: &impl Name) -> Result<R, Status> {
        let response = self.stream(request).await?.next().await;
        R::decode(response.ok_or_else(|| Status::internal("no response"))??).map_err(unreadable)
    }

    /// A run's journal as it stands.
    pub async fn events(&self, run_id: &str) -> Result<Vec<RunEvent>, Status> {
        self.event_pages(run_id.into()).try_concat().await
    }

    /// The same, a page at a time.
    pub fn event_pages(&self, run_id: String) -> BoxStream<'_, Result<Vec<RunEvent>, Status>> {
        let mut request = ListRunEventsRequest {
            run_id,
            page_size: 1000,
            page_token: String::new(),
            on_behalf_of: self.on_behalf_of(),
        };
        Box::pin(async_stream::try_stream! {
            loop {
                let ListRunEventsResponse { events, next_page_token } = self.call(&request).await?;
                yield events;
                if next_page_token.is_empty() {
                    break;
                }
                request.page_token = next_page_token;
            }
        })
    }

    pub async fn stream<M: Name>(&self, request: &M) -> Result<Messages, Status> {
        let name = M::NAME.trim_end_matches("Request");
        let method = ["RunService", "ConversationService"]
            .iter()
            .find_map(|service| methods::find(&format!("/reins.v1.{service}/{name}")));
        let message = Bytes::from(request.encode_to_vec());
        let identified = self.identified.lock().take();
        if let Some(identified) = identified {
            return identified.call(method, Translated(message), None).boxed().await;
        }
        let request = pipeline::Request {
            credential: bearer(&self.head.headers),
            method,
            message,
            timeout: None,
        };
        pipeline::handle(self.gateway.clone(), request).boxed().await
    }
}

/// Clients fill in `user` as a matter of course, so only a delegate's is taken at its word. Reins's
/// own header is always meant, and the pipeline refuses it from anyone else.
fn end_user(
    holder: &Caller,
    head: &Parts,
    params: &mut Params,
) -> Result<Option<OnBehalfOf>, Status> {
    let text = |name| match head.headers.contains_key(name) {
        true => header::text(&head.headers, name)
            .map(Some)
            .ok_or_else(|| invalid(name, "must be UTF-8")),
        false => Ok(None),
    };
    let in_body = params.take::<String>("safety_identifier")?.or(params.take("user")?);
    let hint = text(OPEN_WEBUI_USER)?.map(str::to_owned).or(in_body);
    let hinted = if holder.has_role(role::DELEGATE) { hint } else { None };
    let roles = text("x-reins-roles")?.unwrap_or_default().split(',').map(str::trim);
    let roles = Vec::from_iter(roles.filter(|role| !role.is_empty()).map(str::to_owned));
    match text("x-reins-user")?.map(str::to_owned).or(hinted) {
        Some(user) => Ok(Some(OnBehalfOf { user, roles })),
        None if roles.is_empty() => Ok(None),
        None => Err(invalid("x-reins-roles", "needs a user, in `x-reins-user`")),
    }
}

fn fingerprint(head: &Parts, body: &[u8]) -> String {
    let mut digest = Context::new(&SHA256);
    for name in ["x-reins-roles", "x-reins-variables", "x-reins-task"] {
        digest.update(head.headers.get(name).map_or(b"", |value| value.as_bytes()));
        digest.update(b"\n");
    }
    digest.update(body);
    hex::encode(&digest.finish().as_ref()[..16])
}
