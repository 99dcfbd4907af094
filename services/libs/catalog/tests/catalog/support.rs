//! A small service that keeps models and agents.

use std::sync::atomic::{AtomicUsize, Ordering};

use reins_catalog::{Catalog, Compiler, Entry, MIGRATIONS, Report, SecretConfig, Snapshot};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::*;
use reins_store::testing::TestDb;
use tonic::{Code, Status};
use tonic_types::StatusExt;

pub const TENANT: &str = "acme";
pub const MODEL: ResourceKind = ResourceKind::Model;
pub const AGENT: ResourceKind = ResourceKind::Agent;

/// Compiles a Model to its provider's name for it, and an Agent to its instructions.
#[derive(Default)]
pub struct Rules {
    pub compiled: AtomicUsize,
    /// As in a later version of the service, which refuses the model `legacy`.
    pub strict: bool,
}

impl Compiler for Rules {
    type Output = String;
    const KINDS: &[ResourceKind] = &[MODEL, AGENT];

    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<String> {
        self.compiled.fetch_add(1, Ordering::Relaxed);
        match resource.spec.as_ref()? {
            Spec::Model(model) => {
                if model.model.is_empty() || (self.strict && model.model == "legacy") {
                    report.invalid("model", "name a model");
                }
                if !model.secret.is_empty() {
                    let host = reins_catalog::destination(&model.base_url.parse().ok()?);
                    report.needs_secret("secret", &model.secret, &host);
                }
                Some(model.model.clone())
            }
            Spec::Agent(agent) => {
                report.refers_to("model", MODEL, &agent.model);
                if agent.instructions.is_empty() {
                    report.warn("it has no instructions");
                }
                Some(agent.instructions.clone())
            }
            _ => None,
        }
    }

    fn review(&self, entry: &Entry<String>, others: &Snapshot<String>, report: &mut Report) {
        if let Some(Spec::Agent(agent)) = &entry.resource.spec
            && others.get(MODEL, &agent.model).unwrap().compiled == "embedder"
        {
            report.invalid("model", "an agent cannot chat with it");
        }
    }
}

pub async fn replica(db: &TestDb) -> Catalog<Rules> {
    replica_with(db, Rules::default(), &"a".repeat(64)).await
}

pub async fn replica_with(db: &TestDb, rules: Rules, keys: &str) -> Catalog<Rules> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, keys).unwrap();
    let config = SecretConfig { secrets_key_file: Some(file.path().into()), ..Default::default() };
    Catalog::open(db.open(&[MIGRATIONS]).await, rules, Some(&config)).await.unwrap()
}

pub fn named(name: &str, spec: Spec) -> Resource {
    Resource { name: name.into(), spec: Some(spec), ..Default::default() }
}

pub fn model(name: &str, model: &str) -> Resource {
    named(name, Spec::Model(Model { model: model.into(), ..Default::default() }))
}

pub fn agent(name: &str, model: &str) -> Resource {
    named(name, Spec::Agent(Agent { model: model.into(), ..Default::default() }))
}

pub fn admin() -> Caller {
    Caller { tenant: TENANT.into(), roles: vec!["admin".into()], ..Default::default() }
}

pub async fn apply(
    catalog: &Catalog<Rules>,
    resources: impl Into<Vec<Resource>>,
) -> Result<Vec<(Change, i64)>, Status> {
    let request = ApplyResourcesRequest { resources: resources.into(), ..Default::default() };
    let results = catalog.apply(&admin(), request).await?.results;
    Ok(results.iter().map(|result| (result.change(), result.version)).collect())
}

pub async fn delete(
    catalog: &Catalog<Rules>,
    kind: ResourceKind,
    name: &str,
) -> Result<(), Status> {
    let request = DeleteResourceRequest { kind: kind.into(), name: name.into() };
    catalog.delete(TENANT, request).await.map(drop)
}

/// The fields of an error's `BadRequest`.
pub fn fields(status: &Status) -> Vec<String> {
    let violations = status.get_details_bad_request().unwrap().field_violations;
    violations.into_iter().map(|violation| violation.field).collect()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, words: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(words), "{status:?}");
}
