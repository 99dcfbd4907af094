//! Telling a Monitor's webhook about its alerts, at least once.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reins_address::{AddressRules, Clients, Consent, root_cause};
use reins_proto::v1::QualityAlert;
use reins_store::params;
use reqwest::Url;
use serde_json::json;
use tonic::Status;

use crate::Evaluator;
use crate::scoring::trace::short_name;
use crate::text::cut;
use reins_store::Queue;

const QUEUE: Queue =
    Queue { table: "alerts", key: "id", due: "notify_time", lease: Duration::from_secs(30) };
const TIMEOUT: Duration = Duration::from_secs(10);
/// Pauses double from a second to an hour, so the attempts last for about a day.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(3600)).with_max_times(31);

pub fn parse(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "must be a whole http or https URL".into())
}

pub struct Webhooks(Clients);

impl Webhooks {
    pub fn new(rules: Arc<AddressRules>) -> Self {
        Self(Clients::new(rules, |builder| builder.timeout(TIMEOUT)))
    }

    async fn post(
        &self,
        url: &Url,
        consent: Consent,
        tenant: &str,
        alert: &QualityAlert,
    ) -> Result<(), String> {
        let client = self.0.reaching(url, consent).await;
        let client = client.map_err(|why| format!("the webhook is refused: {why}"))?;
        let state = short_name(alert.state().as_str_name(), "ALERT_STATE_");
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
        let request =
            client.post(url.clone()).header("Idempotency-Key", format!("{}-{state}", alert.id));
        match request.json(&body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            // The URL of a chat's webhook is its secret.
            Err(error) => Err(root_cause(&error.without_url())),
        }
    }
}

pub async fn deliver(evaluator: &Arc<Evaluator>) {
    let perform = |id: String| {
        let evaluator = evaluator.clone();
        async move { notify(&evaluator, &id).await }
    };
    QUEUE.drain(&evaluator.db, &evaluator.new_notification, 8, perform).await;
}

async fn notify(evaluator: &Evaluator, id: &str) -> Result<(), Status> {
    let sql = "SELECT tenant, body, attempts FROM alerts WHERE id = $1";
    let Some(row) = evaluator.db.first(sql, params![id]).await? else { return Ok(()) };
    let (tenant, alert) = (row.get::<&str>(0)?, row.message::<QualityAlert>(1)?);
    let attempts = row.get::<i64>(2)? + 1;

    let monitor = evaluator.monitor(tenant, &alert.agent).await?;
    let webhook = monitor.as_ref().and_then(|monitor| {
        Some((
            monitor.compiled.webhook.as_ref()?,
            Consent::of(monitor.resource.applied_by_operator),
        ))
    });
    let failure = match webhook {
        Some((url, consent)) => evaluator.webhooks.post(url, consent, tenant, &alert).await.err(),
        None => None,
    };
    if let Some(cause) = &failure {
        tracing::warn!(tenant, alert = id, attempts, cause, "a webhook failed");
    }
    let pause = failure.as_ref().and(RETRIES.build().nth(attempts as usize - 1));
    let pause = pause.map(|pause| pause.as_millis() as i64);
    // If the alert has changed meanwhile, its new state stays due.
    let sql = "UPDATE alerts SET notify_time = {now} + $3, attempts = $4, webhook_error = $5
               WHERE id = $1 AND state = $2";
    let failure = cut(&failure.unwrap_or_default(), 300);
    evaluator.db.execute(sql, params![id, alert.state, pause, attempts, failure]).await?;
    Ok(())
}
