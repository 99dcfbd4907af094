//! Hands each change of an alert to the gateway, which tells the webhooks.

use std::time::Duration;

use reins_proto::v1::alert_feed_service_server::AlertFeedService;
use reins_proto::v1::{
    AlertChange, QualityAlert, ResourceKind, TakeAlertsRequest, TakeAlertsResponse,
};
use reins_store::{Batch, params};
use tonic::{Request, Response, Status};

use crate::Evaluator;

/// How soon a change that another replica made is noticed.
const WAIT: Duration = Duration::from_secs(4);

#[tonic::async_trait]
impl AlertFeedService for Evaluator {
    async fn take_alerts(
        &self,
        request: Request<TakeAlertsRequest>,
    ) -> Result<Response<TakeAlertsResponse>, Status> {
        let mut batch = Batch::new();
        for alert in request.into_inner().acknowledged.into_iter().flat_map(|it| it.alert) {
            // If the alert has changed meanwhile, its new state stays due.
            let sql = "UPDATE alerts SET notify_time = NULL, webhook_error = '' WHERE id = $1 AND state = $2";
            batch.execute(sql, params![alert.id, alert.state]);
        }
        self.db.commit(batch).await?;

        let mut changes = self.untold_changes().await?;
        if changes.is_empty()
            && tokio::time::timeout(WAIT, self.new_notification.notified()).await.is_ok()
        {
            changes = self.untold_changes().await?;
        }
        Ok(Response::new(TakeAlertsResponse { changes }))
    }
}

impl Evaluator {
    async fn untold_changes(&self) -> Result<Vec<AlertChange>, Status> {
        let sql = "SELECT tenant, body FROM alerts WHERE notify_time IS NOT NULL ORDER BY notify_time, id LIMIT 1000";
        let mut changes = Vec::new();
        for row in self.db.query(sql, params![]).await? {
            let (tenant, alert): (String, QualityAlert) = (row.get(0)?, row.message(1)?);
            let monitors = self.monitors.latest(&tenant).await?;
            let monitor = monitors.get(ResourceKind::Monitor, &alert.agent);
            let has_webhook = monitor.is_some_and(|it| it.compiled.webhook.is_some());
            changes.push(AlertChange { tenant, alert: Some(alert), has_webhook });
        }
        Ok(changes)
    }
}
