//! The steps that every call takes, in their order, whichever protocol it came by.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use prost_reflect::DynamicMessage;
use reins_fair::scheduled;
use reins_filter::Rules;
use reins_mesh::{Service, error};
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{
    Caller, FilterRules, FilterStage, GetConversationRequest, GetRunRequest, OnBehalfOf,
};
use tonic::{Code, Status};
use tracing::Instrument;

use crate::audit::Record;
use crate::gateway::Gateway;
use crate::handlers::Call;
use crate::identity::Principal;
use crate::limits::{self, Admission, Lifetime};
use crate::message::{decode_request, decode_response, malformed, message_at, text_at};
use crate::methods::{Effect, Method};
use crate::review::{self, RunStream};
use crate::{backend, policy};

/// A run is accepted even while memory is away, so this is not waited for long.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A call as a protocol hands it over.
pub(crate) struct Request<'a, P> {
    pub credential: Option<&'a str>,
    /// A call for an unknown method is refused only after it has been counted and audited.
    pub method: Option<&'static Method>,
    pub message: P,
    /// The client's own deadline.
    pub timeout: Option<Duration>,
}

/// A request's message. It is not read until its sender is known and has room for it.
pub(crate) trait Payload {
    /// The message in protobuf's encoding. Its length must be reserved before it is read.
    fn read(self, admission: &mut Admission) -> impl Future<Output = Result<Bytes, Status>> + Send;
}

impl Payload for Bytes {
    async fn read(self, admission: &mut Admission) -> Result<Bytes, Status> {
        admission.reserve(self.len().try_into().unwrap_or(u32::MAX))?;
        Ok(self)
    }
}

/// The response's messages, in protobuf's encoding. A method that does not stream has one.
pub(crate) type Messages = BoxStream<'static, Result<Bytes, Status>>;

/// A call whose credential is valid, and for which there is room. A protocol that must read a
/// request before it can name the method starts with this.
pub(crate) struct Identified {
    gateway: Arc<Gateway>,
    principal: Arc<Principal>,
    admission: Admission,
    record: Record,
}

/// A call that has passed every step before its handler.
struct Admitted {
    call: Call,
    output: review::Output,
    admission: Admission,
}

pub(crate) async fn handle(
    gateway: Arc<Gateway>,
    request: Request<'_, impl Payload>,
) -> Result<Messages, Status> {
    let Request { credential, method, message, timeout } = request;
    let action = method.map_or("unknown", |method| method.action);
    let lifetime = if method.is_some_and(Method::waits) { Lifetime::Open } else { Lifetime::Brief };
    Identified::new(gateway, credential, action, lifetime)
        .await?
        .call(method, message, timeout)
        .await
}

impl Identified {
    /// `action` names the call in the audit log, if it is refused before its method is known.
    pub async fn new(
        gateway: Arc<Gateway>,
        credential: Option<&str>,
        action: &str,
        lifetime: Lifetime,
    ) -> Result<Self, Status> {
        let mut record = Record::new(&gateway.audit, action);
        let identified = identify(&gateway, credential, lifetime, &mut record).await;
        let (principal, admission) = identified.map_err(|status| refuse(&mut record, &status))?;
        Ok(Self { gateway, principal, admission, record })
    }

    /// A call that a Schedule or a Trigger makes as `caller`. It needs no credential.
    pub fn for_resource(gateway: Arc<Gateway>, caller: Caller) -> Result<Self, Status> {
        let mut record = Record::new(&gateway.audit, "run.create");
        record.set_caller(&caller);
        let admitted = gateway
            .audit
            .check_health()
            .and_then(|()| gateway.limits.admit(&caller, Lifetime::Open));
        let admission = admitted.map_err(|status| refuse(&mut record, &status))?;
        Ok(Self { gateway, principal: Arc::new(Principal::of_resource(caller)), admission, record })
    }

    /// The holder of the credential.
    pub fn holder(&self) -> &Caller {
        self.principal.caller()
    }

    pub async fn read(&mut self, payload: impl Payload) -> Result<Bytes, Status> {
        payload.read(&mut self.admission).await
    }

    /// Ends a call that its protocol could not translate.
    pub fn refuse(mut self, status: Status) -> Status {
        refuse(&mut self.record, &self.admission.rate_refusal.take().unwrap_or(status))
    }

