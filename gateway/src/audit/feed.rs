//! Chains what runs do, whether or not a client is connected. The runtime commits each event
//! together with its journal, and keeps it until it is acknowledged here.

use std::time::Duration;

use futures::TryFutureExt;
use reins_mesh::Channel;
use reins_proto::time;
use reins_proto::v1::runtime_service_client::RuntimeServiceClient;
use reins_proto::v1::{AuditEntry, FeedItem, TakeFeedRequest, feed_item};
use reins_store::params;
use tokio::time::Instant;
use tonic::{Request, Status};

use super::{Log, attribute};
use crate::random::random_hex;

const BATCH: usize = 1000;
const LONG_POLL: Duration = Duration::from_secs(25);
/// How much longer than its wait a call may take.
const GRACE: Duration = Duration::from_secs(3);
/// Between takes, so that a busy runtime's events share commits on both sides.
const GATHER: Duration = Duration::from_millis(250);
const LEASE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_secs(1);

impl Log {
    /// An item is acknowledged once it is in the log, and `pass_on` has taken it too.
    pub async fn follow_feed<F>(&self, runtime: &Channel, pass_on: impl Fn(Vec<FeedItem>) -> F)
    where
        F: Future<Output = Result<(), Status>>,
    {
        let (mut chained, replica, mut leads_until) = (Vec::new(), random_hex(), Instant::now());
        let wait = if self.0.db.is_shared() { LEASE / 4 } else { LONG_POLL };
        loop {
            if self.0.db.is_shared() && leads_until < Instant::now() + LEASE / 2 {
                let asked_at = Instant::now();
                if self.lead(&replica).await != Ok(true) {
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
                leads_until = asked_at + LEASE;
            }
            let taken = self.take_feed(runtime, chained.clone(), wait).and_then(|items| {
                let ids = Vec::from_iter(items.iter().map(|item| item.id.clone()));
                pass_on(items).map_ok(|()| ids)
            });
            match taken.await {
                Ok(ids) => chained = ids,
                Err(status) => {
                    tracing::debug!(error = status.message(), "cannot chain the runtime's events");
                    tokio::time::sleep(RETRY).await;
                }
            }
            if chained.len() < BATCH {
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    /// One replica follows the feed at a time, or all would race to write the same entries. The
    /// lease only saves effort: two that follow it at once still write each entry once.
    async fn lead(&self, replica: &str) -> reins_store::Result<bool> {
        let free = "(replica = $1 OR expire_time < {now})";
        if self
            .0
            .db
            .first(format!("SELECT 1 FROM audit_feeder WHERE {free}"), params![replica])
            .await?
            .is_none()
        {
            return Ok(false);
        }
        let take = format!(
            "UPDATE audit_feeder SET replica = $1, expire_time = {{now}} + $2 WHERE {free} RETURNING id"
        );
        Ok(!self.0.db.execute(take, params![replica, LEASE.as_millis() as i64]).await?.is_empty())
    }

    /// Brings the log up to date for a reader, as far as that is quick. Readers who wait together
    /// share one take, since each would get the same items until they are acknowledged.
    pub(crate) async fn catch_up(&self, runtime: &Channel) -> Result<(), Status> {
        let asked_at = Instant::now();
        let mut caught_up_to = self.0.caught_up_to.lock().await;
        if *caught_up_to <= asked_at {
            let taken_at = Instant::now();
            *caught_up_to = match self.take_feed(runtime, Vec::new(), Duration::ZERO).await {
                Ok(_) => taken_at,
                Err(status) => {
                    tracing::debug!(error = status.message(), "the log may lack the latest events");
                    // Those who have waited meanwhile do not wait for a frozen runtime again.
                    Instant::now()
                }
            };
        }
        drop(caught_up_to);
        self.flush().await
    }

    /// Returns the items that are now in the log.
    async fn take_feed(
        &self,
        runtime: &Channel,
        acknowledged_ids: Vec<String>,
        wait: Duration,
    ) -> Result<Vec<FeedItem>, Status> {
        self.check_health()?;
        let (limit, wait_field) = (BATCH as i32, time::duration_field(wait));
        let mut request =
            Request::new(TakeFeedRequest { acknowledged_ids, limit, wait: wait_field });
        request.set_timeout(wait + GRACE);
        let mut runtime = RuntimeServiceClient::new(runtime.clone())
            .max_decoding_message_size(reins_mesh::MAX_MESSAGE);
        let items = runtime.take_feed(request).await?.into_inner().items;
        if !items.is_empty() {
            items.iter().for_each(|item| self.record_item(item));
            self.flush().await?;
        }
        Ok(items)
    }

    fn record_item(&self, item: &FeedItem) {
        let (Some(caller), Some(feed_item::Kind::Action(action))) =
            (&item.caller, item.kind.clone())
        else {
            return;
        };
        let has_content = !action.digest.is_empty();
        let digest =
            has_content.then(|| self.0.keys.signer().digest(&caller.tenant, &action.digest));
        let mut entry = AuditEntry {
            time: item.time.map(|exact| time::timestamp(time::millis(&exact))),
            action: action.action,
            resource: action.resource,
            decision: action.decision,
            run_id: item.run_id.clone(),
            call_id: action.call_id,
            trace_id: item.trace_id.clone(),
            digest: digest.unwrap_or_default(),
            filter_hits: action.filter_hits,
            ..Default::default()
        };
        attribute(&mut entry, caller);
        self.record_once(item.id.clone(), entry);
    }
}
