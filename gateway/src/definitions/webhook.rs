//! A Webhook, and the events that it wants.

use reins_address::{AddressRules, Consent, http_url};
use reins_catalog::{Report, Snapshot, destination, nearest, placeholders};
use reins_proto::v1::{self, Resource, ResourceKind, Run, WebhookEvent};
use reins_proto::webhook::EVENTS;
use reqwest::Url;

use super::Definition;
use crate::signing::SigningKey;

const MAX_WEBHOOKS: usize = 64;

pub(crate) struct Webhook {
    pub spec: v1::Webhook,
    pub url: Url,
    pub consent: Consent,
    pub key: SigningKey,
}

impl Webhook {
    pub fn compile(
        resource: &Resource,
        spec: &v1::Webhook,
        addresses: &AddressRules,
        report: &mut Report,
    ) -> Option<Self> {
        let known = EVENTS.join(", ");
        if spec.events.is_empty() {
            report.invalid("events", format!("name at least one of {known}"));
        }
        for (index, event) in
            spec.events.iter().enumerate().filter(|(_, it)| !EVENTS.contains(&it.as_str()))
        {
            let remedy = nearest(event, EVENTS)
                .map_or(format!("choose from {known}"), |it| format!("did you mean `{it}`?"));
            report.invalid(
                format!("events[{index}]"),
                format!("`{event:.80}` is no event; {remedy}"),
            );
        }
        if spec.agents.iter().any(|agent| agent.is_empty() || agent.contains('*')) {
            report.invalid("agents", "name each agent in full, or leave `agents` out for all");
        }
        if let Some(found) = placeholders(&spec.url).next() {
            report.invalid("url", format!("`{found:.80}` would be sent as it is written"));
        }
        let url = http_url(&spec.url).map_err(|problem| report.invalid("url", problem)).ok()?;
        let consent = Consent::of(resource.applied_by_operator);
        if let Err(why) = addresses.check_url(&url, consent) {
            report.unsupported("url", why);
        }
        let key = SigningKey::compile(spec.secret.clone(), destination(&url), report);
        Some(Self { spec: spec.clone(), url, consent, key })
    }

    pub fn check_count(all: &Snapshot<Definition>, report: &mut Report) {
        if all.of_kind(ResourceKind::Webhook).len() > MAX_WEBHOOKS {
            report.invalid("", format!("a tenant has at most {MAX_WEBHOOKS} webhooks"));
        }
    }

    /// Whether it wants an event. Where that depends on the top-level run and there is no `root`, the
    /// answer is `None`.
    pub fn wants(&self, event: &WebhookEvent, root: Option<&Run>) -> Option<bool> {
        let v1::Webhook { events, agents, labels, .. } = &self.spec;
        let is_nested = event.run_id != event.root_run_id || !event.source_run_id.is_empty();
        let is_of_agent = agents.is_empty() || agents.contains(&event.agent);
        if !events.contains(&event.r#type) || !is_of_agent && !is_nested {
            return Some(false);
        }
        if is_of_agent && (labels.is_empty() || event.run_id.is_empty()) {
            return Some(true);
        }
        let root = root?;
        let has_labels = labels.iter().all(|(key, value)| root.labels.get(key) == Some(value));
        Some(has_labels && (is_of_agent || agents.contains(&root.agent)))
    }
}
