//! The handle that a service holds, and how it reads and advances revisions.

use std::sync::Arc;

use reins_mesh::error;
use reins_proto::v1::Resource;
use reins_store::{Batch, Db};
use tonic::{Code, Status};

use crate::cache::Cache;
use crate::snapshot::{Broken, key};
use crate::{Compiler, SecretConfig, Secrets, Snapshot, compiler, tables};

/// How often a change starts over because another replica's came first.
const ATTEMPTS: usize = 32;

/// A shared snapshot of the resources that `C` compiles.
pub(crate) type View<C> = Arc<Snapshot<<C as Compiler>::Output>>;

/// A cheap handle to one service's resources and secrets.
pub struct Catalog<C: Compiler>(Arc<Shared<C>>);

struct Shared<C: Compiler> {
    db: Db,
    compiler: C,
    secrets: Secrets,
    cache: Cache<C::Output>,
}

impl<C: Compiler> Clone for Catalog<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Compiler> Catalog<C> {
    /// Opens the catalogue in a database that has [`MIGRATIONS`](crate::MIGRATIONS).
    /// A service that keeps no secrets passes `None`.
    pub async fn open(db: Db, compiler: C, secrets: Option<&SecretConfig>) -> anyhow::Result<Self> {
        let secrets = Secrets::open(db.clone(), secrets).await?;
        Ok(Self(Arc::new(Shared { db, compiler, secrets, cache: Cache::new() })))
    }

    /// The service's compiler.
    pub fn compiler(&self) -> &C {
        &self.0.compiler
    }

    /// Where the values of secrets come from.
    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    pub(crate) fn db(&self) -> &Db {
        &self.0.db
    }

    pub(crate) fn cache(&self) -> &Cache<C::Output> {
        &self.0.cache
    }

    /// The tenant's resources now. It costs one small query, unless they have changed.
    pub async fn current(&self, tenant: &str) -> Result<View<C>, Status> {
        usable(self.latest(tenant).await?)
    }

    /// The tenant's resources as they were at `revision`. A recently used one costs no query.
    pub async fn at(&self, tenant: &str, revision: i64) -> Result<View<C>, Status> {
        usable(self.remains_at(tenant, revision).await?)
    }

    /// As [`Self::at`], but broken resources are left out, and fail only a [`Snapshot::require`].
    pub async fn remains_at(&self, tenant: &str, revision: i64) -> Result<View<C>, Status> {
        if revision < 0 {
            return self.load_pinned(tenant, revision).await;
        }
        if let Some(snapshot) = self.0.cache.tenant(tenant).get(revision) {
            return Ok(snapshot);
        }
        if !(1..=tables::revision(self.db(), tenant).await?).contains(&revision) {
            return Err(unknown_revision(revision));
        }
        self.load(tenant, revision).await
    }

    /// As [`Self::current`], even with broken resources, which must be readable to be repaired.
    pub async fn latest(&self, tenant: &str) -> Result<View<C>, Status> {
        self.load(tenant, tables::revision(self.db(), tenant).await?).await
    }

    /// Whether the tenant has never had a resource here. Asking keeps nothing in memory.
    pub async fn is_unused(&self, tenant: &str) -> Result<bool, Status> {
        Ok(tables::revision(self.db(), tenant).await? == tables::FIRST_REVISION)
    }

    /// Builds a committed revision from the nearest one in memory, compiling only what differs.
    async fn load(&self, tenant: &str, revision: i64) -> Result<View<C>, Status> {
        let cached = self.0.cache.tenant(tenant);
        if let Some(snapshot) = cached.get(revision) {
            return Ok(snapshot);
        }
        let _loading = cached.loading.lock().await;
        let mut base = cached.nearest(revision);
        if base.revision() == revision {
            return Ok(base);
        }
        // The database cannot say how a revision that it has lost differs from this one.
        if !tables::records(self.db(), tenant, base.revision()).await? {
            base = Arc::new(Snapshot::empty());
        }
        let removed = tables::difference(self.db(), tenant, base.revision(), revision).await?;
        let added = tables::difference(self.db(), tenant, revision, base.revision()).await?;
        let rebuild = move |compiler: &C| rebuild(compiler, &base, revision, &removed, added);
        let snapshot = Arc::new(self.compiling(rebuild).await?);
        cached.insert(snapshot.clone());
        Ok(snapshot)
    }

    /// Runs `work` off the async threads, since thousands of schemas take a while to compile.
    pub(crate) async fn compiling<T: Send + 'static>(
        &self,
        work: impl FnOnce(&C) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let catalog = self.clone();
        let done = tokio::task::spawn_blocking(move || work(catalog.compiler())).await;
        done.map_err(|_| {
            Status::internal("checking a resource failed; the service's log has the cause")
        })
    }

    /// Calls `attempt` with the latest snapshot until it is not overtaken by another replica.
    pub async fn change<T, F>(
        &self,
        tenant: &str,
        attempt: impl Fn(View<C>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let cached = self.0.cache.tenant(tenant);
        let _writing = cached.writing.lock().await;
        for _ in 1..ATTEMPTS {
            match attempt(self.latest(tenant).await?).await {
                Err(status) if status.code() == Code::Aborted => {}
                outcome => return outcome,
            }
        }
        attempt(self.latest(tenant).await?).await
    }

    /// Commits a service's own rows as the revision after `previous`, so that every replica notices
    /// them as it would a change of a resource. It is ABORTED if another change came first.
    pub async fn amend(&self, tenant: &str, previous: i64, rows: Batch) -> Result<(), Status> {
        let mut revision = tables::Revision::after(tenant, previous);
        revision.batch.append(rows);
        Ok(self.db().commit(revision.batch).await.map(drop)?)
    }

    /// Keeps a snapshot that has just been committed, so that it is not compiled again.
    pub(crate) fn remember(&self, tenant: &str, snapshot: Snapshot<C::Output>) {
        self.0.cache.tenant(tenant).insert(Arc::new(snapshot));
    }
}

pub(crate) fn rebuild<C: Compiler>(
    compiler: &C,
    base: &Snapshot<C::Output>,
    revision: i64,
    removed: &[Resource],
    added: Vec<Resource>,
) -> Snapshot<C::Output> {
    let (mut entries, mut broken) = (Vec::new(), Vec::new());
    for resource in added {
        match compiler::compile(compiler, resource) {
            (Ok(entry), _) => entries.push(Arc::new(entry)),
            (Err(resource), report) => {
                let first = report.violations.first();
                let problem = first.map(|v| format!("{}: {}", v.field, v.message));
                broken.push(Broken { resource, problem: problem.unwrap_or_default() });
            }
        }
    }
    base.changed(revision, &removed.iter().map(key).collect(), entries, broken)
}

pub(crate) fn unknown_revision(revision: i64) -> Status {
    let message = format!("the tenant's resources have no revision {revision}");
    error::status(Code::FailedPrecondition, "UNKNOWN_REVISION", message)
}

/// Leaving a broken resource out could leave out a policy or a budget, so nothing is served.
fn usable<T>(snapshot: Arc<Snapshot<T>>) -> Result<Arc<Snapshot<T>>, Status> {
    match snapshot.broken.first() {
        Some(broken) => Err(broken.refusal("apply a correction or delete it")),
        None => Ok(snapshot),
    }
}