    pub async fn call(
        self,
        method: Option<&'static Method>,
        message: impl Payload,
        timeout: Option<Duration>,
    ) -> Result<Messages, Status> {
        let Self { gateway, principal, admission, mut record } = self;
        let (over_rate, flow) =
            (admission.rate_refusal.clone(), reins_mesh::flow(&principal.caller));
        let request = Request { credential: None, method, message, timeout };
        let admitted =
            scheduled(flow, admit(gateway, request, (principal, admission), &mut record)).await;
        // A call that is over the rate counts as one of a flood, whatever else is wrong with it.
        let (admitted, message) =
            admitted.map_err(|status| refuse(&mut record, &over_rate.unwrap_or(status)))?;

        let (method, flow) = (admitted.call.method, reins_mesh::flow(&admitted.call.caller));
        if method.descriptor.is_server_streaming() {
            return scheduled(flow, admitted.stream(message)).await;
        }
        let response = scheduled(flow, admitted.unary(message));
        let response = if method.effect == Effect::Change {
            // It gets a task of its own, so that a client that hangs up cannot leave it half made.
            let change = tokio::spawn(response.in_current_span());
            change.await.map_err(|_| Status::internal("the gateway failed; see its log"))?
        } else {
            response.await
        };
        Ok(stream::iter([Ok(response?)]).boxed())
    }
}

/// A refusal quotes at most the client's own request, so the tenant's rules are not needed.
fn refuse(record: &mut Record, status: &Status) -> Status {
    record.take().refuse(status);
    review::error(Rules::defaults().select(FilterStage::Output, None), status).0
}

/// The first steps, which a console's sign-in takes too: who calls, and whether there is room.
pub(crate) async fn identify(
    gateway: &Gateway,
    credential: Option<&str>,
    lifetime: Lifetime,
    record: &mut Record,
) -> Result<(Arc<Principal>, Admission), Status> {
    let principal = gateway.identities.recognise(credential).await?;
    record.set_caller(&principal.caller);
    tracing::Span::current().record("tenant", &principal.caller.tenant);
    gateway.identities.check(&principal).await?;
    let admission = gateway.limits.admit(&principal.caller, lifetime)?;
    gateway.audit.check_health()?;
    Ok((principal, admission))
}

/// Everything that comes before the handler. Nothing runs until all of it has passed.
async fn admit(
    gateway: Arc<Gateway>,
    request: Request<'_, impl Payload>,
    (principal, mut admission): (Arc<Principal>, Admission),
    record: &mut Record,
) -> Result<(Admitted, Bytes), Status> {
    let method = request.method.ok_or_else(|| {
        error::status(Code::Unimplemented, "UNKNOWN_RPC", "the public API has no such method")
    })?;
    record.set_action(method.action);

    // Decoding and encoding again means that the backend reads exactly what was checked here,
    // even if the client repeated a field.
    let encoded = request.message.read(&mut admission).await?;
    limits::check_field_count(&method.descriptor.input(), &encoded)?;
    let mut message = decode_request(method.descriptor.input(), &encoded)?;
    record.describe(&message, &encoded);

    let end_user = message.take_field_by_name("on_behalf_of");
    let end_user = end_user.as_ref().and_then(|value| value.as_message());
    let end_user = end_user.map(DynamicMessage::transcode_to::<OnBehalfOf>).transpose();
    let mut caller = principal.act_for(end_user.map_err(malformed)?)?;
    record.set_caller(&caller);
    admission.count_for(&caller)?;
    if !method.who.admits(&caller) {
        let (name, needed, held) =
            (method.descriptor.name(), method.who.describe(), caller.roles.join(", "));
        let message = format!("{name} needs the role {needed}, and the caller has {held}");
        return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
    }

    let policy = gateway.policies.in_force(&caller.tenant).await?;
    caller.filter_version.clone_from(&policy.version);
    let pins_rules = pin_rules(&mut message, &policy.source)?;
    if method.effect == Effect::Run || pins_rules {
        gateway.policies.publish(&caller, &policy).await?;
    }
    let agent = agent_of(&gateway, &caller, &message, &policy).await;
    review::input(&mut message, &policy.rules, agent.as_deref(), record).await?;
    // A run can take minutes, and what the filter found should not wait for its end.
    if method.effect == Effect::Change || record.has_filter_hits() {
        record.announce();
    }
    if method.effect == Effect::Change {
        gateway.audit.flush().await?;
    }

    let limit = (!method.waits()).then_some(gateway.call_timeout);
    let timeout = request.timeout.into_iter().chain(limit).min();
    let output = review::Output::new(policy.rules.clone(), agent, caller.clone());
    let call = Call { gateway, method, principal, caller, record: record.take(), timeout };
    Ok((Admitted { call, output, admission }, message.encode_to_vec().into()))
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
        let is_handed_over = match text_at(spec, &["conversation_id"]) {
            Some(id) => may_be_handed_over(gateway, caller, id, text_at(spec, &["branch"])).await,
            None => false,
        };
        return (!is_handed_over).then(|| text_at(spec, &["agent"]).unwrap_or_default().to_owned());
    }
    let run_id = text_at(request, &["run_id"])?.to_owned();
    let mut lookup = reins_mesh::request(caller, GetRunRequest { run_id, on_behalf_of: None });
    lookup.set_timeout(gateway.call_timeout);
    let mut runs = RunServiceClient::new(gateway.backends.runtime.clone());
    let run = runs.get_run(lookup).await.ok()?.into_inner().run?;
    // A deferred call is no agent's run, and yet an agent has written its arguments.
    let is_of_one =
        run.earlier_agents.is_empty() && (run.source_run_id.is_empty() || run.tool.is_empty());
    is_of_one.then_some(run.agent)
}

