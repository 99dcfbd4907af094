//! Pinned revisions: any choice of versions, under a number of its own.
//!
//! The number is a digest of the versions, so equal choices have equal numbers on every replica. It
//! is negative, and so is never that of an ordinary revision.

use std::collections::HashSet;
use std::sync::Arc;

use prost::Message;
use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::ResourceVersion;
use reins_store::{Value, params};
use ring::digest::{Context, SHA256};
use tonic::{Code, Status};

use crate::catalog::{View, rebuild, unknown_revision};
use crate::{Catalog, Compiler, Entry, Snapshot, tables};

#[derive(Message)]
struct Versions {
    #[prost(message, repeated, tag = "1")]
    list: Vec<ResourceVersion>,
}

impl<C: Compiler> Catalog<C> {
    /// Stores a revision that holds just `entries`, whose names must differ.
    pub async fn pin(
        &self,
        tenant: &str,
        entries: Vec<Arc<Entry<C::Output>>>,
    ) -> Result<View<C>, Status> {
        let sorted = Snapshot::empty().changed(0, &HashSet::new(), entries, Vec::new());
        let revision = number(&sorted);
        // The cache is no proof that the row exists, since a restored database may have lost it.
        if self.pinned_versions(tenant, revision).await?.is_none() {
            let sql = "INSERT INTO pins VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            let versions = Value::message(&Versions { list: sorted.versions() });
            self.db().execute(sql, params![tenant, revision, versions]).await?;
        }
        let snapshot = Arc::new(sorted.changed(revision, &HashSet::new(), [], Vec::new()));
        self.cache().keep_pinned(tenant, snapshot.clone());
        Ok(snapshot)
    }

    pub(crate) async fn load_pinned(&self, tenant: &str, revision: i64) -> Result<View<C>, Status> {
        if let Some(snapshot) = self.cache().pinned(tenant, revision) {
            return Ok(snapshot);
        }
        let (current, cached) = (self.latest(tenant).await?, self.cache().tenant(tenant));
        let _loading = cached.loading.lock().await;
        if let Some(snapshot) = self.cache().pinned(tenant, revision) {
            return Ok(snapshot);
        }
        let versions = self.pinned_versions(tenant, revision).await?;
        let (mut shared, mut others) = (Vec::new(), Vec::new());
        for pinned in versions.ok_or_else(|| unknown_revision(revision))? {
            let (kind, name) = (pinned.kind(), pinned.name.as_str());
            match current.get(kind, name).filter(|it| it.resource.version == pinned.version) {
                Some(entry) => shared.push(entry.clone()),
                None => {
                    let found = tables::version(self.db(), tenant, (kind, name), pinned.version);
                    others.push(found.await?.ok_or_else(|| unknown_revision(revision))?);
                }
            }
        }
        let base = Snapshot::empty().changed(revision, &HashSet::new(), shared, Vec::new());
        let compile = move |compiler: &C| rebuild(compiler, &base, revision, &[], others);
        let snapshot = Arc::new(self.compiling(compile).await?);
        self.cache().keep_pinned(tenant, snapshot.clone());
        Ok(snapshot)
    }

    async fn pinned_versions(
        &self,
        tenant: &str,
        revision: i64,
    ) -> Result<Option<Vec<ResourceVersion>>, Status> {
        let sql = "SELECT versions FROM pins WHERE tenant = $1 AND revision = $2";
        let row = self.db().first(sql, params![tenant, revision]).await?;
        Ok(row.map(|row| row.message::<Versions>(0)).transpose()?.map(|it| it.list))
    }

    /// Refuses a pinned revision if one of its resources, or a secret that they name, is gone.
    pub async fn check_intact(
        &self,
        tenant: &str,
        pinned: &Snapshot<C::Output>,
    ) -> Result<(), Status> {
        let newest = self.with_drafts(tenant, self.latest(tenant).await?).await?;
        let secrets = self.secrets().bindings(tenant).await?;
        let refuse =
            |message| Err(error::status(Code::FailedPrecondition, "NEEDS_DELETED", message));
        for entry in pinned.entries() {
            let title = entry.title();
            if newest.stored(entry.resource.kind(), entry.name()).is_none() {
                return refuse(format!("it needs {title}, which has been deleted"));
            }
            if let Some(it) =
                entry.needs.secrets.iter().find(|it| !secrets.allow(&it.name, &it.host))
            {
                return refuse(format!(
                    "it needs {title}, but {}",
                    secrets.refusal(&it.name, &it.host)
                ));
            }
        }
        Ok(())
    }
}

/// The times count too, because a restored database gives the numbers of lost versions out again.
fn number<T>(snapshot: &Snapshot<T>) -> i64 {
    let mut digest = Context::new(&SHA256);
    for (version, entry) in snapshot.versions().iter().zip(snapshot.entries()) {
        digest.update(&version.encode_length_delimited_to_vec());
        digest.update(&entry.resource.create_time.as_ref().map_or(0, time::millis).to_be_bytes());
    }
    let digest = digest.finish();
    digest.as_ref().first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes)) | i64::MIN
}
