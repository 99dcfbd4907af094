//! The steps that every call takes, in their order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use prost::{DecodeError, Message};
use prost_reflect::DynamicMessage;
use reins_filter::Rules;
use reins_mesh::{Channel, error};
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{Caller, FilterRules, FilterStage, GetRunRequest, OnBehalfOf};
use tonic::body::Body;
use tonic::{Code, Request, Status};
use tracing::Instrument;

use crate::api::{self, Backend, Effect, Rpc};
use crate::audit::Record;
use crate::limits::{self, Admission};
use crate::review::{self, RunStream, message_at, text_at};
use crate::{Gateway, Principal, backend, grpc, identity, policy};

type Messages = BoxStream<'static, Result<Bytes, Status>>;

/// A call that is authorised.
pub(crate) struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    /// The call's entry in the audit log.
    pub record: Record,
    rpc: &'static Rpc,
    principal: Arc<Principal>,
    output: review::Output,
    timeout: Option<Duration>,
    admission: Admission,
}

/// Serves one call. `principal` is set if the call comes from within the process.
pub(crate) async fn handle(
    gateway: Arc<Gateway>,
    principal: Option<Arc<Principal>>,
    request: http::Request<Body>,
) -> Result<Messages, Status> {
    let rpc = api::find(request.uri().path());
    let mut record = Record::new(&gateway.audit, rpc.map_or("unknown", |rpc| rpc.action));
    let (call, request) = match admit(gateway, principal, rpc, request, &mut record).await {
        Ok(admitted) => admitted,
        Err(status) => {
            record.refuse(&status);
            // It quotes at most the client's own request, so the tenant's rules are not needed.
            let rules = Rules::defaults();
            return Err(review::error(rules.select(FilterStage::Output, None), &status).0);
        }
    };
    if call.rpc.method.is_server_streaming() {
        return call.stream(request).await;
    }
    let response = if call.rpc.effect == Effect::Change {
        // In a task of its own, so that a client that hangs up cannot leave a change half made.
        let change = tokio::spawn(call.unary(request).in_current_span());
        change.await.map_err(|_| Status::internal("the gateway failed; see its log"))?
    } else {
        call.unary(request).await
    };
    Ok(stream::iter([Ok(response?)]).boxed())
}

/// Everything that comes before the backend. Nothing runs until all of it has passed.
async fn admit(
    gateway: Arc<Gateway>,
    principal: Option<Arc<Principal>>,
    rpc: Option<&'static Rpc>,
    request: http::Request<Body>,
    record: &mut Record,
) -> Result<(Call, Bytes), Status> {
    let (head, body) = request.into_parts();
    let principal = match principal {
        Some(principal) => principal,
        None => gateway.identities.recognise(identity::bearer(&head.headers)?).await?,
    };
    record.set_caller(&principal.caller);
    tracing::Span::current().record("tenant", &principal.caller.tenant);
    gateway.identities.check(&principal).await?;
    let mut admission = gateway.limits.admit(&principal.caller.tenant)?;
    gateway.audit.check_health()?;
    let rpc = rpc.ok_or_else(|| {
        error::status(Code::Unimplemented, "UNKNOWN_RPC", "the public API has no such method")
    })?;

    // Decoding and encoding again means that the backend reads exactly what was checked here,
    // even if the client repeated a field.
    let encoded = grpc::read_message(body, &mut admission).await?;
    limits::check_field_count(&rpc.method.input(), &encoded)?;
    let mut message = DynamicMessage::decode(rpc.method.input(), &*encoded).map_err(malformed)?;
    record.describe(&message, &encoded);

    let end_user = message.take_field_by_name("on_behalf_of");
    let end_user = end_user.as_ref().and_then(|value| value.as_message());
    let end_user = end_user.map(DynamicMessage::transcode_to::<OnBehalfOf>).transpose();
    let mut caller = principal.act_for(end_user.map_err(malformed)?)?;
    record.set_caller(&caller);
    if !rpc.who.admits(&caller) {
        let (method, needed, held) =
            (rpc.method.name(), rpc.who.describe(), caller.roles.join(", "));
        let message = format!("{method} needs the role {needed}, and the caller has {held}");
        return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
    }

    let policy = gateway.policies.in_force(&caller.tenant).await?;
    caller.filter_version.clone_from(&policy.version);
    let pins_rules = pin_rules(&mut message, &policy.source)?;
    if rpc.effect == Effect::Run || pins_rules {
        gateway.policies.publish(&caller, &policy).await?;
    }
    let agent = agent_of(&gateway, &caller, &message, &policy).await;
    review::input(&mut message, &policy.rules, agent.as_deref(), record).await?;
    // A run can take minutes, and what the filter found should not wait for its end.
    if rpc.effect == Effect::Change || record.has_filter_hits() {
        record.announce();
    }
    if rpc.effect == Effect::Change {
        gateway.audit.flush().await?;
    }

    let waits = rpc.effect == Effect::Run || rpc.method.is_server_streaming();
    let limit = (!waits).then_some(gateway.call_timeout);
    let timeout = reins_mesh::grpc_timeout(&head.headers).into_iter().chain(limit).min();
    let output = review::Output::new(policy.rules.clone(), agent, caller.clone());
    let record = record.take();
    let call = Call { gateway, caller, record, rpc, principal, output, timeout, admission };
    Ok((call, message.encode_to_vec().into()))
}