/// Whether another agent than the one that it names may get a turn of this conversation.
async fn may_be_handed_over(
    gateway: &Gateway,
    caller: &Caller,
    id: &str,
    branch: Option<&str>,
) -> bool {
    let branch = branch.unwrap_or_default().to_owned();
    let asked = GetConversationRequest { conversation_id: id.into(), branch, on_behalf_of: None };
    let mut lookup = reins_mesh::request(caller, asked);
    lookup.set_timeout(LOOKUP_TIMEOUT);
    match ConversationServiceClient::new(gateway.backends.memory.clone())
        .get_conversation(lookup)
        .await
    {
        Ok(found) => {
            found.into_inner().conversation.is_some_and(|it| !it.addressed_agent.is_empty())
        }
        Err(status) => status.code() != Code::NotFound,
    }
}

impl Admitted {
    async fn unary(mut self, request: Bytes) -> Result<Bytes, Status> {
        let result = self.respond(request).await;
        let Call { gateway, method, record, .. } = &mut self.call;
        let result = result.map_err(|status| self.output.error(&status, record));
        record.finish(result.as_ref().err());
        if method.effect == Effect::Change {
            gateway.audit.flush().await.map_err(|_| {
                let message = "the change may have been made, but the audit log cannot be written";
                error::status(Code::Unavailable, "AUDIT_UNAVAILABLE", message)
            })?;
        }
        result
    }

    async fn respond(&mut self, request: Bytes) -> Result<Bytes, Status> {
        let method = self.call.method;
        let response = match method.effect {
            // It may wait for as long as the run takes.
            Effect::Run => {
                self.call.principal.clone().unless_revoked(self.call.unary(request)).await??
            }
            _ => self.call.unary(request).await?,
        };
        if method.backend == Service::Gateway {
            return Ok(response);
        }
        let mut response = decode_response(method.descriptor.output(), response)?;
        self.output.review(&mut response, &mut self.call.record).await;
        Ok(response.encode_to_vec().into())
    }

    async fn stream(mut self, request: Bytes) -> Result<Messages, Status> {
        let opened = self.call.stream(request).await;
        let mut source = opened.map_err(|status| self.end_stream(&status))?;
        self.admission.drop_request();
        // The entry of a stream that starts a run waits for the first event, which has its id.
        if self.call.method.effect != Effect::Run {
            self.call.record.finish(None);
        }
        Ok(Box::pin(async_stream::try_stream! {
            let (principal, node) = (self.call.principal.clone(), self.call.gateway.node.clone());
            let mut interruption = std::pin::pin!(async {
                let restarting = "the gateway is restarting; watch the run again from your cursor";
                (node.shutdown().run_until_cancelled(principal.lapsed()).await)
                    .unwrap_or_else(|| error::status(Code::Unavailable, "SHUTTING_DOWN", restarting))
            });
            let mut run = RunStream::new(self.call.method.descriptor.output());
            loop {
                let next = tokio::select! {
                    biased;
                    status = &mut interruption => Err(status),
                    next = source.message() => next.map_err(backend::explain_break),
                };
                let Some(message) = next.map_err(|status| self.end_stream(&status))? else { break };
                for message in run.review(message, &mut self.output, &mut self.call.record).await? {
                    yield message;
                }
            }
        }))
    }

    fn end_stream(&mut self, status: &Status) -> Status {
        let status = self.output.error(status, &mut self.call.record);
        self.call.record.finish(Some(&status));
        status
    }
}
