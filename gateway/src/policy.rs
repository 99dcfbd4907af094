//! Each tenant's policies, and the filter rules that they add up to.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use reins_catalog::{Report, Snapshot};
use reins_filter::{MAX_RULES, Rules};
use reins_mesh::Channel;
use reins_proto::v1::tool_registry_service_client::ToolRegistryServiceClient;
use reins_proto::v1::{Caller, FilterRules, Policy, PutFilterRulesRequest, ResourceKind};
use tokio::sync::OnceCell;
use tonic::Status;

use crate::definitions::{Catalog, Definition};

/// The most agents that a tenant's policies may name between them.
const MAX_AGENTS: usize = 256;
/// The tenants whose compiled rules are kept in memory.
const MAX_TENANTS: u64 = 4096;
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Policies {
    catalog: Catalog,
    registry: Channel,
    by_tenant: Cache<String, Arc<InForce>>,
}

/// A tenant's rules at one revision of its catalogue.
pub(crate) struct InForce {
    revision: i64,
    /// For `Caller.filter_version`.
    pub version: String,
    pub source: FilterRules,
    pub rules: Rules,
    published: OnceCell<()>,
}

impl Policies {
    pub fn new(catalog: Catalog, registry: Channel) -> Self {
        // The registry prunes old rules, so those in force are published anew each day.
        let by_tenant = Cache::builder()
            .max_capacity(MAX_TENANTS)
            .time_to_live(Duration::from_hours(24))
            .build();
        Self { catalog, registry, by_tenant }
    }

    pub async fn in_force(&self, tenant: &str) -> Result<Arc<InForce>, Status> {
        let snapshot = self.catalog.current(tenant).await?;
        let revision = snapshot.revision();
        if let Some(known) = self.by_tenant.get(tenant).filter(|it| it.revision == revision) {
            return Ok(known);
        }
        let source = FilterRules { policies: policies(&snapshot).cloned().collect() };
        let rules = Rules::compile(&source)
            .map_err(|error| Status::internal(format!("a stored Policy is not valid: {error}")))?;
        let version = reins_filter::version(&source);
        let in_force =
            Arc::new(InForce { revision, version, source, rules, published: OnceCell::new() });
        self.by_tenant.insert(tenant.to_owned(), in_force.clone());
        Ok(in_force)
    }

    /// Makes sure that the registry has the rules, which it needs for the results of tools. Each
    /// replica does so before it first starts a run with them, in case the one that applied them died.
    pub async fn publish(&self, caller: &Caller, policy: &InForce) -> Result<(), Status> {
        if policy.version.is_empty() {
            return Ok(());
        }
        let put = async || {
            let (version, rules) = (policy.version.clone(), Some(policy.source.clone()));
            let mut request = reins_mesh::request(caller, PutFilterRulesRequest { version, rules });
            request.set_timeout(PUBLISH_TIMEOUT);
            let mut registry = ToolRegistryServiceClient::new(self.registry.clone());
            registry.put_filter_rules(request).await.map(drop)
        };
        policy.published.get_or_try_init(put).await.copied()
    }

    /// After a change to the tenant's policies.
    pub async fn publish_current(&self, caller: &Caller) -> Result<(), Status> {
        self.publish(caller, &*self.in_force(&caller.tenant).await?).await
    }
}

pub(crate) fn policies(snapshot: &Snapshot<Definition>) -> impl Iterator<Item = &Policy> {
    snapshot.of_kind(ResourceKind::Policy).iter().filter_map(|entry| match &entry.compiled {
        Definition::Policy(policy) => Some(policy),
        _ => None,
    })
}

pub(crate) fn compile(policy: &Policy, report: &mut Report) -> Policy {
    if policy.rules.is_empty() && policy.disable.is_empty() {
        report.invalid("rules", "give at least one rule, or name one in `disable`");
    }
    if policy.agents.iter().any(|agent| agent.is_empty() || agent.contains('*')) {
        report.invalid("agents", "name each agent in full, or leave `agents` out for all");
    }
    let alone = FilterRules { policies: vec![Policy { agents: Vec::new(), ..policy.clone() }] };
    if let Err(error) = Rules::compile(&alone) {
        report.invalid(error.field, error.problem);
    }
    policy.clone()
}

pub(crate) fn review(policy: &Policy, all: &Snapshot<Definition>, report: &mut Report) {
    let rules = || policies(all).flat_map(|policy| &policy.rules);
    if rules().count() > MAX_RULES {
        report.invalid(
            "rules",
            format!("a tenant has at most {MAX_RULES} rules; join some with `|`"),
        );
    }
    if policies(all).map(|policy| policy.agents.len()).sum::<usize>() > MAX_AGENTS {
        report.invalid("agents", format!("a tenant's policies name at most {MAX_AGENTS} agents"));
    }
    for name in &policy.disable {
        if !reins_filter::is_built_in(name) && !rules().any(|rule| rule.name == *name) {
            report.warn(format!("`disable` names `{name}`, and no rule has that name"));
        }
    }
}
