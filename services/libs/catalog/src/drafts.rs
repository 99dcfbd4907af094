//! Drafts: versions that are stored, and that no revision holds.

use std::sync::Arc;

use reins_proto::v1::{Resource, ResourceKind};
use tonic::Status;

use crate::catalog::{View, rebuild};
use crate::{Catalog, Compiler, tables};

impl<C: Compiler> Catalog<C> {
    /// `base`, with each pending draft in place of the applied version.
    pub async fn with_drafts(&self, tenant: &str, base: View<C>) -> Result<View<C>, Status> {
        self.overlaid(base, tables::pending(self.db(), tenant).await?).await
    }

    /// `base`, with other versions of some resources. The result still has the number of `base`, so
    /// it must be [pinned](Self::pin) before a run uses it.
    pub async fn overlaid(&self, base: View<C>, others: Vec<Resource>) -> Result<View<C>, Status> {
        if others.is_empty() {
            return Ok(base);
        }
        let overlay =
            move |compiler: &C| rebuild(compiler, &base, base.revision(), &others, others.clone());
        self.compiling(overlay).await.map(Arc::new)
    }

    /// The tenant's resources just before a version was replaced. A version that is current, or a
    /// draft, has no such moment.
    pub async fn when_last_current(
        &self,
        tenant: &str,
        resource: &Resource,
    ) -> Result<Option<View<C>>, Status> {
        let key = (resource.kind(), resource.name.as_str());
        match tables::last_revision_of(self.db(), tenant, key, resource.version).await? {
            Some(revision) => self.remains_at(tenant, revision).await.map(Some),
            None => Ok(None),
        }
    }

    /// The version that was applied before `version`, passing over drafts.
    pub async fn applied_before(
        &self,
        tenant: &str,
        kind: ResourceKind,
        name: &str,
        version: i64,
    ) -> Result<Option<i64>, Status> {
        Ok(tables::applied_before(self.db(), tenant, (kind, name), version).await?)
    }

    /// The names of one kind that have been deleted, and not applied or drafted since.
    pub async fn deleted(&self, tenant: &str, kind: ResourceKind) -> Result<Vec<String>, Status> {
        let newest = self.with_drafts(tenant, self.latest(tenant).await?).await?;
        let names = tables::last_versions(self.db(), tenant).await?.into_keys();
        let is_gone =
            |(of, name): &(i32, String)| *of == kind as i32 && newest.stored(kind, name).is_none();
        Ok(names.filter(is_gone).map(|(_, name)| name).collect())
    }
}
