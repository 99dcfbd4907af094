//! Checks of the gateway's own resources that need the author's rights or another service.

use reins_catalog::{Compiler, Report, Snapshot};
use reins_mesh::error;
use reins_proto::role;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{Policy, Resource, ResourceKind};
use tonic::{Code, Status};
use tonic_types::FieldViolation;

use crate::definitions::{Definition, RunTemplate};
use crate::handlers::Call;
use crate::signing::Signed;

pub(super) async fn check(call: &Call, resources: &[Resource]) -> Result<(), Status> {
    let (gateway, tenant) = (&call.gateway, &call.caller.tenant);
    let current = gateway.catalog.latest(tenant).await?;
    check_classifiers(call, &current, resources)?;

    let mut violations = Vec::new();
    for (position, resource) in resources.iter().enumerate() {
        let stored = current.get(resource.kind(), &resource.name);
        if resource.kind() == ResourceKind::Policy
            || stored.is_some_and(|it| it.resource.spec == resource.spec)
        {
            continue;
        }
        // The catalogue reports what is wrong with the resource itself.
        let mut report = Report::default();
        let definition = gateway.catalog.compiler().compile(resource, &mut report);
        let definition = match definition {
            Some(definition) if report.violations().is_empty() => definition,
            _ => continue,
        };
        match &definition {
            Definition::Schedule(schedule) => check_identity(call, resource, &schedule.run)?,
            Definition::Trigger(trigger) => check_identity(call, resource, &trigger.run)?,
            Definition::Policy(_) | Definition::Webhook(_) => {}
        }
        let Some(key) = definition.signing_key() else { continue };
        match key.sign(&gateway.backends.runtime, tenant, &Signed::default()).await {
            Err(status) if status.code() == Code::FailedPrecondition => {
                violations.push(FieldViolation::new(
                    format!("resources[{position}].secret"),
                    status.message(),
                ));
            }
            signed => drop(signed?),
        }
    }
    if violations.is_empty() { Ok(()) } else { Err(error::invalid_fields(violations)) }
}

/// A resource acts as nobody whom its author could not act as. A user of its own, or the author, may
/// have the author's roles.
fn check_identity(call: &Call, resource: &Resource, run: &RunTemplate) -> Result<(), Status> {
    let is_held = |role: &String| role == role::USER || call.caller.has_role(role);
    if (run.is_own_user || run.identity.user == call.caller.user)
        && run.identity.roles.iter().all(is_held)
    {
        return Ok(());
    }
    call.principal.act_for(Some(run.identity.clone())).map(drop).map_err(|status| {
        let (kind, name) = (resource.kind(), &resource.name);
        let message = format!(
            "{kind} `{name}` cannot have that `user` and those `roles`: {}",
            status.message()
        );
        error::status(Code::PermissionDenied, "DELEGATION_REFUSED", message)
    })
}

/// A classifier makes the gateway post to a URL from inside the cluster, so an admin may keep
/// one that an operator has applied, and add none.
fn check_classifiers(
    call: &Call,
    current: &Snapshot<Definition>,
    resources: &[Resource],
) -> Result<(), Status> {
    let urls = |policy: &Policy| -> Vec<String> {
        policy.rules.iter().filter_map(|rule| Some(rule.classifier.as_ref()?.url.clone())).collect()
    };
    let known: Vec<_> = crate::policy::policies(current).flat_map(urls).collect();
    let adds_one = |resource: &Resource| matches!(&resource.spec, Some(Spec::Policy(policy)) if !urls(policy).iter().all(|url| known.contains(url)));
    if !call.caller.has_role(role::OPERATOR) && resources.iter().any(adds_one) {
        let message = "adding a classifier to a Policy also needs the role operator";
        return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
    }
    Ok(())
}
