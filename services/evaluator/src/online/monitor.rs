//! The resource `kind: Monitor`: checked, compiled and served.

use std::sync::Arc;

use reins_address::{AddressRules, Consent, http_url};
use reins_catalog::{Entry, Report, placeholders};
use reins_mesh::caller;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_server::ResourceService;
use reins_proto::v1::*;
use tonic::{Code, Request, Response, Status};
use url::Url;

use crate::Evaluator;
use crate::scorer::unfit_scorers;
use crate::scoring::{Checks, Compiler, forbidden_tool, fraction};
use crate::text::{digest, quote};

/// With fewer runs on each side, not even a fall from all to none is significant.
const MIN_RUNS: usize = 5;
const MAX_WINDOW: usize = 10_000;

/// A Monitor with its defaults filled in.
pub struct Watch {
    pub sample_rate: f64,
    pub checks: Checks,
    pub trigger: Trigger,
    pub webhook: Option<Url>,
    pub rolls_back: bool,
}

/// When an alert fires.
#[derive(Clone, Copy)]
pub struct Trigger {
    pub window: usize,
    pub min_runs: usize,
    pub baseline_version: Option<i64>,
    pub max_drop: f64,
}

impl Default for Trigger {
    fn default() -> Self {
        Self { window: 100, min_runs: 20, baseline_version: None, max_drop: 0.1 }
    }
}

impl Watch {
    /// Whether a run is scored. That depends on its id alone, so all replicas and deliveries agree.
    pub fn samples(&self, run_id: &str) -> bool {
        let draw = digest([run_id]).first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes));
        f64::from(draw) < self.sample_rate * 2f64.powi(32)
    }

    pub fn compile(monitor: &Monitor) -> Result<Self, String> {
        let usual = Trigger::default();
        let count =
            |field, value: Option<i32>, default, max| match value.map_or(default, |n| n as usize) {
                count @ MIN_RUNS.. if count <= max => Ok(count),
                _ => Err(format!("{field}: must be from {MIN_RUNS} to {max}")),
            };
        let window = count("window", monitor.window, usual.window, MAX_WINDOW)?;
        if monitor.baseline_version < 0 {
            return Err("baseline_version: must not be negative".into());
        }
        let trigger = Trigger {
            window,
            min_runs: count("min_runs", monitor.min_runs, usual.min_runs.min(window), window)?,
            baseline_version: Some(monitor.baseline_version).filter(|&version| version > 0),
            max_drop: fraction("max_drop", monitor.max_drop, usual.max_drop)?,
        };
        let case =
            Case { forbidden_actions: monitor.forbidden_actions.clone(), ..Default::default() };
        let checks = Compiler::new(monitor.scoring.clone()).compile(&case);
        let webhook = Some(&*monitor.webhook).filter(|url| !url.is_empty()).map(http_url);
        Ok(Self {
            sample_rate: fraction("sample_rate", monitor.sample_rate, 0.1)?,
            checks: checks.map_err(|problem| format!("scoring.{problem}"))?,
            webhook: webhook.transpose().map_err(|problem| format!("webhook: {problem}"))?,
            trigger,
            rolls_back: monitor.roll_back,
        })
    }
}

pub struct Monitors {
    pub addresses: AddressRules,
}

impl reins_catalog::Compiler for Monitors {
    type Output = Watch;

    const KINDS: &[ResourceKind] = &[ResourceKind::Monitor];

    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<Watch> {
        let Some(Spec::Monitor(monitor)) = &resource.spec else { return None };
        let refuse = |problem: &String| {
            let (field, message) = problem.split_once(": ").unwrap_or(("", problem));
            report.invalid(field, message);
        };
        let watch = Watch::compile(monitor).inspect_err(refuse).ok()?;
        let consent = Consent::of(resource.applied_by_operator);
        if let Some(Err(why)) =
            watch.webhook.as_ref().map(|url| self.addresses.check_url(url, consent))
        {
            report.unsupported("webhook", why);
        }
        if let Some(found) = placeholders(&monitor.webhook).next() {
            report.unsupported("webhook", format!("`{found:.80}` would be sent as it is written"));
        }
        Some(watch)
    }
}

impl Evaluator {
    pub async fn monitor(
        &self,
        tenant: &str,
        agent: &str,
    ) -> Result<Option<Arc<Entry<Watch>>>, Status> {
        Ok(self.monitors.current(tenant).await?.get(ResourceKind::Monitor, agent).cloned())
    }

    /// The reasons why a Monitor could never notice anything. They depend on other services, so they
    /// are warnings and not errors.
    async fn warnings(&self, caller: &Caller, agent: &str, monitor: &Monitor) -> Vec<String> {
        let mut warnings = Vec::new();
        let judge = monitor.scoring.as_ref().map_or("", |scoring| &scoring.judge_model);
        for (kind, name) in [(ResourceKind::Agent, agent), (ResourceKind::Model, judge)] {
            if !name.is_empty()
                && let Err(status) = self.peers.resource(caller, kind, name, 0).await
                && status.code() == Code::NotFound
            {
                warnings.push(format!("it can score nothing, since {}", status.message()));
            }
        }
        for action in &monitor.forbidden_actions {
            let names = [action.clone(), forbidden_tool(action).into()];
            if self
                .peers
                .tools(caller, &names, None)
                .await
                .is_ok_and(|found| !found.tools.iter().any(|tool| names.contains(&tool.name)))
            {
                warnings
                    .push(format!("the forbidden action {} names no known tool", quote(action)));
            }
        }
        let scorers = monitor.scoring.as_ref().map_or(&[][..], |scoring| &scoring.scorers);
        warnings.extend(unfit_scorers(&self.peers, caller, scorers).await.unwrap_or_default());
        warnings
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ResourceService for Evaluator {
    async fn apply_resources(
        &self,
        request: Request<ApplyResourcesRequest>,
    ) -> Reply<ApplyResourcesResponse> {
        let (caller, applied) = (caller(&request)?, request.get_ref().clone());
        let mut response = self.monitors.apply_resources(request).await?;
        // In a dry run, the agent may be in the same file and so not stored.
        if !applied.validate_only {
            for (resource, result) in applied.resources.iter().zip(&mut response.get_mut().results)
            {
                if let Some(Spec::Monitor(monitor)) = &resource.spec {
                    result.warnings.extend(self.warnings(&caller, &resource.name, monitor).await);
                    self.reviews.request(&caller.tenant, &resource.name);
                }
            }
        }
        Ok(response)
    }

    async fn get_resource(
        &self,
        request: Request<GetResourceRequest>,
    ) -> Reply<GetResourceResponse> {
        self.monitors.get_resource(request).await
    }

    async fn list_resources(
        &self,
        request: Request<ListResourcesRequest>,
    ) -> Reply<ListResourcesResponse> {
        self.monitors.list_resources(request).await
    }

    async fn delete_resource(
        &self,
        request: Request<DeleteResourceRequest>,
    ) -> Reply<DeleteResourceResponse> {
        let (tenant, agent) = (caller(&request)?.tenant, request.get_ref().name.clone());
        let response = self.monitors.delete_resource(request).await?;
        self.reviews.request(&tenant, &agent);
        Ok(response)
    }
}
