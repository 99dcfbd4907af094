//! `ResourceService`, fanned out to the services that keep each kind.

mod authority;
mod released;
mod warnings;

use futures::future::join_all;
use reins_mesh::{Channel, MAX_MESSAGE, error};
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{
    AppliedResource, ApplyResourcesRequest, ApplyResourcesResponse, Change, DeleteResourceRequest,
    DeleteResourceResponse, GetResourceRequest, GetResourceResponse, ListResourcesRequest,
    ListResourcesResponse, Resource, ResourceKind,
};
use tonic::Status;
use tonic_types::StatusExt;

use crate::handlers::{Call, releases};

/// Who keeps a kind. A file is applied in this order, so that rules come before what they guard,
/// tools before the agents that use them, and agents before what starts their runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Gateway,
    Registry,
    Runtime,
    Evaluator,
    /// The gateway, for the kinds that start runs and so come after agents.
    GatewayLast,
}

impl Owner {
    fn of(kind: ResourceKind) -> Option<Self> {
        match kind {
            ResourceKind::Unspecified => None,
            ResourceKind::Policy | ResourceKind::Webhook => Some(Self::Gateway),
            ResourceKind::Schedule | ResourceKind::Trigger => Some(Self::GatewayLast),
            ResourceKind::Tool | ResourceKind::McpServer => Some(Self::Registry),
            ResourceKind::Model | ResourceKind::Agent | ResourceKind::Budget => Some(Self::Runtime),
            ResourceKind::Monitor => Some(Self::Evaluator),
        }
    }

    /// The gateway's own catalogue needs no client.
    fn client(self, call: &Call) -> Option<ResourceServiceClient<Channel>> {
        let client = ResourceServiceClient::new(self.channel(call)?.clone());
        Some(client.max_decoding_message_size(MAX_MESSAGE))
    }

    fn channel(self, call: &Call) -> Option<&Channel> {
        Some(match self {
            Self::Gateway | Self::GatewayLast => return None,
            Self::Registry => &call.gateway.backends.registry,
            Self::Runtime => &call.gateway.backends.runtime,
            Self::Evaluator => &call.gateway.backends.evaluator,
        })
    }
}

/// The resources of one owner, by their positions in the request.
struct Share {
    owner: Owner,
    positions: Vec<usize>,
    draft: bool,
}

/// Every owner validates its share before any stores one, so a bad resource applies none.
pub(super) async fn apply(
    call: &mut Call,
    request: ApplyResourcesRequest,
) -> Result<ApplyResourcesResponse, Status> {
    let ApplyResourcesRequest { resources, validate_only, draft } = request;
    let shares = divide(&resources, draft)?;
    authority::check(call, &resources).await?;
    let releases = if draft { Vec::new() } else { released::concerned(call, &resources).await? };

    let mut results = vec![AppliedResource::default(); resources.len()];
    if validate_only || draft || shares.len() > 1 || !releases.is_empty() {
        let checks = shares.iter().map(|share| share.apply(call, &resources, true));
        let mut failures = Vec::new();
        for (share, check) in shares.iter().zip(join_all(checks).await) {
            match check {
                Ok(checked) => share.scatter(checked, &mut results),
                Err(status) => failures.push(status),
            }
        }
        merge(failures)?;
        released::check_nothing_reverts(call, &releases, &results).await?;
    }
    if !validate_only {
        for (done, share) in shares.iter().enumerate() {
            let applied = share.apply(call, &resources, false).await;
            let applied =
                applied.map_err(|status| if done == 0 { status } else { partly(&status) })?;
            applied.iter().for_each(|result| record(call, result, draft));
            share.scatter(applied, &mut results);
            if share.owner == Owner::Gateway {
                let published = call.gateway.policies.publish_current(&call.caller).await;
                published.map_err(|status| partly(&status))?;
            }
        }
        call.gateway.schedule_changed.notify_one();
    }
    warnings::unmatched_tools(call, &resources, validate_only, &mut results).await;
    warnings::unknown_agents(call, &resources, &mut results).await;
    warnings::unknown_collections(call, &resources, &mut results).await;
    released::warn(&releases, &mut results);
    Ok(ApplyResourcesResponse { results, draft })
}

fn divide(resources: &[Resource], draft: bool) -> Result<Vec<Share>, Status> {
    let mut shares = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (position, resource) in resources.iter().enumerate() {
        let owner = Owner::of(resource.kind())
            .ok_or_else(|| error::invalid(&format!("resources[{position}]"), "give it a kind"))?;
        shares.entry(owner).or_default().push(position);
    }
    Ok(shares.into_iter().map(|(owner, positions)| Share { owner, positions, draft }).collect())
}

