//! The filter rules that callers name. The gateway stores each version here before it uses it.

use moka::sync::Cache;
use reins_filter::Rules;
use reins_mesh::error;
use reins_proto::v1::{Caller, FilterRules};
use reins_store::{Db, Value, params};
use tonic::{Code, Status};

const MAX_COMPILED: u64 = 1024;

pub struct Filters {
    db: Db,
    /// By tenant and version. A version never changes.
    compiled: Cache<(String, String), Rules>,
}

impl Filters {
    pub fn new(db: Db) -> Self {
        Self { db, compiled: Cache::new(MAX_COMPILED) }
    }

    pub async fn put(&self, tenant: &str, version: &str, rules: FilterRules) -> Result<(), Status> {
        let stored = Value::sealed(&rules);
        compile(rules).await?;
        let sql = "INSERT INTO filter_rules (tenant, version, rules, store_time) VALUES ($1, $2, $3, {now}) \
                   ON CONFLICT (tenant, version) DO UPDATE SET store_time = {now}";
        self.db.execute(sql, params![tenant, version, stored]).await?;
        Ok(())
    }

    /// The rules in force for `caller`. Without them, no tool may run.
    pub async fn of(&self, caller: &Caller) -> Result<Rules, Status> {
        let Caller { tenant, filter_version: version, .. } = caller;
        if version.is_empty() {
            return Ok(Rules::defaults());
        }
        let key = (tenant.clone(), version.clone());
        if let Some(rules) = self.compiled.get(&key) {
            return Ok(rules);
        }
        let sql = "SELECT rules FROM filter_rules WHERE tenant = $1 AND version = $2";
        let row = self.db.first(sql, params![tenant.as_str(), version.as_str()]).await?;
        let row = row.ok_or_else(|| {
            let message = format!("the registry lacks the filter rules {version}");
            error::status(Code::FailedPrecondition, "FILTER_RULES_UNKNOWN", message)
        })?;
        let rules = compile(row.sealed(0)?).await?;
        self.compiled.insert(key, rules.clone());
        Ok(rules)
    }
}

async fn compile(rules: FilterRules) -> Result<Rules, Status> {
    let compiled = tokio::task::spawn_blocking(move || Rules::compile(&rules)).await;
    let compiled = compiled.map_err(|error| Status::internal(error.to_string()))?;
    compiled.map_err(|problem| error::invalid("rules", problem.to_string()))
}

#[cfg(test)]
mod tests {
    use reins_store::testing::TestDb;

    use super::*;

    reins_store::on_both_databases!(rules_are_known_only_to_the_tenant_that_stored_them);

    async fn rules_are_known_only_to_the_tenant_that_stored_them(db: TestDb) {
        let filters = Filters::new(db.open(&[crate::MIGRATIONS]).await);
        let caller = |tenant: &str| Caller {
            tenant: tenant.into(),
            filter_version: "v1".into(),
            ..Default::default()
        };
        for _ in 0..2 {
            filters.put("a", "v1", FilterRules::default()).await.unwrap();
        }
        assert!(filters.of(&caller("a")).await.is_ok());
        assert_eq!(filters.of(&caller("b")).await.err().unwrap().code(), Code::FailedPrecondition);
    }
}
