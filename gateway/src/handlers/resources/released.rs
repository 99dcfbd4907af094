//! What a plain `apply` does to releases: changing an agent ends its own, and its parts stay pinned.

use reins_mesh::error;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{
    AppliedResource, Change, GetResourceRequest, Release, ReleaseState, Resource, ResourceKind,
    ResourceVersion,
};
use tonic::{Code, Status};

use super::channel_for;
use crate::handlers::{Call, releases};

/// The releases in force that pin any of `resources`.
pub(super) async fn concerned(call: &Call, resources: &[Resource]) -> Result<Vec<Release>, Status> {
    if !resources.iter().any(|it| it.kind().can_be_pinned()) {
        return Ok(Vec::new());
    }
    let mut all = match releases::in_force(call).await {
        // Tools can be applied while the runtime is away, and lack only their warnings.
        Err(_) if resources.iter().all(|it| it.kind() != ResourceKind::Agent) => Vec::new(),
        listed => listed?,
    };
    all.retain(|release| {
        resources.iter().any(|it| release.version_of(it.kind(), &it.name).is_some())
    });
    Ok(all)
}

fn is_ended(release: &Release, results: &[AppliedResource]) -> bool {
    let is_its_agent =
        |it: &&AppliedResource| it.kind() == ResourceKind::Agent && it.name == release.agent;
    results.iter().filter(is_its_agent).any(|it| it.change() != Change::Unchanged)
}

/// Refuses to end a release if its users would silently get an older version of one of its parts.
pub(super) async fn check_nothing_reverts(
    call: &Call,
    releases: &[Release],
    results: &[AppliedResource],
) -> Result<(), Status> {
    for release in
        releases.iter().filter(|it| it.state() == ReleaseState::Live && is_ended(it, results))
    {
        for part in &release.versions {
            let is_in_batch = results.iter().any(|it| it.kind == part.kind && it.name == part.name);
            if !is_in_batch && is_only_a_draft(call, part).await? {
                let agent = &release.agent;
                let kind = part.kind();
                let name = &part.name;
                let version = part.version;
                let message = format!(
                    "changing `{agent}` ends its release, whose users would lose version {version} of {kind} \
                     `{name}`; apply that with it, or use --draft and release the change"
                );
                return Err(error::status(Code::FailedPrecondition, "REVERTS_RELEASE", message));
            }
        }
    }
    Ok(())
}

async fn is_only_a_draft(call: &Call, part: &ResourceVersion) -> Result<bool, Status> {
    let Some(owner) = channel_for(call, part.kind())? else { return Ok(false) };
    let request =
        call.request(GetResourceRequest { kind: part.kind, name: part.name.clone(), version: 0 });
    let current = ResourceServiceClient::new(owner.clone()).get_resource(request).await?;
    Ok(current.into_inner().resource.is_some_and(|it| it.draft || it.version < part.version))
}

/// Says which releases end, and whose users do not get an applied version.
pub(super) fn warn(releases: &[Release], results: &mut [AppliedResource]) {
    for release @ Release { agent, number, .. } in releases {
        let is_ended = is_ended(release, results);
        for result in &mut *results {
            match release.version_of(result.kind(), &result.name) {
                Some(_)
                    if is_ended
                        && result.kind() == ResourceKind::Agent
                        && result.name == *agent =>
                {
                    result
                        .warnings
                        .push(format!("this ends its release {number}, and passes no gate"));
                }
                Some(pinned) if !is_ended && pinned != result.version => {
                    result.warnings.push(format!(
                        "release {number} of `{agent}` keeps version {pinned}; see `reins releases`"
                    ))
                }
                _ => {}
            }
        }
    }
}
