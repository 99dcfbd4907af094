//! Tells webhooks of events, at least once.
//!
//! An event from the runtime's feed or the evaluator's [`alerts`] becomes a row of the [`table`] for
//! each receiver, before it is acknowledged. The [`sender`] works through each receiver's rows apart
//! from all others', and [`payload`] says what it posts.

mod alerts;
mod payload;
mod sender;
pub(crate) mod table;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reins_address::Clients;
use reins_catalog::Snapshot;
use reins_proto::v1::{FeedItem, ResourceKind, WebhookEvent};
use reins_proto::{time, webhook};
use reins_store::{Batch, Db};
use tokio::sync::Notify;
use tonic::Status;

use self::table::NewDelivery;
use crate::audit;
use crate::backend::Backends;
use crate::definitions::{Catalog, Definition};
use crate::policy::Policies;

/// `call.expiring` comes when a fifth of a wait's time is left, and no sooner than this before its end.
const LONGEST_NOTICE: Duration = Duration::from_hours(1);

pub(crate) struct Webhooks {
    db: Db,
    catalog: Catalog,
    policies: Arc<Policies>,
    backends: Backends,
    audit: audit::Log,
    clients: Clients,
    /// Tells the sender that this replica has made a delivery due.
    pub wake: Notify,
}

impl Webhooks {
    pub fn new(
        db: Db,
        catalog: Catalog,
        policies: Arc<Policies>,
        backends: Backends,
        audit: audit::Log,
    ) -> Self {
        let addresses = catalog.compiler().webhook_addresses.clone();
        let clients = Clients::new(addresses, |builder| builder.timeout(sender::TIMEOUT));
        Self { db, catalog, policies, backends, audit, clients, wake: Notify::new() }
    }

    pub async fn work(self: &Arc<Self>) {
        tokio::join!(self.send_for_ever(), self.follow_alerts(), table::prune_for_ever(&self.db));
    }

    /// Stores the deliveries of the runtime's events. Doing that twice adds none.
    pub async fn take_feed(&self, items: Vec<FeedItem>) -> Result<(), Status> {
        let (mut batch, mut tenants) = (Batch::new(), HashMap::new());
        for FeedItem { id, caller, event, .. } in items {
            let (Some(caller), Some(event)) = (caller, event) else { continue };
            if !tenants.contains_key(&caller.tenant) {
                tenants.insert(caller.tenant.clone(), self.catalog.latest(&caller.tenant).await?);
            }
            for event in expiry_notice(&event).iter().chain([&event]) {
                address(&mut batch, &tenants[&caller.tenant], &caller.tenant, &id, event);
            }
        }
        self.store(batch).await
    }

    async fn store(&self, batch: Batch) -> Result<(), Status> {
        if !batch.is_empty() {
            self.db.commit(batch).await?;
            self.wake.notify_one();
        }
        Ok(())
    }
}

/// Adds a delivery for each Webhook that may want an event. `origin` is unique to what caused it.
fn address(
    batch: &mut Batch,
    all: &Snapshot<Definition>,
    tenant: &str,
    origin: &str,
    event: &WebhookEvent,
) {
    let is_notice = event.r#type == webhook::CALL_EXPIRING;
    for entry in all.of_kind(ResourceKind::Webhook) {
        let Definition::Webhook(hook) = &entry.compiled else { continue };
        let wants = hook.wants(event, None);
        if wants != Some(false) {
            let receiver = &format!("Webhook/{}", entry.name());
            let not_before = if is_notice { event.time.as_ref().map(time::millis) } else { None };
            NewDelivery {
                tenant,
                receiver,
                origin,
                event,
                is_tentative: wants.is_none() || is_notice,
                not_before,
            }
            .insert(batch);
        }
    }
}

/// The event that is due shortly before a wait lapses, unless it is over by then.
fn expiry_notice(waiting: &WebhookEvent) -> Option<WebhookEvent> {
    let start = time::millis(waiting.time.as_ref()?);
    let end = time::millis(waiting.expire_time.as_ref()?);
    let notice = ((end - start) / 5).min(LONGEST_NOTICE.as_millis() as i64);
    Some(WebhookEvent {
        r#type: webhook::CALL_EXPIRING.into(),
        time: Some(time::timestamp(end - notice)),
        ..waiting.clone()
    })
}
