//! What is posted for a delivery. It is made anew for each attempt, from the receiver as it is then,
//! so that the table holds no content and a corrected URL or key gets the retries.

use prost::Name;
use prost_reflect::{DynamicMessage, SerializeOptions};
use reins_address::{Consent, http_url};
use reins_contract::DESCRIPTORS;
use reins_mesh::page;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{
    ApprovalRequested, Caller, Delivery, DeliveryState, GetResourceRequest, InputRequested,
    ListRunEventsRequest, OutcomeLost, ResourceKind, Run, WebhookContent, WebhookEvent,
};
use reins_proto::{time, webhook, word};
use reqwest::Url;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::Webhooks;
use crate::audit::Record;
use crate::backend::own_request;
use crate::definitions::{Definition, Webhook};
use crate::message::unreadable;
use crate::review;
use crate::signing::{self, Signed};

pub(super) struct Post {
    pub url: Url,
    pub consent: Consent,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Webhooks {
    /// There is nothing to post if the receiver is gone, or if a tentative delivery turns out
    /// not to be wanted. One that is wanted becomes pending.
    pub(super) async fn compose(
        &self,
        tenant: &str,
        delivery: &mut Delivery,
    ) -> Result<Option<Post>, Status> {
        let event = delivery.event.clone().unwrap_or_default();
        let Some(name) = delivery.receiver.strip_prefix("Webhook/") else {
            return self.compose_for_monitor(tenant, &event).await;
        };
        let all = self.catalog.current(tenant).await?;
        let Some(Definition::Webhook(hook)) =
            all.get(ResourceKind::Webhook, name).map(|it| &it.compiled)
        else {
            return Ok(None);
        };
        let is_tentative = delivery.state() == DeliveryState::Unspecified;
        let has_content = hook.spec.content && !event.run_id.is_empty();
        let mut data = json!({"tenant": tenant});
        if is_tentative || has_content {
            let root_id = if event.source_run_id.is_empty() {
                &event.root_run_id
            } else {
                &event.source_run_id
            };
            let root = self.backends.run(tenant, root_id).await?;
            if is_tentative && !self.is_wanted(tenant, hook, &event, root.as_ref()).await? {
                return Ok(None);
            }
            delivery.set_state(DeliveryState::Pending);
            if has_content && let Some(root) = root {
                data["content"] = self.content(tenant, &delivery.receiver, &event, root).await?;
            }
        }
        let body = body(&event, data)?;
        let timestamp = (time::now() / 1000).to_string();
        let signed = Signed { id: &delivery.id, timestamp: &timestamp, body: body.as_bytes() };
        let signature = hook.key.sign(&self.backends.runtime, tenant, &signed).await?;
        let headers = vec![
            (signing::ID, delivery.id.clone()),
            (signing::TIMESTAMP, timestamp),
            (signing::SIGNATURE, signature),
        ];
        Ok(Some(Post { url: hook.url.clone(), consent: hook.consent, headers, body }))
    }

    async fn is_wanted(
        &self,
        tenant: &str,
        hook: &Webhook,
        event: &WebhookEvent,
        root: Option<&Run>,
    ) -> Result<bool, Status> {
        let is_wanted = hook.wants(event, root) == Some(true);
        if !is_wanted || event.r#type != webhook::CALL_EXPIRING {
            return Ok(is_wanted);
        }
        let run = self.backends.run(tenant, &event.run_id).await?.unwrap_or_default();
        let mut waits = run.pending_calls.iter().filter(|it| it.run_id == event.run_id);
        Ok(waits.any(|it| it.call_id == event.call_id && it.expire_time == event.expire_time))
    }

