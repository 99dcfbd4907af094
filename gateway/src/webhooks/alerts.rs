//! Takes the changes of quality alerts from the evaluator.

use std::time::Duration;

use reins_proto::v1::alert_feed_service_client::AlertFeedServiceClient;
use reins_proto::v1::{AlertChange, TakeAlertsRequest, WebhookEvent};
use reins_proto::{webhook, word};
use reins_store::Batch;
use tonic::{Request, Status};

use super::table::NewDelivery;
use super::{Webhooks, address};

const TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

impl Webhooks {
    pub(super) async fn follow_alerts(&self) {
        let mut stored = Vec::new();
        loop {
            match self.take_alerts(stored.clone()).await {
                Ok(changes) => stored = changes,
                Err(status) => {
                    tracing::debug!(error = status.message(), "cannot take the evaluator's alerts");
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// Returns the changes whose deliveries are now stored.
    async fn take_alerts(
        &self,
        acknowledged: Vec<AlertChange>,
    ) -> Result<Vec<AlertChange>, Status> {
        let mut request = Request::new(TakeAlertsRequest { acknowledged });
        request.set_timeout(TIMEOUT);
        let mut evaluator = AlertFeedServiceClient::new(self.backends.evaluator.clone());
        let changes = evaluator.take_alerts(request).await?.into_inner().changes;
        let mut batch = Batch::new();
        for AlertChange { tenant, alert, has_webhook } in &changes {
            let Some(alert) = alert else { continue };
            let event = &WebhookEvent {
                r#type: webhook::ALERT_CHANGED.into(),
                time: alert.end_time.or(alert.create_time),
                agent: alert.agent.clone(),
                outcome: word(alert.state()),
                release: alert.release,
                alert: Some(alert.clone()),
                ..WebhookEvent::default()
            };
            let origin = &format!("{}-{}", alert.id, event.outcome);
            address(&mut batch, &*self.catalog.latest(tenant).await?, tenant, origin, event);
            if *has_webhook {
                let receiver = &format!("Monitor/{}", alert.agent);
                let delivery = NewDelivery {
                    tenant,
                    receiver,
                    origin,
                    event,
                    is_tentative: false,
                    not_before: None,
                };
                delivery.supersede(&mut batch);
                delivery.insert(&mut batch);
            }
        }
        self.store(batch).await?;
        Ok(changes)
    }
}
