//! The gateway's own kinds of resource, in their checked forms.

mod schedule;
mod template;
mod trigger;
mod webhook;

use std::sync::Arc;

use reins_address::AddressRules;
use reins_catalog::{Compiler, Entry, Report, Snapshot};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{Policy, Resource, ResourceKind};
use reins_store::Batch;

pub(crate) use self::schedule::Schedule;
pub(crate) use self::template::RunTemplate;
pub(crate) use self::trigger::{MAX_BODY_BYTES, Trigger};
pub(crate) use self::webhook::Webhook;
use crate::signing::SigningKey;
use crate::{policy, schedules, webhooks};

pub(crate) type Catalog = reins_catalog::Catalog<Definitions>;

pub(crate) enum Definition {
    Policy(Policy),
    Schedule(Arc<Schedule>),
    Trigger(Arc<Trigger>),
    Webhook(Arc<Webhook>),
}

impl Definition {
    pub fn signing_key(&self) -> Option<&SigningKey> {
        match self {
            Self::Trigger(trigger) => Some(&trigger.key),
            Self::Webhook(webhook) => Some(&webhook.key),
            Self::Policy(_) | Self::Schedule(_) => None,
        }
    }
}

pub(crate) struct Definitions {
    pub webhook_addresses: Arc<AddressRules>,
}

impl Compiler for Definitions {
    type Output = Definition;
    const KINDS: &[ResourceKind] = &[
        ResourceKind::Policy,
        ResourceKind::Schedule,
        ResourceKind::Trigger,
        ResourceKind::Webhook,
    ];

    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<Definition> {
        let name = &resource.name;
        Some(match resource.spec.as_ref()? {
            Spec::Policy(spec) => Definition::Policy(policy::compile(spec, report)),
            Spec::Schedule(spec) => {
                Definition::Schedule(Schedule::compile(name, spec, report)?.into())
            }
            Spec::Trigger(spec) => Definition::Trigger(Trigger::compile(name, spec, report).into()),
            Spec::Webhook(spec) => {
                let webhook = Webhook::compile(resource, spec, &self.webhook_addresses, report)?;
                Definition::Webhook(webhook.into())
            }
            _ => return None,
        })
    }

    fn review(&self, entry: &Entry<Definition>, all: &Snapshot<Definition>, report: &mut Report) {
        match &entry.compiled {
            Definition::Policy(spec) => policy::review(spec, all, report),
            Definition::Webhook(_) => Webhook::check_count(all, report),
            Definition::Schedule(_) | Definition::Trigger(_) => {}
        }
    }

    fn on_apply(&self, tenant: &str, entry: &Entry<Definition>, batch: &mut Batch) {
        if let Definition::Schedule(schedule) = &entry.compiled {
            schedules::save(batch, tenant, entry.name(), schedule);
        }
    }

    fn on_delete(&self, tenant: &str, kind: ResourceKind, name: &str, batch: &mut Batch) {
        match kind {
            ResourceKind::Schedule => schedules::delete(batch, tenant, name),
            ResourceKind::Webhook => {
                webhooks::table::delete_receiver(batch, tenant, &format!("{kind}/{name}"))
            }
            _ => {}
        }
    }
}