    /// The event's content as its user could see it, without what only an admin or an approver may.
    async fn content(
        &self,
        tenant: &str,
        receiver: &str,
        event: &WebhookEvent,
        root: Run,
    ) -> Result<Value, Status> {
        let is_of_one_agent = root.earlier_agents.is_empty() && root.agent == event.agent;
        let mut content =
            WebhookContent { input: root.input, labels: root.labels, ..Default::default() };
        match self.journal_event(tenant, event).await? {
            Some(Kind::RunEnded(ended)) => {
                content.error = ended.ending().public_error().map_or(ended.error, str::to_owned);
                content.output = ended.output;
            }
            Some(
                Kind::ApprovalRequested(ApprovalRequested { pending: Some(pending), .. })
                | Kind::OutcomeLost(OutcomeLost { pending: Some(pending) })
                | Kind::InputRequested(InputRequested { pending: Some(pending) }),
            ) => (content.arguments, content.reason) = (pending.arguments, pending.reason),
            Some(Kind::ApprovalDecided(decided)) => content.reason = decided.comment,
            Some(Kind::CallFinished(finished)) => content.output = finished.output,
            _ => {}
        }

        let reader =
            Caller { tenant: tenant.into(), credential: receiver.into(), ..Caller::default() };
        let rules = self.policies.in_force(tenant).await?.rules.clone();
        let mut record = Record::new(&self.audit, "webhook.content");
        record.set_caller(&reader);
        record.set_resource(receiver);
        record.set_run(&event.run_id);
        let mut content = reflect(&content)?;
        review::Output::new(rules, is_of_one_agent.then_some(root.agent), reader)
            .review(&mut content, &mut record)
            .await;
        record.finish(None);
        to_json(&content)
    }

    async fn journal_event(
        &self,
        tenant: &str,
        event: &WebhookEvent,
    ) -> Result<Option<Kind>, Status> {
        let (run_id, page_token) = (event.run_id.clone(), page::token(event.sequence - 1));
        let asked = ListRunEventsRequest { run_id, page_size: 1, page_token, on_behalf_of: None };
        let mut runs = RunServiceClient::new(self.backends.runtime.clone())
            .max_decoding_message_size(reins_mesh::MAX_MESSAGE);
        let events = runs.list_run_events(own_request(tenant, asked)).await?.into_inner().events;
        Ok(events.into_iter().next().and_then(|event| event.kind))
    }

    /// A Monitor's own webhook is not signed, and has a body that chats can show.
    async fn compose_for_monitor(
        &self,
        tenant: &str,
        event: &WebhookEvent,
    ) -> Result<Option<Post>, Status> {
        let asked = GetResourceRequest {
            kind: ResourceKind::Monitor.into(),
            name: event.agent.clone(),
            version: 0,
        };
        let resource = match ResourceServiceClient::new(self.backends.evaluator.clone())
            .get_resource(own_request(tenant, asked))
            .await
        {
            Err(status) if status.code() == Code::NotFound => return Ok(None),
            found => found?.into_inner().resource.unwrap_or_default(),
        };
        let (Some(Spec::Monitor(monitor)), Some(alert)) = (&resource.spec, &event.alert) else {
            return Ok(None);
        };
        let Ok(url) = http_url(&monitor.webhook) else { return Ok(None) };
        let state = word(alert.state());
        let mut body = json!({
            "text": format!("[{state}] {}", alert.summary),
            "id": alert.id,
            "state": state,
            "tenant": tenant,
            "agent": alert.agent,
            "agent_version": alert.agent_version,
            "metric": alert.metric,
            "value": alert.value,
            "baseline": alert.baseline,
            "baseline_version": alert.baseline_version,
        });
        if alert.release != 0 {
            body["release"] = alert.release.into();
        }
        let headers = vec![("idempotency-key", format!("{}-{state}", alert.id))];
        Ok(Some(Post {
            url,
            consent: Consent::of(resource.applied_by_operator),
            headers,
            body: body.to_string(),
        }))
    }
}

/// The envelope that Standard Webhooks recommends, with the event's fields added to `data`.
fn body(event: &WebhookEvent, mut data: Value) -> Result<String, Status> {
    let mut envelope = json!({});
    for (name, value) in
        to_json(&reflect(event)?)?.as_object_mut().map(std::mem::take).unwrap_or_default()
    {
        match name.as_str() {
            "type" => envelope["type"] = value,
            "time" => envelope["timestamp"] = value,
            _ => data[name] = value,
        }
    }
    envelope["data"] = data;
    Ok(envelope.to_string())
}

fn reflect<M: Name>(message: &M) -> Result<DynamicMessage, Status> {
    let descriptor =
        DESCRIPTORS.get_message_by_name(&M::full_name()).expect("it is a message of the API");
    DynamicMessage::decode(descriptor, &*message.encode_to_vec()).map_err(unreadable)
}

fn to_json(message: &DynamicMessage) -> Result<Value, Status> {
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
    message
        .serialize_with_options(serde_json::value::Serializer, &options)
        .map_err(|error| Status::internal(error.to_string()))
}