/// Gives the evaluator the rules in force, in place of any that the client sent, so that cases
/// pass the same filters as real traffic.
fn pin_rules(request: &mut DynamicMessage, rules: &FilterRules) -> Result<bool, Status> {
    const FIELD: &str = "filter_rules";
    request.take_field_by_name(FIELD);
    let field = request.get_field_by_name_mut(FIELD).and_then(|value| value.as_message_mut());
    let pinned = field.map(|field| field.transcode_from(rules)).transpose().map_err(malformed)?;
    Ok(pinned.is_some())
}

/// The agent whose rules apply to the call. Without one, every agent's do.
async fn agent_of(
    gateway: &Gateway,
    caller: &Caller,
    request: &DynamicMessage,
    policy: &policy::InForce,
) -> Option<String> {
    if !policy.rules.vary_by_agent() {
        return None;
    }
    if let Some(spec) = message_at(request, &["spec"]) {
        return Some(text_at(spec, &["agent"]).unwrap_or_default().to_owned());
    }
    let run_id = text_at(request, &["run_id"])?.to_owned();
    let mut lookup = reins_mesh::request(caller, GetRunRequest { run_id, on_behalf_of: None });
    lookup.set_timeout(gateway.call_timeout);
    let mut runs = RunServiceClient::new(gateway.backends.runtime.clone());
    Some(runs.get_run(lookup).await.ok()?.into_inner().run?.agent)
}

impl Call {
    /// A request to a backend, for this call's caller and within its deadline.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = reins_mesh::request(&self.caller, message);
        if let Some(timeout) = self.timeout {
            request.set_timeout(timeout);
        }
        request
    }

    fn channel(&self) -> Result<&Channel, Status> {
        let backends = &self.gateway.backends;
        match self.rpc.backend {
            Backend::Runtime => Ok(&backends.runtime),
            Backend::Registry => Ok(&backends.registry),
            Backend::Memory => Ok(&backends.memory),
            Backend::Evaluator => Ok(&backends.evaluator),
            Backend::Here(_) => Err(Status::internal("the gateway has no streams of its own")),
        }
    }

    async fn unary(mut self, request: Bytes) -> Result<Bytes, Status> {
        let result = match self.rpc.backend {
            Backend::Here(handler) => handler(&mut self, request).await,
            _ => self.forward(request).await,
        };
        let result = result.map_err(|status| self.output.error(&status, &mut self.record));
        self.record.finish(result.as_ref().err());
        if self.rpc.effect == Effect::Change {
            self.gateway.audit.flush().await.map_err(|_| {
                let message = "the change may have been made, but the audit log cannot be written";
                error::status(Code::Unavailable, "AUDIT_UNAVAILABLE", message)
            })?;
        }
        result
    }

    async fn forward(&mut self, request: Bytes) -> Result<Bytes, Status> {
        let response = backend::unary(self.channel()?, &self.rpc.path, self.request(request));
        let response = match self.rpc.effect {
            // It may wait for as long as the run takes.
            Effect::Run => self.principal.unless_revoked(response).await??,
            _ => response.await?,
        };
        let mut response = review::decode(self.rpc.method.output(), response)?;
        self.output.review(&mut response, &mut self.record).await;
        Ok(response.encode_to_vec().into())
    }

    async fn stream(mut self, request: Bytes) -> Result<Messages, Status> {
        let opened = backend::stream(self.channel()?, &self.rpc.path, self.request(request)).await;
        let mut source = opened.map_err(|status| self.end_stream(&status))?;
        self.admission.release_request();
        // The entry of a stream that starts a run waits for the first event, which has its id.
        if self.rpc.effect != Effect::Run {
            self.record.finish(None);
        }
        Ok(Box::pin(async_stream::try_stream! {
            let (principal, node) = (self.principal.clone(), self.gateway.node.clone());
            let mut interruption = std::pin::pin!(async {
                let restarting = "the gateway is restarting; watch the run again from your cursor";
                (node.shutdown().run_until_cancelled(principal.lapsed()).await)
                    .unwrap_or_else(|| error::status(Code::Unavailable, "SHUTTING_DOWN", restarting))
            });
            let mut run = RunStream::new(self.rpc.method.output());
            loop {
                let next = tokio::select! {
                    biased;
                    status = &mut interruption => Err(status),
                    next = source.message() => next.map_err(backend::explain_break),
                };
                let Some(message) = next.map_err(|status| self.end_stream(&status))? else { break };
                for message in run.review(message, &self.output, &mut self.record).await? {
                    yield message;
                }
            }
        }))
    }

    fn end_stream(&mut self, status: &Status) -> Status {
        let status = self.output.error(status, &mut self.record);
        self.record.finish(Some(&status));
        status
    }
}

pub(crate) fn malformed(error: DecodeError) -> Status {
    error::status(Code::InvalidArgument, "MALFORMED_REQUEST", error.to_string())
}
