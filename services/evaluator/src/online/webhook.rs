//! Telling a Monitor's webhook about its alerts, at least once.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reins_address::{AddressRules, CheckedResolver};
use reins_proto::v1::QualityAlert;
use reins_store::params;
use reqwest::{Client, Url, redirect};
use serde_json::json;
use tonic::Status;

use crate::Evaluator;
use crate::background::Queue;
use crate::scoring::trace::short_name;
use crate::text::cut;

const QUEUE: Queue =
    Queue { table: "alerts", key: "id", due: "notify_time", lease: Duration::from_secs(30) };
const TIMEOUT: Duration = Duration::from_secs(10);
/// Pauses double from a second to about an hour, so these last for about a day.
const MAX_ATTEMPTS: i64 = 32;

pub fn parse(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a whole http or https URL")?;
    // The operator's own rules may change, so they are applied to each post.
    AddressRules::default().check_url(&url).map_err(|forbidden| forbidden.to_string())?;
    Ok(url)
}

pub struct Webhooks {
    rules: Arc<AddressRules>,
    /// Made on first use, because loading the system's trust store is slow.
    client: OnceLock<reqwest::Result<Client>>,
}

impl Webhooks {
    pub fn new(rules: AddressRules) -> Self {
        Self { rules: Arc::new(rules), client: OnceLock::new() }
    }

    pub fn permit(&self, url: &Url) -> Result<(), String> {
        self.rules
            .check_url(url)
            .map_err(|forbidden| format!("the webhook is refused: {forbidden}"))
    }

    async fn post(&self, url: &Url, tenant: &str, alert: &QualityAlert) -> Result<(), String> {
        self.permit(url)?;
        let client = self.client.get_or_init(|| {
            // A proxy would resolve names itself, out of sight of the rules.
            let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
            builder.dns_resolver(CheckedResolver(self.rules.clone())).timeout(TIMEOUT).build()
        });
        let state = short_name(alert.state().as_str_name(), "ALERT_STATE_");
        let body = json!({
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
        let request = client.as_ref().map_err(ToString::to_string)?.post(url.clone());
        let request = request.header("Idempotency-Key", format!("{}-{state}", alert.id));
        match request.json(&body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            // The URL of a chat's webhook is its secret.
            Err(error) => {
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
                Err(causes.last().map(ToString::to_string).unwrap_or_default())
            }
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
    let failure = match monitor.as_ref().and_then(|monitor| monitor.compiled.webhook.as_ref()) {
        Some(url) => evaluator.webhooks.post(url, tenant, &alert).await.err(),
        None => None,
    };
    if let Some(cause) = &failure {
        tracing::warn!(tenant, alert = id, attempts, cause, "a webhook failed");
    }
    let pause = (failure.is_some() && attempts < MAX_ATTEMPTS).then(|| 500_i64 << attempts.min(13));
    // If the alert has changed meanwhile, its new state stays due.
    let sql = "UPDATE alerts SET notify_time = {now} + $3, attempts = $4, webhook_error = $5
               WHERE id = $1 AND state = $2";
    let failure = cut(&failure.unwrap_or_default(), 300);
    evaluator.db.execute(sql, params![id, alert.state, pause, attempts, failure]).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_is_http_and_not_link_local() {
        for url in [
            "hooks.test/x",
            "file:///x",
            "http://169.254.0.1",
            "http://[fe80::1]",
            "http://[64:ff9b::a9fe:1]",
        ] {
            assert!(parse(url).is_err(), "{url}");
        }
        assert!(parse("http://10.0.0.1:9093/hook").is_ok());
    }

    #[test]
    fn the_operator_can_narrow_the_hosts() {
        let webhooks = Webhooks::new(AddressRules::new(&["*.chat.test".into()], &[]));
        assert!(webhooks.permit(&parse("https://Hooks.chat.test/a").unwrap()).is_ok());
        assert!(webhooks.permit(&parse("https://hooks.chat.test@other.test/").unwrap()).is_err());
    }
}
