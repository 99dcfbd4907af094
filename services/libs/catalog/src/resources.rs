//! Applying, reading and deleting resources.

use std::sync::Arc;

use reins_mesh::{error, page};
use reins_proto::role;
use reins_proto::v1::{
    ApplyResourcesRequest, ApplyResourcesResponse, Caller, DeleteResourceRequest,
    DeleteResourceResponse, GetResourceRequest, GetResourceResponse, ListResourcesRequest,
    ListResourcesResponse, Resource, ResourceKind,
};
use tonic::{Code, Status};

use crate::compiler::Needs;
use crate::plan::{self, Stored};
use crate::tables::{self, Revision};
use crate::{Catalog, Compiler, Snapshot, names};

/// The most resources that one tenant may have in one service.
const MAX_RESOURCES: usize = 50_000;

impl<C: Compiler> Catalog<C> {
    /// Creates or updates all of the resources in one revision, or none of them.
    pub async fn apply(
        &self,
        caller: &Caller,
        request: ApplyResourcesRequest,
    ) -> Result<ApplyResourcesResponse, Status> {
        check_count(request.resources.len())?;
        let (tenant, applied_by_operator) = (&caller.tenant, caller.has_role(role::OPERATOR));
        let attribute = |resource| Resource { applied_by_operator, ..resource };
        let batch: Arc<[Resource]> = request.resources.into_iter().map(attribute).collect();
        let ApplyResourcesRequest { validate_only, draft, .. } = request;
        self.change(tenant, |now| self.try_apply(tenant, now, batch.clone(), validate_only, draft))
            .await
    }

    async fn try_apply(
        &self,
        tenant: &str,
        current: Arc<Snapshot<C::Output>>,
        batch: Arc<[Resource]>,
        validate_only: bool,
        as_drafts: bool,
    ) -> Result<ApplyResourcesResponse, Status> {
        let mut revision = Revision::after(tenant, current.revision());
        let drafts = tables::pending(self.db(), tenant).await?;
        let stored = Stored {
            snapshot: if as_drafts {
                self.overlaid(current, drafts.clone()).await?
            } else {
                current
            },
            as_drafts,
            drafts: drafts
                .into_iter()
                .map(|it| ((it.kind() as i32, it.name.clone()), it))
                .collect(),
            last_versions: tables::last_versions(self.db(), tenant).await?,
            secrets: self.secrets().bindings(tenant).await?,
            next_revision: revision.number,
        };
        let plan = self.compiling(move |compiler| plan::plan(compiler, &stored, &batch)).await?;
        let plan = plan.map_err(error::invalid_fields)?;
        check_count(plan.next.entries().len())?;
        if !validate_only && !plan.new_versions.is_empty() {
            for entry in &plan.new_versions {
                if as_drafts {
                    revision.add_draft(&entry.resource);
                } else {
                    revision.add(&entry.resource);
                    self.compiler().on_apply(tenant, entry, &mut revision.batch);
                }
            }
            self.db().commit(revision.batch).await?;
            if !as_drafts {
                self.remember(tenant, plan.next);
            }
        }
        Ok(ApplyResourcesResponse { results: plan.results, draft: as_drafts })
    }

    /// The current version of a resource, or any earlier one, even after its deletion.
    pub async fn get(
        &self,
        tenant: &str,
        request: GetResourceRequest,
    ) -> Result<GetResourceResponse, Status> {
        let (kind, name, version) = (kept::<C>(request.kind())?, &request.name, request.version);
        names::check(name).map_err(|problem| error::invalid("name", problem))?;
        if version != 0
            && let Some(found) = tables::version(self.db(), tenant, (kind, name), version).await?
        {
            return Ok(GetResourceResponse { resource: Some(found) });
        }
        let mut snapshot = self.latest(tenant).await?;
        if version != 0 || snapshot.stored(kind, name).is_none() {
            snapshot = self.with_drafts(tenant, snapshot).await?;
        }
        let current = snapshot.stored(kind, name).ok_or_else(|| snapshot.not_found(kind, name))?;
        if version != 0 {
            let last = current.version;
            let message = format!("{kind} `{name}` has no version {version}; choose 1 to {last}");
            return Err(error::status(Code::NotFound, "VERSION_NOT_FOUND", message));
        }
        Ok(GetResourceResponse { resource: Some(current.clone()) })
    }

    /// One page of the current resources of a kind.
    pub async fn list(
        &self,
        tenant: &str,
        request: ListResourcesRequest,
    ) -> Result<ListResourcesResponse, Status> {
        let (kind, size) = (kept::<C>(request.kind())?, page::size(request.page_size)?);
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let mut resources =
            tables::page(self.db(), tenant, kind, &after, size + 1, request.drafts).await?;
        let size = page::fitting(&resources, size);
        let next_page_token = page::finish(&mut resources, size, |last| last.name.clone());
        Ok(ListResourcesResponse { resources, next_page_token })
    }

    /// Deletes a resource that no other current one refers to, with its pending draft.
    pub async fn delete(
        &self,
        tenant: &str,
        request: DeleteResourceRequest,
    ) -> Result<DeleteResourceResponse, Status> {
        let (kind, name) = (kept::<C>(request.kind())?, request.name.as_str());
        self.change(tenant, |now| async move {
            let newest = self.with_drafts(tenant, now.clone()).await?;
            newest.stored(kind, name).ok_or_else(|| newest.not_found(kind, name))?;
            let refers =
                |needs: &Needs| needs.resources.iter().any(|r| r.kind == kind && r.name == name);
            let others = now.entries().iter().filter(|entry| entry.key() != (kind, name));
            let users = others.filter(|entry| refers(&entry.needs)).map(|entry| entry.title());
            check_unused(&format!("{kind} `{name}`"), users.collect())?;
            let mut revision = Revision::after(tenant, now.revision());
            revision.retire((kind, name));
            self.compiler().on_delete(tenant, kind, name, &mut revision.batch);
            self.db().commit(revision.batch).await?;
            Ok(DeleteResourceResponse {})
        })
        .await
    }
}

/// Refuses to delete what has `users`.
pub fn check_unused(title: &str, users: Vec<String>) -> Result<(), Status> {
    if users.is_empty() {
        return Ok(());
    }
    let users = names::some_of(&users);
    let message = format!("{title} is needed by {users}; change or delete what needs it first");
    Err(error::status(Code::FailedPrecondition, "IN_USE", message))
}

fn check_count(count: usize) -> Result<(), Status> {
    if count <= MAX_RESOURCES {
        return Ok(());
    }
    let message =
        format!("that makes {count} resources, and the most is {MAX_RESOURCES}; delete some");
    Err(error::status(Code::ResourceExhausted, "TOO_MANY_RESOURCES", message))
}

fn kept<C: Compiler>(kind: ResourceKind) -> Result<ResourceKind, Status> {
    if C::KINDS.contains(&kind) { Ok(kind) } else { Err(error::invalid("kind", wrong_kind::<C>())) }
}

pub(crate) fn wrong_kind<C: Compiler>() -> String {
    let kinds: Vec<_> = C::KINDS.iter().map(ResourceKind::to_string).collect();
    format!("must be one of the kinds that this service keeps: {}", kinds.join(", "))
}