impl Share {
    async fn apply(
        &self,
        call: &Call,
        resources: &[Resource],
        validate_only: bool,
    ) -> Result<Vec<AppliedResource>, Status> {
        let resources =
            self.positions.iter().map(|position| resources[*position].clone()).collect();
        let request = ApplyResourcesRequest { resources, validate_only, draft: self.draft };
        let response = match self.owner.client(call) {
            Some(mut client) => {
                client.apply_resources(call.request(request)).await.map(tonic::Response::into_inner)
            }
            None => call.gateway.catalog.apply(&call.caller, request).await,
        };
        let response = response.map_err(|status| self.renumber(status))?;
        // A service that ignored the field would make the drafts live. The validation pass detects
        // that before anything is stored.
        if self.draft && !response.draft {
            return Err(Status::unimplemented("a service that keeps these kinds has no drafts"));
        }
        Ok(response.results)
    }

    fn scatter(&self, own: Vec<AppliedResource>, all: &mut [AppliedResource]) {
        for (position, result) in self.positions.iter().zip(own) {
            all[*position] = result;
        }
    }

    /// Makes an error's fields count resources as the client's request does.
    fn renumber(&self, status: Status) -> Status {
        let Some(mut bad) = status.get_details_bad_request() else { return status };
        let renumbered = |field: &str| {
            let (index, rest) = field.strip_prefix("resources[")?.split_once(']')?;
            let position = self.positions.get(index.parse::<usize>().ok()?)?;
            Some(format!("resources[{position}]{rest}"))
        };
        for violation in &mut bad.field_violations {
            if let Some(field) = renumbered(&violation.field) {
                violation.field = field;
            }
        }
        error::invalid_fields(bad.field_violations)
    }
}

/// One error with every owner's wrong fields, unless one failed for another reason.
fn merge(failures: Vec<Status>) -> Result<(), Status> {
    let mut violations = Vec::new();
    for status in failures {
        violations.extend(status.get_details_bad_request().ok_or(status)?.field_violations);
    }
    if violations.is_empty() { Ok(()) } else { Err(error::invalid_fields(violations)) }
}

fn partly(status: &Status) -> Status {
    let message =
        format!("{}; some resources are applied, so apply them all again", status.message());
    error::status(status.code(), "PARTLY_APPLIED", message)
}

fn record(call: &Call, result: &AppliedResource, draft: bool) {
    let action = match result.change() {
        Change::Created | Change::Updated if draft => "resource.draft",
        Change::Created => "resource.create",
        Change::Updated => "resource.update",
        Change::Unspecified | Change::Unchanged => return,
    };
    call.record.add(|entry| {
        entry.action = action.into();
        entry.resource = format!("{}/{}@{}", result.kind(), result.name, result.version);
    });
}

fn channel_for(call: &Call, kind: ResourceKind) -> Result<Option<&Channel>, Status> {
    let owner = Owner::of(kind).ok_or_else(|| error::invalid("kind", "name a kind of resource"))?;
    Ok(owner.channel(call))
}

pub(super) async fn get(
    call: &mut Call,
    request: GetResourceRequest,
) -> Result<GetResourceResponse, Status> {
    call.record.set_resource(format!("{}/{}", request.kind(), request.name));
    match channel_for(call, request.kind())? {
        Some(channel) => call.relay(channel, request).await,
        None => call.gateway.catalog.get(&call.caller.tenant, request).await,
    }
}

pub(super) async fn list(
    call: &mut Call,
    request: ListResourcesRequest,
) -> Result<ListResourcesResponse, Status> {
    call.record.set_resource(request.kind().to_string());
    match channel_for(call, request.kind())? {
        Some(channel) => call.relay(channel, request).await,
        None => call.gateway.catalog.list(&call.caller.tenant, request).await,
    }
}

pub(super) async fn delete(
    call: &mut Call,
    request: DeleteResourceRequest,
) -> Result<DeleteResourceResponse, Status> {
    call.record.set_resource(format!("{}/{}", request.kind(), request.name));
    releases::check_unpinned(call, request.kind(), &request.name).await?;
    if let Some(channel) = channel_for(call, request.kind())? {
        return call.relay(channel, request).await;
    }
    let response = call.gateway.catalog.delete(&call.caller.tenant, request).await?;
    call.gateway.policies.publish_current(&call.caller).await?;
    Ok(response)
}
